"""PyTorch tensors."""

from collections.abc import Sequence
from typing import Any

import torch
from torch._C import _are_functorch_transforms_active
from torch._C._functorch import is_batchedtensor

from .. import _torch_ops
from .._kernels import Kernel
from .base import Adapter


class _TorchAdapter(Adapter):
    kind = "PyTorch tensor"
    dtypes = _torch_ops.CODES

    def check(self, op: str, name: str, array: Any) -> None:
        if array.layout is not torch.strided or array.is_nested:
            raise TypeError(f"{op}: {name} must be a strided tensor, not a sparse or nested one")
        if not (array.is_cpu or array.is_cuda or array.is_meta):
            raise ValueError(f"{op}: {name} must be on a CPU or CUDA device, got {array.device}")
        is_eager = not (torch.compiler.is_compiling() or _are_functorch_transforms_active())
        if is_eager and is_batchedtensor(array):
            raise TypeError(f"{op}: {name} must not be a tensor that has escaped from vmap")
        Adapter.check(self, op, name, array)

    def check_pair(self, op: str, names: Sequence[str], arrays: Sequence[Any]) -> None:
        first, second = arrays
        if first.is_meta != second.is_meta:
            raise ValueError(
                f"{op}: {names[1]} must be on {names[0]}'s device, {first.device}, "
                f"got {second.device}"
            )

    def strides(self, array: Any) -> Sequence[int]:
        return tuple(array.stride())

    def scalar(self, value: float, like: Any) -> Any:
        return torch.full((), value, dtype=torch.float64, device=like.device)

    run_unchecked = staticmethod(_torch_ops.run_plain)

    def run(
        self, kernel: Kernel, arrays: Sequence[Any], parameters: Sequence[Any]
    ) -> Sequence[Any]:
        return _torch_ops.run_watched(kernel, arrays, parameters)


TORCH = _TorchAdapter()
