"""Paddle's signatures."""

import functools
from collections.abc import Callable
from typing import Any

import paddle
from paddle.nn import functional

from .._oracle.geometry import CHANNELS_FIRST
from .arguments import (
    Window,
    family_of,
    is_batched,
    is_channels_first,
    offered,
    output_sizes,
    pad_mode,
    pad_pairs,
    pad_repeats,
    with_signature_of,
)

Function = Callable[..., Any]


def adapt(op: str, fn: Function | None) -> Function:
    if fn is None:
        modules = {"frame": paddle.signal, "pad": functional}
        fn = getattr(functional if "pool" in op else modules.get(op, paddle), op)
    return with_signature_of(op, functools.partial(_TRANSLATIONS[family_of(op)], fn))


def _pool(fn: Function, call: Any, *leading: Any, **options: Any) -> Any:
    offered(is_batched(call), "an input without a batch axis")
    wants_mask = getattr(call, "return_mask", False)
    if not is_channels_first(call):
        takes_it = not (call.op.endswith("1d") or call.op.startswith("adaptive_max") or wants_mask)
        offered(takes_it, "a channels-last data_format")
        options["data_format"] = call.data_format
    if not wants_mask:
        return fn(call.x, *leading, **options)
    values, indices = fn(call.x, *leading, return_mask=True, **options)
    return values, indices.astype("int64")


def _sliding_pool(fn: Function, call: Any, window: Window, **options: Any) -> Any:
    offered(not window.is_dilated, "dilation")
    offered(not window.drops_a_window, "a last window past the data, which Paddle keeps")
    lopsided = [width for axis in window.axes for width in axis.padding]
    padding = window.low if window.low == window.high else lopsided
    leading = (window.each("kernel"), window.each("stride"), padding)
    return _pool(fn, call, *leading, ceil_mode=call.ceil_mode, **options)


def _max_pool(fn: Function, call: Any) -> Any:
    window = Window.of(call)
    offered(window.low == window.high or not call.return_mask, "a mask with lopsided padding")
    return _sliding_pool(fn, call, window)


def _avg_pool(fn: Function, call: Any) -> Any:
    window, options = Window.of(call), {"exclusive": call.exclusive}
    offered(call.exclusive or window.low == window.high, "Paddle's divisor for lopsided padding")
    if call.divisor_override is not None:
        # Paddle rescales the average by the kernel's size, so it means the same in whole windows.
        is_whole = not (any(window.low + window.high) or window.overhangs)
        offered(is_whole and len(window.axes) > 1, "this divisor_override")
        options["divisor_override"] = call.divisor_override
    return _sliding_pool(fn, call, window, **options)


def _adaptive_pool(fn: Function, call: Any) -> Any:
    sizes = output_sizes(call)
    return _pool(fn, call, sizes if len(sizes) > 1 else sizes[0])


def _pad(fn: Function, call: Any) -> Any:
    mode, rank = pad_mode(call), len(call.x.shape)
    offered(mode != "symmetric", "symmetric mode")
    offered(min(call.pad, default=0) >= 0, "cropping")
    if 3 <= rank <= 5 and len(call.pad) == 2 * (rank - 2):
        offered(mode != "reflect" or not pad_repeats(call), "a mirror wider than the axis")
        layout = CHANNELS_FIRST[rank - 3] if is_channels_first(call) else call.data_format
        return fn(call.x, list(call.pad), mode, call.value, data_format=layout)
    offered(mode == "constant", "these axes")
    return fn(call.x, [width for pair in pad_pairs(call) for width in pair], mode, call.value)


def _frame(fn: Function, call: Any) -> Any:
    offered(call.axis in (0, -1), "an inner axis")
    return fn(call.x, call.frame_length, call.hop_length, call.axis)


def _compare(fn: Function, call: Any) -> Any:
    offered(list(call.x.shape) == list(call.y.shape), "broadcasting")
    rtol, atol = float(call.rtol), float(call.atol)
    return fn(call.x, call.y, rtol=rtol, atol=atol, equal_nan=call.equal_nan)


def _eye(fn: Function, call: Any) -> Any:
    offered(call.k == 0, "k")
    return fn(call.num_rows, call.num_columns, dtype=call.dtype)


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
