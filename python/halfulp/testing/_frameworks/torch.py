"""PyTorch tensors."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from .._oracle.formats import Array
from .base import BFLOAT16, Framework, NoGradientError


class Torch(Framework):
    array_type = torch.Tensor

    def __init__(self, device: str) -> None:
        self.device = torch.empty(1, device=device).device

    def place(self, x: Array) -> Any:
        if x.dtype == BFLOAT16:
            return self.place(x.view(np.int16)).view(torch.bfloat16)
        return torch.from_numpy(x.copy()).to(self.device)

    def fetch(self, array: Any) -> Array:
        if array.dtype == torch.bfloat16:
            return self.fetch(array.detach().view(torch.int16)).view(BFLOAT16)
        return np.array(array.numpy(force=True))

    def dtype(self, name: str) -> Any:
        return getattr(torch, name)

    def device_name(self) -> str | None:
        return torch.cuda.get_device_name(self.device) if self.device.type == "cuda" else None

    def permute(self, array: Any, order: Sequence[int]) -> Any:
        return array.permute(order)

    def backward(self, function: Callable[..., Any], grad_out: Any, arrays: Sequence[Any]) -> Any:
        x = arrays[0].detach().requires_grad_()
        with torch.enable_grad():
            result = function(x, *arrays[1:])
        if not result.requires_grad:
            raise NoGradientError
        return torch.autograd.grad(result, x, grad_out)[0]
