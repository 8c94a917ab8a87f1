"""Calls of PyTorch's ops as calls of halfulp's kernels. Each function has its op's signature.

A call that PyTorch would refuse is declined, like one that halfulp does not cover, so that the
error is PyTorch's own. The kernels' `ValueError` declines a call too.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch

from .. import _kernels as kernels
from .._native import MAX_RANK
from .._torch_ops import CODES, run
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
    device = "cpu" if tensor.is_cpu else tensor.device.type
    _require(device in devices, f"device {device}")
    _require(tensor.layout is torch.strided and not tensor.is_nested, "not strided")
    _require(tensor.ndim <= MAX_RANK, "rank")
    while torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        tensor = torch._C._functorch.get_unwrapped(tensor)
    # These have rules for PyTorch's ops only. The compiler's own subclasses take any op.
    _require(
        type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
        or type(tensor).__module__.startswith("torch._subclasses."),
        "tensor subclass",
    )


def _check_sizes_are_known(x: Any) -> None:
    if type(x) is not torch.Tensor:
        known = all(isinstance(size, int) or size.node.hint is not None for size in x.shape)
        _require(known, "size depends on data")


def _check_spatial(x: Any, rank: int) -> None:
    """Channels and `rank` spatial axes, none of them empty, after an optional batch axis."""
    _require(x.ndim - rank in (1, 2), "rank")
    _check_sizes_are_known(x)
    _require(0 not in x.shape[-rank - 1 :], "empty")


def _pool_order(x: Any, rank: int) -> Sequence[int]:
    return orders.suggested(x) if x.ndim == rank + 2 else orders.contiguous(x.ndim)


def _window(x: Any, rank: int, kernel: Any, stride: Any, padding: Any) -> tuple[Any, ...]:
    """The first four parameters of a pooling kernel, and each axis's number of taps."""
    _check_spatial(x, rank)
    _require(len(kernel) in (1, rank) and len(padding) in (1, rank))
    taps = list(kernel) * (rank // len(kernel))
    widths = list(padding) * (rank // len(padding))
    _require(all(2 * width <= count for width, count in zip(widths, taps, strict=True)))
    return 2 * rank - 2, taps, stride, padding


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
        _require(all(taps <= size for taps, size in zip(window[1], x.shape[-3:], strict=True)))
    parameters = (*window, (), False, ceil_mode, (), not count_include_pad, divisor_override)
    order = orders.contiguous(x.ndim) if rank == 3 else _pool_order(x, rank)
    return run(kernels.AVG_POOL, (x,), parameters, order, True)[0]


def _adaptive(x: Any, rank: int, output_size: Any) -> tuple[Any, ...]:
    _check_spatial(x, rank)
    _require(len(output_size) == rank and all(size > 0 for size in output_size))
    return 2 * rank - 2, (), (), (), (), False, False, output_size, True, None


def adaptive_max_pool(rank: int, x: Any, output_size: Any) -> Any:
    parameters = _adaptive(x, rank, output_size)
    order = orders.contiguous(x.ndim) if rank == 3 else _pool_order(x, rank)
    return tuple(run(kernels.MAX_POOL_INDICES, (x,), parameters, order)[:2])


def adaptive_avg_pool(rank: int, x: Any, output_size: Any) -> Any:
    parameters = _adaptive(x, rank, output_size)
    # PyTorch takes a mean then, which lets x change in place before the backward pass.
    is_global = all(size == 1 for size in output_size)
    order = orders.contiguous(x.ndim) if rank == 3 and not is_global else _pool_order(x, rank)
    return run(kernels.AVG_POOL, (x,), parameters, order, not is_global)[0]


def _autocast_widens(x: Any, op: str) -> bool:
    device = x.device.type
    return torch.is_autocast_enabled(device) and torch._C._dispatch_has_kernel_for_dispatch_key(
        op, f"Autocast{device.upper()}"
    )


def pad(x: Any, widths: Any, mode: str = "constant", value: float | None = None) -> Any:
    rank = len(widths) // 2
    _require(mode in _PAD_MODES and len(widths) % 2 == 0 and rank <= x.ndim)
    _check_sizes_are_known(x)
    _require(
        all(isinstance(w, int) or w.node.hint is not None for w in widths), "size depends on data"
    )
    axes = list(zip(reversed(x.shape), widths[::2], widths[1::2], strict=False))
    _require(all(size + before + after > 0 for size, before, after in axes), "empty")
    if mode == "constant":
        _require(all(size + min(before, 0) + min(after, 0) >= 0 for size, before, after in axes))
        _require(any(width > 0 for width in widths), "nothing to add")
        _require(not value or not torch.finfo(x.dtype).max < abs(value) < math.inf)
        order = orders.suggested(x)
    else:
        _require(not value and 1 <= rank <= 3)
        _check_spatial(x, rank)
        if mode == "circular":
            _require(all(width >= 0 for width in widths), "circular cropping")
            _require(all(before <= size and after <= size for size, before, after in axes))
            order = orders.contiguous(x.ndim)
        else:
            _require(not _autocast_widens(x, f"{_PAD_OPS[mode]}{rank}d"), "autocast")
            if mode == "reflect":
                _require(all(before < size and after < size for size, before, after in axes))
            order = orders.suggested(x)
    parameters = widths, _PAD_MODES[mode], 0.0 if value is None else value, None
    return run(kernels.PAD, (x,), parameters, order, mode in _PAD_OPS)[0]


def unfold_backward(dy: Any, shape: Any, axis: int, size: int, step: int) -> Any:
    _require(dy.ndim == len(shape) + 1 and -len(shape) <= axis < len(shape), "rank")
    axis %= len(shape)
    _require(0 < size <= shape[axis] and step > 0)
    parameters = shape, [0] * len(shape), size, step, axis
    return run(kernels.FRAME_BACKWARD, (dy.movedim(-1, axis + 1),), parameters)[0]


def _elementwise_order(*tensors: Any) -> Sequence[int]:
    if max(tensor.ndim for tensor in tensors) > 1:
        for tensor in tensors:
            _check_sizes_are_known(tensor)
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


def eye(like: Any, rows: int, columns: int | None = None) -> Any:
    parameters = rows, rows if columns is None else columns, 0, CODES[like.dtype]
    return run(kernels.EYE, (like,), parameters)[0]


def with_out(*_: Any, **__: Any) -> Any:
    raise Declined("out=")
