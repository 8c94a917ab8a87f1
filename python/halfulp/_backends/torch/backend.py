"""Runs ops on PyTorch's tensors."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling

from ..._declaration import Op
from ..._ops import OPS
from ..base import Backend
from .bridge import ADDRESSES, NATIVE, OVERLOADS, declare
from .internals import has_escaped_vmap
from .shapes import CODES

_run_if_plain = NATIVE.run_if_plain

for _op in OPS.values():
    declare(_op)


class _TorchBackend(Backend):
    kind = "PyTorch tensor"
    dtypes = CODES

    def check(self, op: str, name: str, array: Any) -> None:
        if array.layout is not torch.strided or array.is_nested:
            raise TypeError(f"{op}: {name} must be a strided tensor, not a sparse or nested one")
        if not (array.is_cpu or array.is_cuda or array.is_meta):
            raise ValueError(f"{op}: {name} must be on a CPU or CUDA device, got {array.device}")
        if has_escaped_vmap(array):
            raise TypeError(f"{op}: {name} must not be a tensor that has escaped from vmap")
        Backend.check(self, op, name, array)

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

    def key(self, value: int, like: Any) -> Any:
        return torch.full((1,), value, dtype=torch.int64, device=like.device)

    def random_key(self, like: Any) -> Any:
        # The drop-in's draw_key makes the same call, so that a seed gives both the same mask.
        return torch.randint(2**63 - 1, (1,), generator=None, device=like.device)

    def assign(self, array: Any, values: Any) -> None:
        array.detach().copy_(values.detach())

    @staticmethod
    def run_if_plain(op: Op, arrays: Sequence[Any], parameters: Sequence[Any], /) -> Any:
        if is_dynamo_compiling():
            return None
        return _run_if_plain(ADDRESSES[op.name], arrays, parameters)

    def run(
        self, op: Op, arrays: Sequence[Any], parameters: Sequence[Any], order: Sequence[int] = ()
    ) -> Any:
        return OVERLOADS[op.name](*arrays, *parameters, order)

    minimum = staticmethod(torch.sym_min)
    zeros_like = staticmethod(torch.zeros_like)
    as_int64 = staticmethod(torch.Tensor.long)

    @staticmethod
    def zeros(shape: Sequence[Any], like: Any) -> Any:
        return torch.zeros(shape, dtype=like.dtype, device=like.device)

    @staticmethod
    def arange(length: Any, like: Any) -> Any:
        return torch.arange(length, device=like.device)

    @staticmethod
    def take(array: Any, indices: Any, axis: int) -> Any:
        return array.gather(axis, indices)


TORCH = _TorchBackend()
