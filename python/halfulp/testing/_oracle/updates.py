"""`add`, `sub`, `lerp`, `addcmul`, `addcdiv`, `arange` and `linspace`, in rational numbers.

NumPy's long double, whose range no formula here can leave, says which results are not finite and
which zeros are negative.
"""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import gmpy2
import numpy as np

from .convert import real_number, widen
from .formats import FORMATS, Array, Format, format_of
from .real import NEAR_TIE_BITS
from .sums import SumOp

_each_rational = np.frompyfunc(gmpy2.mpq, 1, 1)
_each_ratio = np.frompyfunc(lambda it: (int(it.numerator), int(it.denominator)), 1, 2)


def _is_number(x: Any) -> bool:
    return isinstance(x, int | float | np.integer)


def _doubles(x: Any) -> Array:
    """With one more axis, since NumPy turns an object array without axes into a scalar."""
    return np.asarray(real_number(x) if _is_number(x) else widen(np.asarray(x)))[..., None]


def _rationals(x: Array) -> Array:
    return np.asarray(_each_rational(np.where(np.isfinite(x), x, 0)))


def _round(values: Array, shadow: Array, fmt: Format) -> Array:
    """Rounds flat rationals. `shadow` holds the same formula's values in IEEE arithmetic."""
    top, bottom = _each_ratio(values)
    magnitude = fmt.round_ratio(top, bottom, 0)
    # Only a long fraction can be that near a tie without being one.
    for i in np.flatnonzero(np.abs(top) + bottom >> NEAR_TIE_BITS - 64):
        nudged = [top[i] * (2**NEAR_TIE_BITS + side) for side in (-1, 1)]
        below, above = fmt.round_ratio(np.array(nudged, object), bottom[i], -NEAR_TIE_BITS)
        magnitude[i] = above if below % 2 else below
    is_plain = np.isfinite(shadow) & (top != 0)
    negative = np.where(is_plain, top < 0, np.signbit(shadow) & (np.isinf(shadow) | (shadow == 0)))
    return fmt.encode(negative, magnitude, np.isinf(shadow), np.isnan(shadow))


@dataclass(frozen=True)
class Update:
    """`addend + product(factors) * (minuend - subtrahend) / product(divisors)`, not yet evaluated.

    The operands are arrays or numbers. The result is the sum over the axes that `shape` lacks.
    """

    shape: tuple[int, ...]
    dtype: Any
    factors: Sequence[Any]
    addend: Any = -0.0
    minuend: Any = 1.0
    subtrahend: Any = 0.0
    divisors: Sequence[Any] = ()
    is_copy: bool = False  # Of its one factor, if that has the result's shape and dtype.

    def add_up(self, terms: Array, initial: Any = 0) -> Array:
        """The flat sums of an array that has the last axis of `_doubles`."""
        lacking = terms.ndim - 1 - len(self.shape)
        ones = [lacking + axis for axis, length in enumerate(self.shape) if length == 1]
        return np.ravel(terms.sum((*range(lacking), *ones), initial=initial))

    def operands(self) -> tuple[list[Array], Array, Array, Array, list[Array]]:
        """The factors, the addend, the minuend, the subtrahend and the divisors."""
        single = map(_doubles, (self.addend, self.minuend, self.subtrahend))
        addend, minuend, subtrahend = single
        return (
            [*map(_doubles, self.factors)],
            addend,
            minuend,
            subtrahend,
            [*map(_doubles, self.divisors)],
        )

    def rounded(self, dtype: Any = None) -> Array:
        fmt = format_of(self.dtype if dtype is None else dtype)
        if self.is_copy and (self.factors[0].shape, self.factors[0].dtype) == (
            self.shape,
            fmt.dtype,
        ):
            return np.array(self.factors[0])
        factors, addend, minuend, subtrahend, divisors = self.operands()
        every = [*factors, addend, minuend, subtrahend, *divisors]
        if 0 in np.broadcast_shapes(*(it.shape for it in every)):
            return np.zeros(self.shape, fmt.dtype)
        with np.errstate(all="ignore"):
            exact = _rationals(minuend) - _rationals(subtrahend)
            shadow = minuend.astype(np.longdouble) - subtrahend
            for factor in factors:
                exact, shadow = exact * _rationals(factor), shadow * factor
            for divisor in divisors:
                usable = np.where(np.isfinite(divisor) & (divisor != 0), divisor, 1)
                exact = exact * (_rationals(np.isfinite(divisor) * 1.0) / _rationals(usable))
                shadow = shadow / divisor
            sums = self.add_up(exact + _rationals(addend)), self.add_up(shadow + addend, -0.0)
        return _round(*sums, fmt).reshape(self.shape)


def _result(*given: Any) -> tuple[tuple[int, ...], Any]:
    """The shape and the dtype. Arrays with axes come before those without, and numbers last."""
    arrays = [np.asarray(it) for it in given if not _is_number(it)]
    deciding = [it for it in arrays if it.ndim] or arrays
    formats = {format_of(it.dtype) for it in deciding}
    if len(formats) > 1:
        formats.add(FORMATS["float32"])
    widest = max(formats, key=operator.attrgetter("precision"))
    return np.broadcast_shapes(*(it.shape for it in arrays)), widest.dtype


def _gradients(grad_out: Array, *formulas: tuple[Any, dict[str, Any]]) -> tuple[Update | None, ...]:
    """Each operand comes with its derivative, as the fields of an `Update`. A number gets None."""
    shape, dtype = _result(*(operand for operand, _ in formulas))
    if grad_out.shape != shape:
        raise ValueError(f"grad_out has shape {grad_out.shape}, but the result has {shape}")
    if grad_out.dtype != dtype:
        raise TypeError(f"grad_out is {grad_out.dtype}, but the result is {dtype}")

    def gradient(x: Any, fields: dict[str, Any]) -> Update:
        factors = [grad_out, *fields.pop("factors", ())]
        return Update(x.shape, x.dtype, factors, **fields)

    return tuple(None if _is_number(x) else gradient(x, it) for x, it in formulas)


@SumOp
def add(x: Any, other: Any, *, alpha: float = 1) -> Update:
    return Update(*_result(x, other), [real_number(alpha), other], x)


@SumOp
def add_grad(grad_out: Array, x: Any, other: Any, *, alpha: float = 1) -> Any:
    return _gradients(grad_out, (x, {"is_copy": True}), (other, {"factors": [real_number(alpha)]}))


@SumOp
def sub(x: Any, other: Any, *, alpha: float = 1) -> Any:
    return add.describe(x, other, alpha=-real_number(alpha))


@SumOp
def sub_grad(grad_out: Array, x: Any, other: Any, *, alpha: float = 1) -> Any:
    return add_grad.describe(grad_out, x, other, alpha=-real_number(alpha))


@SumOp
def lerp(x: Any, end: Any, weight: Any) -> Update:
    return Update(*_result(x, end, weight), [weight], x, minuend=end, subtrahend=x)


@SumOp
def lerp_grad(grad_out: Array, x: Any, end: Any, weight: Any) -> Any:
    return _gradients(
        grad_out,
        (x, {"subtrahend": weight}),
        (end, {"factors": [weight]}),
        (weight, {"minuend": end, "subtrahend": x}),
    )


@SumOp
def addcmul(x: Any, tensor1: Any, tensor2: Any, *, value: float = 1) -> Update:
    return Update(*_result(x, tensor1, tensor2), [real_number(value), tensor1, tensor2], x)


@SumOp
def addcmul_grad(grad_out: Array, x: Any, tensor1: Any, tensor2: Any, *, value: float = 1) -> Any:
    scale = real_number(value)
    return _gradients(
        grad_out,
        (x, {"is_copy": True}),
        (tensor1, {"factors": [scale, tensor2]}),
        (tensor2, {"factors": [scale, tensor1]}),
    )


@SumOp
def addcdiv(x: Any, tensor1: Any, tensor2: Any, *, value: float = 1) -> Update:
    return Update(
        *_result(x, tensor1, tensor2), [real_number(value), tensor1], x, divisors=[tensor2]
    )


@SumOp
def addcdiv_grad(grad_out: Array, x: Any, tensor1: Any, tensor2: Any, *, value: float = 1) -> Any:
    scale = real_number(value)
    return _gradients(
        grad_out,
        (x, {"is_copy": True}),
        (tensor1, {"factors": [scale], "divisors": [tensor2]}),
        (tensor2, {"factors": [-scale, tensor1], "divisors": [tensor2, tensor2]}),
    )


def _ramp(length: int, dtype: Any, like: Array | None, **fields: Any) -> Update:
    default = "float32" if like is None else like.dtype
    positions = np.arange(length, dtype=np.float64)
    return Update(
        (length,), format_of(default if dtype is None else dtype).dtype, [positions], **fields
    )


@SumOp
def arange(
    start: float,
    end: float | None = None,
    step: float = 1,
    *,
    dtype: Any = None,
    like: Array | None = None,
) -> Update:
    first, last = (0.0, float(start)) if end is None else (float(start), float(end))
    if not math.isfinite(first + last + step) or step == 0 or (last - first) * step < 0:
        raise ValueError(f"arange: no steps of {step} lead from {first} to {last}")
    length = math.ceil((last - first) / float(step))
    return _ramp(length, dtype, like, addend=first, minuend=float(step))


@SumOp
def linspace(
    start: float, end: float, steps: int, *, dtype: Any = None, like: Array | None = None
) -> Update:
    first, count = real_number(start), int(steps)
    if count < 0:
        raise ValueError(f"linspace: steps is {count}")
    if count == 1:
        return _ramp(1, dtype, like, addend=first, minuend=-0.0)
    return _ramp(
        count,
        dtype,
        like,
        addend=first,
        minuend=real_number(end),
        subtrahend=first,
        divisors=[count - 1],
    )
