"""`pad` and its gradient."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from .convert import cast
from .formats import FORMATS, Array, bits_of
from .geometry import spatial_axes
from .sums import Sum, SumOp, positions, routed_sum


def _reflect(j: Array, length: int) -> Array:
    period = max(2 * length - 2, 1)
    result: Array = np.minimum(j % period, -j % period)
    return result


# Each mode's map from positions on the endless axis to elements. `length` stands for the constant.
_MODES: dict[str, Callable[[Array, int], Array]] = {
    "constant": lambda j, length: np.where((j >= 0) & (j < length), j, length),
    "reflect": _reflect,
    "symmetric": lambda j, length: np.minimum(j % (2 * length), (-1 - j) % (2 * length)),
    "replicate": lambda j, length: np.clip(j, 0, length - 1),
    "circular": lambda j, length: j % length,
}
_MODES |= {"edge": _MODES["replicate"], "wrap": _MODES["circular"]}


def _constant(value: Any, dtype: np.dtype[Any]) -> Array:
    is_integer = isinstance(value, int | np.integer | np.bool_)
    if dtype.name in FORMATS and is_integer:
        fmt, exact = FORMATS[dtype.name], np.array(int(value), object)
        magnitude = fmt.round_ratio(exact, np.array(1, object), 0)
        return fmt.encode(exact < 0, magnitude, False, False)
    if dtype.name in FORMATS:
        return cast(np.array(float(value)), dtype)
    least, most = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    if not ((is_integer or float(value).is_integer()) and least <= int(value) <= most):
        raise ValueError(f"pad: {dtype} cannot hold the value {value}")
    return np.array(int(value), dtype)


def _widths(x: Array, pad: Any, data_format: str | None) -> dict[int, tuple[int, int]]:
    axes = range(x.ndim) if data_format is None else spatial_axes(x.ndim, data_format)
    numbers = [operator.index(number) for number in pad]
    if len(numbers) % 2 or len(numbers) > 2 * len(axes):
        raise ValueError(f"pad: {pad} is not a list of at most {len(axes)} pairs")
    pairs = zip(numbers[::2], numbers[1::2], strict=True)
    return dict(zip(reversed(axes), pairs, strict=False))


def _gather(
    x: Array, pad: Any, mode: str, value: Any, data_format: str | None, constant: Any
) -> Array:
    mode = mode.lower()
    if mode not in _MODES:
        raise ValueError(f"pad: unknown mode {mode!r}")
    if mode != "constant" and value != 0:
        raise ValueError(f"pad: mode {mode!r} takes no value")
    widths = _widths(x, pad, data_format)
    shape = [length + sum(widths.get(axis, ())) for axis, length in enumerate(x.shape)]
    if any(not 0 <= size < 2**63 for size in (*shape, math.prod(shape))):
        raise ValueError(f"pad: {pad} gives the impossible shape {shape}")
    if mode != "constant" and any(x.shape[axis] == 0 < shape[axis] for axis in widths):
        raise ValueError(f"pad: mode {mode!r} cannot grow an empty axis")
    if 0 in shape:
        return np.empty(shape, x.dtype)
    for axis, (before, _) in widths.items():
        length = x.shape[axis]
        # Python ints, since a width near 2**63 may cancel the other.
        reads = _MODES[mode](np.arange(shape[axis]).astype(object) - before, length)
        x = np.insert(x, length, constant, axis).take(reads.astype(np.int64), axis)
    return x.copy()


def pad(
    x: Array, pad: Any, mode: str = "constant", value: Any = 0.0, *, data_format: str | None = None
) -> Array:
    constant = bits_of(_constant(value, x.dtype))
    return _gather(bits_of(x), pad, mode, value, data_format, constant).view(x.dtype)


@SumOp
def pad_grad(
    grad_out: Array,
    x: Array,
    pad: Any,
    mode: str = "constant",
    value: Any = 0.0,
    *,
    data_format: str | None = None,
) -> Sum:
    return routed_sum(grad_out, x, _gather(positions(x), pad, mode, value, data_format, -1))
