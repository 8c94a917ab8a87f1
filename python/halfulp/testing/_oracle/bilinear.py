"""Exact sums of products, which give the matrix products, the convolutions and their gradients."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .formats import Array, decode, format_of

# Python's integers cost about as much as this many passes over int64 digits.
_MOST_DIGIT_PAIRS = 25


class _Exact(NamedTuple):
    """An array that is `integers * 2**exponent`, but `special` wherever that is not zero.

    `integers` holds Python ints. `special` holds only zeros, infinities and NaN.
    """

    integers: Array
    exponent: int
    special: Array

    def times(self, factor: float) -> "_Exact":
        if not math.isfinite(factor):
            signs = (self.integers > 0).astype(float) - (self.integers < 0)
            return self._replace(special=np.where(self.special == 0, signs, self.special) * factor)
        numerator, denominator = factor.as_integer_ratio()
        exponent = self.exponent - (denominator.bit_length() - 1)
        sign = (numerator > 0) - (numerator < 0)
        return _Exact(self.integers * numerator, exponent, self.special * sign)

    def plus(self, other: "_Exact") -> "_Exact":
        exponent = min(self.exponent, other.exponent)
        mine, theirs = (it.integers << it.exponent - exponent for it in (self, other))
        return _Exact(mine + theirs, exponent, self.special + other.special)


class _Operand:
    """A floating array, whose finite elements are `sign * (significand << shift) * 2**exponent`."""

    def __init__(self, x: Array) -> None:
        negative, self.significand, exponents, infinite, nan = decode(x)
        is_used = self.significand != 0
        self.exponent = int(exponents[is_used].min()) if is_used.any() else 0
        self.shift = np.where(is_used, exponents - self.exponent, 0)
        self.bits = int(self.shift.max(initial=0)) + format_of(x.dtype).precision
        self.sign = np.where(negative, -1, 1) * (is_used | infinite)
        self.infinite_sign = self.sign * infinite
        self.is_special = np.asarray(infinite | nan).astype(np.int64)

    def integers(self) -> Array:
        signed = np.asarray(self.sign * self.significand).astype(object)
        return np.asarray(signed << self.shift.astype(object), object)

    def digits(self, width: int) -> dict[int, Array]:
        """The integers in base `2**width`, as an int64 array for the lowest bit of each digit."""
        digits = {}
        for low in range(0, self.bits, width):
            up, down = np.clip(self.shift - low, 0, width), np.clip(low - self.shift, 0, 63)
            digit = (self.significand >> down & (1 << width - up) - 1) << up
            digits[low] = np.asarray(self.sign * digit)
        return digits


@dataclass(frozen=True)
class Product:
    """The array `scale * multiply(a, b)`, not yet evaluated.

    `multiply` takes two arrays of any one numeric dtype, shaped like `a` and `b`. Each element of
    its result is a sum of products of one element of each.
    """

    a: Array
    b: Array
    multiply: Callable[[Array, Array], Array]
    scale: float = 1.0

    def exact(self) -> _Exact:
        """The result is flat, since NumPy turns an object array without axes into a scalar."""
        a, b = _Operand(self.a), _Operand(self.b)
        total = _Exact(self._integers(a, b), a.exponent + b.exponent, self._special(a, b))
        return total if self.scale == 1 else total.times(self.scale)

    def _flat(self, a: Array, b: Array) -> Array:
        a = np.asarray(a)
        return np.asarray(self.multiply(a, np.asarray(b)), a.dtype).ravel()

    def _integers(self, a: _Operand, b: _Operand) -> Array:
        # No sum has more terms than the larger operand has elements, so int64 cannot overflow.
        width = (63 - max(self.a.size, self.b.size).bit_length()) // 2
        if -(-a.bits // width) * -(-b.bits // width) > _MOST_DIGIT_PAIRS:
            return self._flat(a.integers(), b.integers())
        a_digits, b_digits = a.digits(width), b.digits(width)
        total: Any = sum(
            self._flat(a_digits[i], b_digits[j]).astype(object) << i + j
            for i in a_digits
            for j in b_digits
        )
        return np.asarray(total, object)

    def _special(self, a: _Operand, b: _Operand) -> Array:
        """A sum is infinite if all its factors that are not finite give infinities of one sign."""
        if not (a.is_special.any() or b.is_special.any()):
            return np.zeros(1)
        count = self._flat(a.is_special, np.ones_like(b.sign))
        count = count + self._flat(np.ones_like(a.sign), b.is_special)
        balance = self._flat(a.infinite_sign, b.sign) + self._flat(a.sign, b.infinite_sign)
        infinities = np.where(np.abs(balance) == count, np.copysign(np.inf, balance), np.nan)
        return np.where(count == 0, 0.0, infinities)


@dataclass(frozen=True)
class ProductSum:
    """The sum of `parts`, which all give arrays of `shape`. It is not yet evaluated."""

    shape: tuple[int, ...]
    parts: tuple[Product, ...]

    def rounded(self, dtype: Any = None) -> Array:
        """The exact value rounded once to `dtype`, by default the operands'. Each zero is +0."""
        target = format_of(self.parts[0].a.dtype if dtype is None else dtype)
        if 0 in self.shape:
            return np.zeros(self.shape, target.dtype)
        with np.errstate(invalid="ignore"):
            total = self.parts[0].exact()
            for part in self.parts[1:]:
                total = total.plus(part.exact())
        integers, exponent, special = total
        magnitude = target.round_ratio(integers, np.asarray(1, object), exponent)
        negative = np.where(special == 0, (integers < 0) & (magnitude != 0), special < 0)
        flat = target.encode(negative, magnitude, np.isinf(special), np.isnan(special))
        return flat.reshape(self.shape)


def linear_map(x: Array, function: Callable[[Array], Array], scale: float = 1.0) -> Product:
    """`scale * function(x)`, where the function only copies and adds elements."""

    def multiply(a: Array, one: Array) -> Array:
        return function(np.asarray(a * one, a.dtype))

    return Product(x, np.ones((), x.dtype), multiply, scale)


def require_one_dtype(*arrays: Array | None) -> None:
    dtypes = {format_of(x.dtype).dtype.name for x in arrays if x is not None}
    if len(dtypes) > 1:
        raise TypeError(f"the arrays have several dtypes: {', '.join(sorted(dtypes))}")
