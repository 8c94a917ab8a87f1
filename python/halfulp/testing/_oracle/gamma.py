"""`lgamma` and its gradient, from MPFR."""

import functools
from collections.abc import Callable
from typing import Any

import gmpy2
import numpy as np

from .convert import widen
from .formats import Array, decode, format_of
from .sums import check_grad_out

_FIRST_PRECISION = 60


def _truncate(function: Callable[[Any], Any], x: float, precision: int) -> tuple[int, int]:
    """`(m, e)` such that `m * 2**e` is `function(x)` cut to `precision` bits."""
    with gmpy2.context(precision=precision, round=gmpy2.RoundToZero):
        mantissa, exponent = function(gmpy2.mpfr(x)).as_mantissa_exp()
    return int(mantissa), int(exponent)


# Either cache has room for all inputs of both 16-bit formats.
@functools.lru_cache(1 << 18)
def _lgamma(x: float) -> tuple[int, int]:
    return _truncate(lambda value: gmpy2.lgamma(value)[0], x, _FIRST_PRECISION)


@functools.lru_cache(1 << 18)
def _digamma(x: float, precision: int) -> tuple[int, int]:
    return _truncate(gmpy2.digamma, x, precision)


def _tabulate(function: Callable[[float], tuple[int, int]], x: Array) -> tuple[Array, Array]:
    values, where = np.unique(x, return_inverse=True)
    table = np.array([function(value) for value in values.tolist()], object).reshape(-1, 2)
    return table[where, 0], table[where, 1].astype(np.int64)


def _is_regular(x: Array) -> Array:
    result: Array = np.isfinite(x) & ((x > 0) | (x != np.floor(x)))
    return result


def lgamma(x: Array) -> Array:
    fmt, wide = format_of(x.dtype), widen(x).ravel()
    regular = _is_regular(wide)
    mantissa, exponent = _tabulate(_lgamma, np.where(regular, wide, 1))
    # Away from the two roots the value is irrational, so the sticky bit is always set.
    sticky = np.abs(mantissa).astype(np.int64) | (mantissa != 0)
    magnitude = fmt.round_scaled(sticky, exponent)
    return fmt.encode(mantissa < 0, magnitude, ~regular, np.isnan(wide)).reshape(x.shape)


def _times_digamma(dy: Array, x: Array, precision: int) -> tuple[Array, Array]:
    """The signs of digamma, and the bits of `|dy * digamma(x)|`."""
    fmt, fields = format_of(dy.dtype), decode(dy)
    mantissa, exponent = _tabulate(lambda value: _digamma(value, precision), x)
    factor, scale = fields.significand.astype(object), exponent + fields.exponent
    low, high = (
        fmt.round_ratio(factor * (np.abs(mantissa) + slack), np.array(1, object), scale)
        for slack in (0, 1)
    )
    undecided = low != high
    if undecided.any():
        low[undecided] = _times_digamma(dy[undecided], x[undecided], 2 * precision)[1]
    return mantissa < 0, low


def lgamma_grad(grad_out: Array, x: Array) -> Array:
    check_grad_out(grad_out, x, x.shape)
    wide, dy = widen(x).ravel(), grad_out.ravel()
    fields, regular = decode(dy), _is_regular(wide)
    negative, magnitude = _times_digamma(dy, np.where(regular, wide, 1), _FIRST_PRECISION)

    unbounded = (wide == 0) | (wide == np.inf)
    negative = np.where(unbounded, (wide == 0) & ~np.signbit(wide), negative)
    dy_is_zero = (fields.significand == 0) & ~fields.infinite
    nan = fields.nan | ~(regular | unbounded) | (unbounded & dy_is_zero)
    infinite = unbounded | fields.infinite
    result = format_of(x.dtype).encode(negative ^ fields.negative, magnitude, infinite, nan)
    return result.reshape(x.shape)
