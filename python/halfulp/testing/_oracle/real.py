"""Any real formula, rounded once, by interval arithmetic in MPFR at rising precision.

A formula is ordinary NumPy code on object arrays of `Real`:

    round_once(lambda: np.log(np.exp(reals(x)).sum(-1)), x.dtype)
"""

import threading
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

import gmpy2
import numpy as np

from .convert import widen
from .formats import Array, Format, format_of

# The second precision shows most zeros, and the third most ties. The last shows that float64 terms
# of any size cancel.
_PRECISIONS = (128, 320, 768, 2560, 8192)
# halfulp's contract rounds a value as a tie if it is within a relative 2^-512 of one.
NEAR_TIE_BITS = 512
# An end is cut to this many bits before it is rounded, so that it fits an int64.
_KEPT_BITS = 61
# MPFR's exponents end at 2^30. The exponential of an argument beyond the first of these numbers is
# taken to end at that of the second. No format can tell, and the value stays finite and positive.
_FAR, _FARTHEST = 2.0**22, 2.0**24

# The contexts `down` and `up`, which round in those directions at the current precision.
_rounding = threading.local()


class _UndecidedError(ArithmeticError):
    """The formula needs the sign of an interval that holds zero."""


class Real:
    """A real number between `low` and `high`, or an infinity, or NaN.

    An exact value is a point, whose ends are one object. Points follow IEEE's rules for zeros,
    infinities and NaN. Any other interval has finite ends.
    """

    __slots__ = ("high", "low")

    def __init__(self, low: Any, high: Any) -> None:
        # Rounding up gives an exact zero the sign that rounding to nearest does.
        self.low, self.high = low if low < high else high, high

    @staticmethod
    def of(value: Any) -> Any:
        """Gives `NotImplemented` for an array, which then applies the operator to each element."""
        if isinstance(value, Real):
            return value
        if isinstance(value, float):
            point = gmpy2.mpfr(value, 53)
            return Real(point, point)
        if isinstance(value, int | np.integer):
            point = gmpy2.mpfr(int(value), max(int(value).bit_length(), 2))
            return Real(point, point)
        if isinstance(value, Fraction):
            return Real.of(value.numerator) / value.denominator
        return NotImplemented

    def __repr__(self) -> str:
        return f"Real({self.low}, {self.high})"

    def __neg__(self) -> "Real":
        return Real(_rounding.down.minus(self.high), _rounding.up.minus(self.low))

    def __abs__(self) -> "Real":
        if self.low < 0 < self.high:
            return Real(gmpy2.zero(), max((-self).high, self.high))
        return -self if self.low < 0 or gmpy2.is_signed(self.high) else self

    def __add__(self, other: Any) -> Any:
        if (b := Real.of(other)) is NotImplemented:
            return b
        return Real(_rounding.down.add(self.low, b.low), _rounding.up.add(self.high, b.high))

    def __sub__(self, other: Any) -> Any:
        if (b := Real.of(other)) is NotImplemented:
            return b
        return Real(_rounding.down.sub(self.low, b.high), _rounding.up.sub(self.high, b.low))

    def __mul__(self, other: Any) -> Any:
        if (b := Real.of(other)) is NotImplemented:
            return b
        down, up = _rounding.down.mul, _rounding.up.mul
        if self.low is self.high and b.low is b.high:
            return Real(down(self.low, b.low), up(self.low, b.low))
        a, b = (self, b) if self._has_sign() else (b, self)
        if a._has_sign() and (b._has_sign() or gmpy2.is_finite(a.low)):
            # Each end of the product is one end of b, times the end of a that its sign picks.
            first, last = (b.high, b.low) if gmpy2.is_signed(a.high) else (b.low, b.high)
            low = down(a.high if first < 0 else a.low, first)
            return Real(low, up(a.low if last < 0 else a.high, last))
        if gmpy2.is_nan(a.low):
            return a
        if gmpy2.is_infinite(a.low):
            raise _UndecidedError
        low = min(down(a.low, b.high), down(a.high, b.low))
        return Real(low, max(up(a.low, b.low), up(a.high, b.high)))

    def __truediv__(self, other: Any) -> Any:
        if (b := Real.of(other)) is NotImplemented:
            return b
        if not b._has_sign() or (b.low == 0 and not self._has_sign()):
            raise _UndecidedError
        first, last = (self.high, self.low) if gmpy2.is_signed(b.high) else (self.low, self.high)
        low = _rounding.down.div(first, b.low if first < 0 else b.high)
        return Real(low, _rounding.up.div(last, b.high if last < 0 else b.low))

    __radd__, __rmul__ = __add__, __mul__

    def __rsub__(self, other: Any) -> Any:
        return Real.of(other) - self

    def __rtruediv__(self, other: Any) -> Any:
        return Real.of(other) / self

    def __pow__(self, exponent: int) -> "Real":
        """The exponent is a natural number."""
        x = self if exponent % 2 else abs(self)
        return Real(_rounding.down.pow(x.low, exponent), _rounding.up.pow(x.high, exponent))

    # NumPy's functions of these names call them on each element.

    def exp(self) -> "Real":
        if gmpy2.is_finite(self.low) and (self.low < -_FAR or self.high > _FAR):
            low = -_FARTHEST if self.low < -_FAR else min(self.low, _FAR)
            high = _FARTHEST if self.high > _FAR else max(self.high, -_FAR)
            return Real(_rounding.down.exp(low), _rounding.up.exp(high))
        return self._increasing("exp")

    def expm1(self) -> Any:
        return self.exp() - 1 if self.high > _FAR else self._increasing("expm1")

    def log(self) -> "Real":
        return self._increasing("log", pole=0)

    def log1p(self) -> "Real":
        return self._increasing("log1p", pole=-1)

    def sqrt(self) -> "Real":
        if self.low < 0 <= self.high:
            raise _UndecidedError
        return self._increasing("sqrt")

    def _has_sign(self) -> bool:
        return bool(self.low is self.high or self.low > 0 or self.high < 0)

    def _increasing(self, function: str, pole: int | None = None) -> "Real":
        high = getattr(_rounding.up, function)(self.high)
        if self.low is self.high:  # MPFR's ternary value says whether the result is exact.
            return Real(gmpy2.next_below(high) if high.rc else high, high)
        if pole is not None and self.low <= pole <= self.high:
            raise _UndecidedError
        return Real(getattr(_rounding.down, function)(self.low), high)


_each_real = np.frompyfunc(Real.of, 1, 1)


def reals(x: Array) -> Array:
    """The floating array `x` as an object array of `Real`."""
    with np.errstate(all="ignore"):
        return np.asarray(_each_real(widen(np.asarray(x))), object)


def _scaled(end: Any) -> tuple[int, int]:
    """`abs(end)` as a short integer, whose last bit is sticky, and an exponent of two."""
    if not gmpy2.is_regular(end):
        return 0, 0
    mantissa, exponent = end.as_mantissa_exp()
    mantissa = abs(mantissa)
    dropped = max(mantissa.bit_length() - _KEPT_BITS, 0)
    if dropped > NEAR_TIE_BITS - _KEPT_BITS:  # Every tie is one of the short integers.
        nearest = (mantissa >> dropped - 1) + 1 >> 1
        if abs(mantissa - (nearest << dropped)) << NEAR_TIE_BITS <= nearest << dropped:
            return int(nearest), int(exponent + dropped)
    kept = mantissa >> dropped
    return int(kept | (kept << dropped != mantissa)), int(exponent + dropped)


def _round_ends(ends: list[Any], fmt: Format) -> tuple[Array, Array]:
    """The signs, and the bits of the magnitudes."""
    significand, exponent = np.array(list(map(_scaled, ends)), np.int64).reshape(-1, 2).T
    return np.array(list(map(gmpy2.is_signed, ends)), bool), fmt.round_scaled(significand, exponent)


def _round(values: Any, fmt: Format, signed_zeros: bool, is_last: bool) -> Array:
    """Rounding is monotonic, so a value rounds as its two ends do, if they agree."""
    values = np.asarray(values, object)
    intervals = list(map(Real.of, values.flat))
    highs = [it.high for it in intervals]
    low_sign, low = _round_ends([it.low for it in intervals], fmt)
    negative, magnitude = _round_ends(highs, fmt)
    # A value that the last precision cannot tell from zero is zero.
    needs_sign = (magnitude != 0) | (signed_zeros and not is_last)
    if np.any((low != magnitude) | (needs_sign & (low_sign != negative))):
        raise _UndecidedError
    infinite, nan = (
        np.array(list(map(it, highs)), bool) for it in (gmpy2.is_infinite, gmpy2.is_nan)
    )
    negative &= (magnitude != 0) | infinite | signed_zeros
    return fmt.encode(negative, magnitude, infinite, nan).reshape(values.shape)


def round_each(
    formula: Callable[[], Sequence[Any]], dtypes: Sequence[Any], *, signed_zeros: bool = False
) -> tuple[Any, ...]:
    """Each array that `formula` returns, rounded once to its dtype. None stays None.

    `formula` runs once for each precision, so it must do all the arithmetic itself. Every zero is
    +0, unless `signed_zeros` asks for IEEE's signs.
    """
    for precision in _PRECISIONS:
        _rounding.down = gmpy2.context(precision=precision, round=gmpy2.RoundDown)
        _rounding.up = gmpy2.context(precision=precision, round=gmpy2.RoundUp)
        is_last = precision == _PRECISIONS[-1]
        try:
            with np.errstate(all="ignore"):
                return tuple(
                    None if it is None else _round(it, format_of(dtype), signed_zeros, is_last)
                    for it, dtype in zip(formula(), dtypes, strict=True)
                )
        except _UndecidedError:
            continue
    raise ArithmeticError(f"{precision} bits do not decide the formula; it may divide by zero")


def round_once(formula: Callable[[], Any], dtype: Any, *, signed_zeros: bool = False) -> Array:
    """`round_each` for a formula with one result."""
    result: Array = round_each(lambda: [formula()], [dtype], signed_zeros=signed_zeros)[0]
    return result
