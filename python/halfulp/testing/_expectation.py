"""What a kernel must return at each level."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ._oracle.bilinear import ProductSum
from ._oracle.convert import cast
from ._oracle.formats import Array, bits_of
from ._oracle.sums import Sum

# These bound the relative error of one float32 rounding, and the absolute error of an underflow.
FLOAT32_UNIT = 2.0**-24
FLOAT32_TINY = 2.0**-149
FLOAT32_MAX = float(np.finfo(np.float32).max)

# An elementary function or a comparison may be off by 8 float32 ulps.
FEW_FLOAT32_ULPS = 16 * FLOAT32_UNIT

# An average may multiply by a rounded reciprocal for each of three axes.
_DIVISION_ROUNDINGS = 6


def as_float64(x: Array) -> Array:
    return x.astype(np.float64)


def same_value(a: Array, b: Array) -> Array:
    a, b = as_float64(a), as_float64(b)
    return np.asarray((a == b) | (np.isnan(a) & np.isnan(b)))


@dataclass(frozen=True)
class Bound:
    """Before its last rounding, an honest computation is within `error` of `exact`.

    Where `overflows` is set, float32 may overflow on the way.
    """

    exact: Array
    error: Any
    overflows: Any = False

    def admits(self, got: Array) -> Array:
        error = np.where(np.isfinite(self.exact) & np.isfinite(self.error), self.error, 0)
        low, high = np.asarray(self.exact - error), np.asarray(self.exact + error)
        if got.dtype.kind != "b":
            # Rounding is monotonic, so the ends of the interval round to the ends of what it gives.
            low, high = as_float64(cast(low, got.dtype)), as_float64(cast(high, got.dtype))
        return np.asarray((low <= as_float64(got)) & (as_float64(got) <= high))


@dataclass(frozen=True)
class Expectation:
    """One correctly rounded output, and how far from it a float32 kernel may be.

    Attributes:
        rounded: the exact output, rounded once.
        derive_bound: gives the bound of level "fp32". It is called only once a kernel departs from
            `rounded`. Without it, the two levels are the same.
        is_sum: whether each element is a sum, so that a kernel can accumulate it in half.
        derive_doubt: gives the error of a reference that is not exact itself.
        unchecked: the elements of which nothing is known.
        is_estimate: whether the output comes from finite differences.
    """

    rounded: Array
    derive_bound: Callable[[], Bound] | None = None
    is_sum: bool = False
    derive_doubt: Callable[[], Bound] | None = None
    unchecked: Any = np.False_
    is_estimate: bool = False

    @cached_property
    def bound(self) -> Bound:
        return self.derive_bound() if self.derive_bound else Bound(as_float64(self.rounded), 0.0)

    def misrounded(self, got: Array) -> Array:
        differs = ~same_value(got, self.rounded) & ~self.unchecked
        if self.derive_doubt and differs.any():
            differs = differs & ~self.derive_doubt().admits(got)
        return np.asarray(differs)

    def beyond_float32(self, got: Array) -> tuple[Array, int]:
        """The elements that no float32 kernel gives, and how many more an overflow excuses."""
        outside = self.misrounded(got)
        if not (self.derive_bound and outside.any()):
            return outside, 0
        outside = outside & ~self.bound.admits(got)
        overflowed = got.dtype.kind == "b" or ~np.isfinite(as_float64(got))
        excused = outside & self.bound.overflows & overflowed
        return np.asarray(outside & ~excused), int(excused.sum())


# What a call must give: an expectation for each result, or for each input's gradient. None stands
# for an input whose gradient is not checked.
Expected = Sequence[Expectation | None]


def of_sum(total: Sum) -> Expectation:
    """The expectation of a sum.

    In any order, n float32 additions err by at most `n u / (1 - n u)` times the sum of the terms'
    magnitudes, where u is 2^-24.
    """

    def derive_bound() -> Bound:
        terms = as_float64(total.terms)
        sizes = replace(total, terms=np.where(np.isfinite(terms), np.abs(terms), 0))
        divides = np.any(total.term_divisors != 1) or np.any(total.divisors != 1)
        count = total.count(terms != 0)
        roundings = np.where(count > 0, count - 1 + _DIVISION_ROUNDINGS * divides, 0)
        growth = roundings * FLOAT32_UNIT / (1 - roundings * FLOAT32_UNIT)
        size = sizes.rounded()
        error = growth * size + (roundings + count) * FLOAT32_TINY * divides

        overflows: Any = False
        if sizes.terms.sum() * 2 > FLOAT32_MAX:
            undivided = replace(sizes, term_divisors=1, divisors=1).rounded()
            overflows = undivided * (1 + growth) > FLOAT32_MAX
        return Bound(total.rounded("float64"), error, overflows)

    return Expectation(total.rounded(), derive_bound, is_sum=True)


def of_products(total: ProductSum) -> Expectation:
    """The expectation of a sum of products, with the bound of `of_sum` for its additions.

    A product of two halves is exact in float32, unless it underflows or overflows. A scale costs
    two more roundings: its own, and that of the multiplication.
    """

    def derive_bound() -> Bound:
        roundings: Any = 0
        size: Any = 0
        peak: Any = 0
        for part in total.parts:
            a, b = (np.nan_to_num(np.abs(as_float64(x)), posinf=0) for x in (part.a, part.b))
            terms = part.multiply(as_float64(np.sign(a)), as_float64(np.sign(b)))
            roundings = roundings + terms + 2 * (part.scale != 1)
            unscaled = part.multiply(a, b)
            size = size + unscaled * abs(part.scale)
            peak = peak + unscaled * max(abs(part.scale), 1)
        growth = roundings * FLOAT32_UNIT / (1 - roundings * FLOAT32_UNIT)
        largest_scale = max(1, *(abs(part.scale) for part in total.parts))
        error = growth * size + roundings * FLOAT32_TINY * largest_scale
        return Bound(total.rounded("float64"), error, peak * (1 + growth) > FLOAT32_MAX)

    return Expectation(total.rounded(), derive_bound, is_sum=True)


def of_conversion(exact: Array, dtype: Any) -> Expectation:
    """A float32 kernel may round `exact` to float32 first, and may do nothing else to it."""

    def derive_bound() -> Bound:
        wide = as_float64(exact)
        return Bound(wide, np.abs(as_float64(cast(exact, "float32")) - wide))

    return Expectation(cast(exact, dtype), derive_bound)


def same_bits(a: Array, b: Array) -> bool:
    return a.dtype == b.dtype and np.array_equal(bits_of(a), bits_of(b))
