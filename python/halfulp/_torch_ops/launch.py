"""Hands tensors to a native kernel, which gets its results and scratch from PyTorch's allocator."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

import torch

from .. import _native
from .._adapters.base import CPU
from .._kernels import Kernel

DTYPES = [getattr(torch, name) for name in _native.DTYPES]
CODES = {dtype: code for code, dtype in enumerate(DTYPES)}

# What Inductor's own code allocates with. It takes a third of the time of `torch.empty_strided`.
_empty_on_cpu = torch._C._dynamo.guards._empty_strided_cpu  # type: ignore[attr-defined]

Allocate = Callable[[Sequence[int], Sequence[int], int], tuple[Any, ...]]


def describe(tensor: Any) -> tuple[Any, ...]:
    address, code = tensor.data_ptr(), CODES[tensor.dtype]
    if tensor.is_cpu:
        return address, code, tensor.shape, tensor.stride(), CPU
    device = tensor.get_device()
    stream = torch._C._cuda_getCurrentRawStream(device)
    return address, code, tensor.shape, tensor.stride(), device, stream


@lru_cache(1024)
def dense_strides(shape: tuple[int, ...], order: tuple[int, ...]) -> tuple[int, ...]:
    """`order` lists the axes from the outermost in memory to the innermost."""
    strides = [1] * len(shape)
    stride = 1
    for axis in reversed(order):
        strides[axis] = stride
        stride *= shape[axis] or 1
    return tuple(strides)


def _allocate_on_cpu(shape: Sequence[int], strides: Sequence[int], code: int) -> tuple[Any, int]:
    tensor = _empty_on_cpu(shape, strides, DTYPES[code])
    return tensor, tensor.data_ptr()


def _allocate_beside(
    like: Any, shape: Sequence[int], strides: Sequence[int], code: int
) -> tuple[Any, int]:
    # The caching allocator reuses a block only on the stream that was current here, which is the
    # kernel's. So scratch may be freed before the kernel has run.
    tensor = like.new_empty_strided(shape, strides, dtype=DTYPES[code])
    return tensor, tensor.data_ptr()


def _allocate_in_order(
    allocate: Allocate,
    order: tuple[int, ...],
    shape: tuple[int, ...],
    strides: Sequence[int],
    code: int,
) -> tuple[Any, ...]:
    if len(shape) == len(order):  # Scratch has one axis.
        strides = dense_strides(shape, order)
    return *allocate(shape, strides, code), strides


def allocator(like: Any, order: Sequence[int]) -> Allocate:
    """Allocates on a tensor's device, in this order of axes, or if it is empty in the kernel's."""
    allocate: Allocate = _allocate_on_cpu if like.is_cpu else partial(_allocate_beside, like)
    return partial(_allocate_in_order, allocate, tuple(order)) if order else allocate


def launch(
    kernel: Kernel, tensors: Sequence[Any], parameters: Sequence[Any], order: Sequence[int]
) -> list[Any]:
    if not all(tensor.is_cpu or tensor.is_cuda for tensor in tensors):
        devices = " and ".join(str(tensor.device) for tensor in tensors)
        raise ValueError(f"{kernel.name}: tensors must be on a CPU or CUDA device, got {devices}")
    # Misaligned elements are the one case that takes a copy.
    tensors = [t.clone() if t.data_ptr() % t.itemsize else t for t in tensors]
    return kernel.native(allocator(tensors[0], order), *map(describe, tensors), *parameters)
