"""`cast` and `eye`."""

import math
import operator
from typing import Any

import numpy as np

from .formats import FORMATS, Array, decode, dtype_name, format_of


def cast(x: Array, dtype: Any) -> Array:
    target, fields = format_of(dtype), decode(x)
    magnitude = target.round_scaled(fields.significand, fields.exponent)
    return target.encode(fields.negative, magnitude, fields.infinite, fields.nan)


def cast_grad(grad_out: Array, x: Array, dtype: Any) -> Array:
    return cast(grad_out, x.dtype)


def widen(x: Array) -> Array:
    """`x` in float64, which holds every value of every format."""
    return cast(x, "float64")


def real_number(number: Any) -> float:
    """A scalar argument as the float64 that it counts as."""
    try:
        return float(number)
    except OverflowError:
        return math.inf if number > 0 else -math.inf


def eye(
    num_rows: int,
    num_columns: int | None = None,
    *,
    k: int = 0,
    dtype: Any = None,
    like: Array | None = None,
) -> Array:
    rows = operator.index(num_rows)
    columns = rows if num_columns is None else operator.index(num_columns)
    if rows < 0 or columns < 0:
        raise ValueError(f"eye: a size is negative: {rows} x {columns}")
    if dtype is None:
        dtype = "float32" if like is None else like.dtype
    name, k = dtype_name(dtype), operator.index(k)
    result = np.zeros((rows, columns), FORMATS[name].dtype if name in FORMATS else name)
    for row in range(max(0, -k), min(rows, columns - k)):
        result[row, row + k] = 1
    return result
