"""Calls of PyTorch's ops as calls of halfulp's kernels. Each function has its op's signature.

A call that PyTorch would refuse is declined, like one that halfulp does not cover, so that the
error is PyTorch's own. The kernels' `ValueError` declines a call too.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch._C._functorch import get_unwrapped, is_functorch_wrapped_tensor

from .. import _kernels as kernels
from .._native import MAX_RANK
from .._torch_ops import CODES, run
from .._torch_ops.launch import describe
from . import _orders as orders

# By their numbers in C++.
_PAD_MODES = {"constant": 0, "reflect": 1, "replicate": 3, "circular": 4}
_PAD_OPS = {"reflect": "aten::reflection_pad", "replicate": "aten::replication_pad"}


class Declined(Exception):
    """Its argument is the reason that `counts` shows."""


def _require(condition: Any, reason: str = "arguments") -> None:
    if not condition:
        raise Declined(reason)


def check_tensor(tensor: Any, devices: Sequence[str]) -> None:
    if not tensor.is_cpu and tensor.device.type not in devices:
        raise Declined(f"device {tensor.device.type}")
    if tensor.layout is not torch.strided or tensor.is_nested:
        raise Declined("not strided")
    if tensor.ndim > MAX_RANK:
        raise Declined("rank")
    while is_functorch_wrapped_tensor(tensor):
        tensor = get_unwrapped(tensor)
    # A subclass may have rules for PyTorch's ops only. The compiler's own take any op.
    kind = type(tensor)
    if kind is not torch.Tensor and kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        _require(kind.__module__.startswith("torch._subclasses."), "tensor subclass")


def _check_known(sizes: Sequence[Any]) -> None:
    """The checks here cannot branch on a size that a compiler will learn only from the data."""
    for size in sizes:
        if type(size) is not int and size.node.hint is None:
            raise Declined("size depends on data")


def _check_spatial(x: Any, rank: int) -> None:
    """Channels and `rank` spatial axes, none of them empty, after an optional batch axis."""
    shape = tuple(x.shape)
    if len(shape) - rank not in (1, 2):
        raise Declined("rank")
    sample = shape[-rank - 1 :]
    _check_known(sample)
    if 0 in sample:
        raise Declined("empty")


def _pool_order(x: Any, rank: int) -> Sequence[int]:
    return orders.suggested(x) if x.ndim == rank + 2 else orders.CONTIGUOUS[rank + 1]


def _window(x: Any, rank: int, kernel: Any, stride: Any, padding: Any) -> tuple[Any, ...]:
    """The first four parameters of a pooling kernel."""
    _check_spatial(x, rank)
    _require(len(kernel) in (1, rank) and len(padding) in (1, rank))
    for axis in range(rank):
        if 2 * padding[axis % len(padding)] > kernel[axis % len(kernel)]:
            raise Declined("arguments")
    return 2 * rank - 2, kernel, stride, padding


def max_pool(
    rank: int,
    with_indices: bool,
    x: Any,
    kernel_size: Any,
    stride: Any = (),
    padding: Any = (0,),
    dilation: Any = (1,),
    ceil_mode: bool = False,
) -> Any:
    _require(len(dilation) in (1, rank))
    window = _window(x, rank, kernel_size, stride, padding)
    parameters = (*window, dilation, False, ceil_mode, (), True, None)
    order = _pool_order(x, rank)
    if rank == 3 and x.ndim == 4:
        if not x.is_contiguous() and x.detach().movedim(0, -1).is_contiguous():
            order = (1, 2, 3, 0)
        else:  # PyTorch refuses what looks like a 2d channels-last tensor.
            _require(orders.suggested(x) == order)
    if rank == 1 and x.ndim == 3 and x.requires_grad and torch.is_grad_enabled():
        # Only then does PyTorch go by way of its 2d op, and keep the channels last.
        order = (0, 2, 1) if orders.suggested(x.detach().unsqueeze(2))[1] != 1 else order
    if with_indices:
        return tuple(run(kernels.MAX_POOL_INDICES, (x,), parameters, order)[:2])
    return run(kernels.MAX_POOL, (x,), parameters, order)[0]


def avg_pool(
    rank: int,
    x: Any,
    kernel_size: Any,
    stride: Any = (),
    padding: Any = (0,),
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Any:
    window = _window(x, rank, kernel_size, stride, padding)
    if rank == 3:
        for axis, size in enumerate(x.shape[-3:]):
            _require(kernel_size[axis % len(kernel_size)] <= size)
    parameters = (*window, (), False, ceil_mode, (), not count_include_pad, divisor_override)
    order = orders.CONTIGUOUS[x.ndim] if rank == 3 else _pool_order(x, rank)
    return run(kernels.AVG_POOL, (x,), parameters, order, True)[0]


def _adaptive(x: Any, rank: int, output_size: Any) -> tuple[Any, ...]:
    _check_spatial(x, rank)
    _require(len(output_size) == rank)
    _check_known(output_size)
    return 2 * rank - 2, (), (), (), (), False, False, output_size, True, None


def adaptive_max_pool(rank: int, x: Any, output_size: Any) -> Any:
    parameters = _adaptive(x, rank, output_size)
    order = orders.CONTIGUOUS[x.ndim] if rank == 3 else _pool_order(x, rank)
    return tuple(run(kernels.MAX_POOL_INDICES, (x,), parameters, order)[:2])


def adaptive_avg_pool(rank: int, x: Any, output_size: Any) -> Any:
    parameters = _adaptive(x, rank, output_size)
    # PyTorch takes a mean then, which lets x change in place before the backward pass.
    is_global = output_size == [1] * rank
    order = orders.CONTIGUOUS[x.ndim] if rank == 3 and not is_global else _pool_order(x, rank)
    return run(kernels.AVG_POOL, (x,), parameters, order, not is_global)[0]


def _autocast_widens(x: Any, mode: str, rank: int) -> bool:
    """Autocast's rule is for the op that PyTorch's `pad` would have called."""
    device = "cpu" if x.is_cpu else "cuda"
    return torch.is_autocast_enabled(device) and torch._C._dispatch_has_kernel_for_dispatch_key(
        f"{_PAD_OPS[mode]}{rank}d", f"Autocast{device.upper()}"
    )


def pad(x: Any, widths: Any, mode: str = "constant", value: float | None = None) -> Any:
    rank, shape = len(widths) // 2, x.shape
    _require(mode in _PAD_MODES and len(widths) % 2 == 0 and rank <= len(shape))
    _check_known(widths)
    if mode == "constant":
        _check_known(shape if rank == len(shape) else shape[1:])
        _require(any(width > 0 for width in widths), "nothing to add")
        _require(not value or not torch.finfo(x.dtype).max < abs(value) < math.inf)
    else:
        _require(not value and 1 <= rank <= 3)
        _check_spatial(x, rank)
        _require(mode == "circular" or not _autocast_widens(x, mode, rank), "autocast")
    for axis in range(rank):
        size, before, after = shape[-1 - axis], widths[2 * axis], widths[2 * axis + 1]
        _require(size + before + after > 0, "empty")
        if mode == "constant":
            _require(size + before >= 0 and size + after >= 0)
        elif mode == "reflect":
            _require(before < size and after < size)
        elif mode == "circular":
            _require(before >= 0 and after >= 0, "circular cropping")
            _require(before <= size and after <= size)
    order = orders.CONTIGUOUS[len(shape)] if mode == "circular" else orders.suggested(x)
    parameters = widths, _PAD_MODES[mode], 0.0 if value is None else value, None
    return run(kernels.PAD, (x,), parameters, order, mode in _PAD_OPS)[0]


def unfold_backward(dy: Any, shape: Any, axis: int, size: int, step: int) -> Any:
    _require(dy.ndim == len(shape) + 1 and -len(shape) <= axis < len(shape), "rank")
    axis %= len(shape)
    _require(0 < size <= shape[axis] and step > 0)
    parameters = shape, [0] * len(shape), size, step, axis
    return run(kernels.FRAME_BACKWARD, (dy.movedim(-1, axis + 1),), parameters)[0]


def _elementwise_order(*tensors: Any) -> Sequence[int]:
    if tensors[0].ndim > 1 or tensors[-1].ndim > 1:
        for tensor in tensors:
            _check_known(tensor.shape)
    return orders.elementwise(*tensors)


def lgamma(x: Any) -> Any:
    return run(kernels.LGAMMA, (x,), (), _elementwise_order(x))[0]


def lgamma_(x: Any) -> Any:
    is_recorded = x.requires_grad and torch.is_grad_enabled()
    return x.copy_(lgamma(x.clone() if is_recorded else x))


def masked_select(x: Any, mask: Any) -> Any:
    _require(mask.dtype is torch.bool and mask.device == x.device)
    return run(kernels.MASKED_SELECT, (x, mask), (), (), True)[0]


def _tolerances(
    x: Any, y: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> tuple[float, float, bool]:
    _require(y.dtype is x.dtype and y.device == x.device)
    _require(0 <= rtol < math.inf and 0 <= atol < math.inf)
    return rtol, atol, equal_nan


def isclose(x: Any, y: Any, *options: Any) -> Any:
    parameters = _tolerances(x, y, *options)
    return run(kernels.ISCLOSE, (x, y), parameters, _elementwise_order(x, y))[0]


def allclose(x: Any, y: Any, *options: Any) -> Any:
    return run(kernels.ALLCLOSE, (x, y), _tolerances(x, y, *options))[0]


def eye(out: Any, rows: int, columns: int) -> Any:
    """Every `torch.eye` ends here, with a new empty `out` unless the caller gave one."""
    _require(out.numel() == 0, "out=")

    def allocate(shape: Sequence[int], strides: Sequence[int], code: int) -> tuple[Any, int]:
        return out, out.resize_(shape).data_ptr()

    return kernels.EYE.native(allocate, describe(out), rows, columns, 0, CODES[out.dtype])[0]


# Their second argument is a tensor too.
BINARY = {masked_select, isclose, allclose}


def with_out(*_: Any) -> Any:
    raise Declined("out=")
