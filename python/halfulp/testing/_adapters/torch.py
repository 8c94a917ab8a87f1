"""PyTorch's signatures."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

from .arguments import (
    Window,
    family_of,
    is_batched,
    is_channels_first,
    offered,
    output_sizes,
    pad_mode,
    pad_repeats,
    with_signature_of,
)

Function = Callable[..., Any]


def adapt(op: str, fn: Function | None) -> Function:
    if fn is None:
        methods = {"frame": "unfold", "cast": "to"}
        module = functional if "pool" in op or op == "pad" else torch
        fn = getattr(torch.Tensor, methods[op]) if op in methods else getattr(module, op)
    return with_signature_of(op, functools.partial(_TRANSLATIONS[family_of(op)], fn))


def _window(call: Any) -> tuple[Window, list[Any]]:
    window = Window.of(call)
    offered(is_channels_first(call), "a channels-last data_format")
    offered(window.low == window.high, "lopsided padding")
    offered(all(2 * axis.padding[0] <= axis.kernel for axis in window.axes), "wide padding")
    return window, [call.x, window.each("kernel"), window.each("stride"), window.low]


def _max_pool(fn: Function, call: Any) -> Any:
    window, leading = _window(call)
    if call.op == "max_pool3d" and not is_batched(call):
        offered(call.x.is_contiguous(), "strides that PyTorch may take for a 2d memory format")
    dilation = window.each("dilation")
    return fn(*leading, dilation, ceil_mode=call.ceil_mode, return_indices=call.return_mask)


def _avg_pool(fn: Function, call: Any) -> Any:
    window, leading = _window(call)
    offered(not window.is_dilated, "dilation")
    options = {"ceil_mode": call.ceil_mode, "count_include_pad": not call.exclusive}
    if call.divisor_override is not None:
        offered(len(window.axes) > 1, "divisor_override in 1d")
        options["divisor_override"] = call.divisor_override
    if len(window.axes) == 3:
        offered(all(axis.kernel <= axis.length for axis in window.axes), "a kernel past the input")
    return fn(*leading, **options)


def _adaptive_pool(fn: Function, call: Any) -> Any:
    offered(is_channels_first(call), "a channels-last data_format")
    options = {"return_indices": call.return_mask} if "max" in call.op else {}
    return fn(call.x, output_sizes(call), **options)


def _pad(fn: Function, call: Any) -> Any:
    mode = pad_mode(call)
    offered(is_channels_first(call), "a channels-last data_format")
    if mode == "constant":
        return fn(call.x, list(call.pad), mode, call.value)
    offered(mode != "symmetric", "symmetric mode")
    offered(call.x.ndim - len(call.pad) // 2 in (1, 2) and len(call.pad) <= 6, "these axes")
    offered(not pad_repeats(call), "padding wider than the axis")
    offered(min(call.pad) >= 0, "cropping, which PyTorch does before it pads")
    return fn(call.x, list(call.pad), mode)


def _frame(fn: Function, call: Any) -> Any:
    axis = call.axis % call.x.ndim
    frames = fn(call.x, axis, call.frame_length, call.hop_length)
    return frames.movedim(-1, axis if call.axis < 0 else axis + 1)


def _compare(fn: Function, call: Any) -> Any:
    return fn(call.x, call.y, rtol=call.rtol, atol=call.atol, equal_nan=call.equal_nan)


def _eye(fn: Function, call: Any) -> Any:
    offered(call.k == 0, "k")
    columns = call.num_rows if call.num_columns is None else call.num_columns
    return fn(call.num_rows, columns, dtype=call.dtype, device=call.like.device)


_TRANSLATIONS: dict[str, Callable[[Function, Any], Any]] = {
    "max_pool": _max_pool,
    "avg_pool": _avg_pool,
    "adaptive_pool": _adaptive_pool,
    "pad": _pad,
    "frame": _frame,
    "lgamma": lambda fn, call: fn(call.x),
    "masked_select": lambda fn, call: fn(call.x, call.mask),
    "isclose": _compare,
    "allclose": _compare,
    "eye": _eye,
    "cast": lambda fn, call: fn(call.x, call.dtype),
}
