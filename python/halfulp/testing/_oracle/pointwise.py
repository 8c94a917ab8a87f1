"""`factor * f(x)`, rounded once, for a function f that is written in MPFR's operations.

This is Ziv's method. f is evaluated at some precision, which encloses the product in an interval.
Where the two ends of the interval round differently, f is evaluated again at twice the precision.
"""

import functools
import math
import struct
from collections.abc import Callable
from typing import Any

import gmpy2
import numpy as np

from .convert import widen
from .formats import Array, bits_of, decode, format_of

FIRST_PRECISION = 72
# Evaluated with p bits, f must have a relative error below 2^(LOST_BITS - p).
LOST_BITS = 8
# halfulp's contract rounds a value as a tie if it is within a relative 2^-512 of one.
_NEAR_TIE_BITS = 512
_LAST_PRECISION = _NEAR_TIE_BITS + LOST_BITS
# A product is cut to this many bits before it is rounded, so that it fits an int64.
_KEPT_BITS = 61
# A value beyond MPFR's range is replaced by 2 to plus or minus this power. Times any finite factor,
# the replacement rounds as the real value does.
_FAR_EXPONENT = 1 << 20
_EXACT = gmpy2.context(precision=128)


# A value is (negative, mantissa, exponent, infinite, nan). Unless it is finite, its mantissa is 0.
# It is a plain tuple since the garbage collector skips those, and the cache holds very many.
_Value = tuple[bool, int, int, bool, bool]


def _with_sticky_bit(integers: Array, dropped: int) -> Array:
    """Drops the low bits of Python integers, and sets the last bit if any of those was set."""
    is_inexact = (integers & ((1 << dropped) - 1)).astype(bool)
    return np.asarray((integers >> dropped).astype(np.int64) | is_inexact)


class ExactFunction:
    """`formula` maps an `mpfr` to an `mpfr`, in the precision of the current context."""

    def __init__(self, formula: Callable[[Any], Any]) -> None:
        self.formula = formula
        # The values found so far, by the precision and the float64 bits of x.
        self._known: dict[int, dict[int, _Value]] = {}

    def times(self, factor: Array, x: Array) -> Array:
        """The product in the factor's dtype. Signs, zeros and infinities multiply as in IEEE."""
        rounded = self._times(factor.ravel(), bits_of(widen(x).ravel()), FIRST_PRECISION)
        return rounded.reshape(x.shape)

    def _times(self, factor: Array, x_bits: Array, precision: int) -> Array:
        fmt, a = format_of(factor.dtype), decode(factor)
        negative, mantissa, exponent, infinite, nan = self._tabulate(x_bits, precision)
        # With the factor scaled to 53 bits, every product has about `precision + 53` bits.
        fraction, scale = np.frexp(a.significand.astype(np.float64))
        product = np.ldexp(fraction, 53).astype(np.int64).astype(object) * mantissa
        radius = product >> min(precision - LOST_BITS, _NEAR_TIE_BITS)
        dropped = precision + 53 - _KEPT_BITS
        exponent = exponent + a.exponent + scale - 53 + dropped
        low, high = (
            fmt.round_scaled(_with_sticky_bit(end, dropped), exponent)
            for end in (product - radius, product + radius)
        )
        zero_times_infinity = (infinite & (a.significand == 0) & ~a.infinite) | (
            a.infinite & (mantissa == 0) & ~infinite
        )
        # At the last precision, two different ends mean a tie, which goes to the even one.
        result = fmt.encode(
            negative ^ a.negative,
            np.where(low % 2 == 0, low, high),
            infinite | a.infinite,
            nan | a.nan | zero_times_infinity,
        )
        undecided = low != high
        if undecided.any() and precision < _LAST_PRECISION:
            result[undecided] = self._times(factor[undecided], x_bits[undecided], 2 * precision)
        return result

    def _tabulate(self, x_bits: Array, precision: int) -> list[Array]:
        """The fields of `_Value`, each as an array with an element for each x."""
        distinct, where = np.unique(x_bits, return_inverse=True)
        known, keys = self._known.setdefault(precision, {}), distinct.tolist()
        if len(known) > 1 << 18:  # The cache has room for all inputs of both half formats.
            known = self._known[precision] = {}
        new = np.array([bits for bits in keys if bits not in known], np.uint64)
        with gmpy2.context(precision=precision):
            for bits, x in zip(new.tolist(), new.view(np.float64).tolist(), strict=True):
                known[bits] = self._evaluate(x, precision)
        values = [known[bits] for bits in keys]
        types = (bool, object, np.int64, bool, bool)
        return [np.array([it[i] for it in values], kind)[where] for i, kind in enumerate(types)]

    def _evaluate(self, x: float, precision: int) -> _Value:
        context = gmpy2.get_context()
        context.clear_flags()
        y = gmpy2.mpfr(self.formula(gmpy2.mpfr(x)), precision)
        negative = gmpy2.is_signed(y)
        if gmpy2.is_regular(y):
            mantissa, exponent = y.as_mantissa_exp()
            return (negative, abs(int(mantissa)), int(exponent), False, False)
        if math.isfinite(x) and (context.underflow or context.overflow) and not gmpy2.is_nan(y):
            exponent = _FAR_EXPONENT if gmpy2.is_infinite(y) else -_FAR_EXPONENT
            return (negative, 1 << (precision - 1), exponent, False, False)
        return (negative, 0, 0, gmpy2.is_infinite(y), gmpy2.is_nan(y))


def as_real(number: Any) -> float:
    """Any spelling of a real number, rounded to float64."""
    try:
        return float(number)
    except OverflowError:
        return math.inf if number > 0 else -math.inf


def with_parameters(formula: Callable[..., Any], **parameters: float | str) -> ExactFunction:
    """The function of x, which keeps its values between calls with the same parameters."""
    # As bytes, the two zeros differ and a NaN equals itself.
    key = [(k, v if isinstance(v, str) else struct.pack("d", v)) for k, v in parameters.items()]
    return _with_parameters(formula, tuple(key))


@functools.lru_cache(maxsize=8)
def _with_parameters(formula: Callable[..., Any], key: tuple[Any, ...]) -> ExactFunction:
    parameters = {k: v if isinstance(v, str) else struct.unpack("d", v)[0] for k, v in key}
    return ExactFunction(functools.partial(formula, **parameters))


# The rest helps to write formulas.


def held(x: Any, limit: int = 20_000) -> Any:
    """x, held within a limit unless it is infinite. No format can tell e^-20000 from less."""
    return gmpy2.mpfr(limit if x > 0 else -limit) if limit < abs(x) < math.inf else x


def exact_product(a: Any, b: Any) -> Any:
    """For operands of up to 128 bits together."""
    return _EXACT.mul(a, b)


def with_spare_bits(formula: Callable[..., Any]) -> Callable[..., Any]:
    """Lets a formula cancel, as far as it can at a float64 next to a root."""

    @functools.wraps(formula)
    def precise(*positional: Any, **named: Any) -> Any:
        context = gmpy2.get_context()
        context.precision += 64
        try:
            return formula(*positional, **named)
        finally:
            context.precision -= 64

    return precise
