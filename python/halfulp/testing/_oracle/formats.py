"""The four floating formats, and rounding to them in integer arithmetic alone."""

from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

# Results pass through this many bits, the last one sticky: enough to round to float64 from.
_WORK_BITS = 62

_bit_lengths = np.frompyfunc(int.bit_length, 1, 1)


class Fields(NamedTuple):
    """A finite element is `significand * 2**exponent`; any other has a zero significand."""

    negative: Array
    significand: Array
    exponent: Array
    infinite: Array
    nan: Array


@dataclass(frozen=True)
class Format:
    """An IEEE binary format. `precision` counts the implicit bit."""

    dtype: np.dtype[Any]
    precision: int

    @property
    def width(self) -> int:
        return 8 * self.dtype.itemsize

    @property
    def max_exponent(self) -> int:
        return (1 << (self.width - self.precision - 1)) - 1

    @property
    def min_exponent(self) -> int:
        """The exponent of the smallest normal number."""
        return 1 - self.max_exponent

    @property
    def infinity_bits(self) -> int:
        return (2 * self.max_exponent + 1) << (self.precision - 1)

    @property
    def nan_bits(self) -> int:
        return self.infinity_bits | 1 << (self.precision - 2)

    def from_bits(self, bits: Array) -> Array:
        return np.asarray(bits).astype(f"u{self.dtype.itemsize}").view(self.dtype)

    def encode(self, negative: Array, magnitude: Array, infinite: Any, nan: Any) -> Array:
        """Elements from signs and the bits of magnitudes, overridden where infinite or NaN."""
        bits = np.where(infinite, np.uint64(self.infinity_bits), magnitude)
        bits = bits | np.asarray(negative).astype(np.uint64) << np.uint64(self.width - 1)
        return self.from_bits(np.where(nan, np.uint64(self.nan_bits), bits))

    def round_ratio(self, numerator: Array, denominator: Array, exponent: Any) -> Array:
        """The bits of `|numerator| / denominator * 2**exponent`, from arrays of Python ints."""
        shape = np.shape(numerator)
        top = np.abs(np.ravel(numerator))
        bottom = np.broadcast_to(denominator, shape).ravel()
        shift = _WORK_BITS - 1 - (_bit_lengths(top) - _bit_lengths(bottom)).astype(np.int64)
        top = top << np.maximum(shift, 0).astype(object)
        bottom = bottom << np.maximum(-shift, 0).astype(object)
        quotient = (top // bottom).astype(np.int64) | (top % bottom).astype(bool)
        return self.round_scaled(quotient.reshape(shape), exponent - shift.reshape(shape))

    def round_scaled(self, significand: Array, exponent: Array) -> Array:
        """The bits of `significand * 2**exponent`, for int64 significands in [0, 2**62)."""
        leading = exponent + _WORK_BITS - 1
        for step in (32, 16, 8, 4, 2, 1):
            shift = np.where(significand >> (_WORK_BITS - step) == 0, step, 0)
            significand, leading = significand << shift, leading - shift
        binade = np.clip(leading, self.min_exponent, self.max_exponent)
        dropped = _WORK_BITS - self.precision + np.maximum(binade - leading, 0)
        vanishes = (significand == 0) | (dropped > _WORK_BITS)
        dropped = np.minimum(dropped, _WORK_BITS)
        kept = significand >> dropped
        rest, half = significand - (kept << dropped), 1 << (dropped - 1)
        kept = kept + ((rest > half) | ((rest == half) & (kept & 1 == 1)))
        # The implicit bit, and a carry out of the significand, add themselves to the exponent.
        bits = ((binade - self.min_exponent) << (self.precision - 1)) + kept
        bits = np.where(leading > self.max_exponent, self.infinity_bits, bits)
        return np.where(vanishes, 0, bits).astype(np.uint64)


FORMATS = {
    "float16": Format(np.dtype(np.float16), 11),
    "bfloat16": Format(np.dtype(ml_dtypes.bfloat16), 8),
    "float32": Format(np.dtype(np.float32), 24),
    "float64": Format(np.dtype(np.float64), 53),
}


def dtype_name(dtype: Any) -> str:
    """The name of a dtype given as a string, a scalar type or any framework's dtype object."""
    name = np.dtype(dtype).name if isinstance(dtype, type) else str(dtype)
    return name.rpartition(".")[2].lower()


def format_of(dtype: Any) -> Format:
    name = dtype_name(dtype)
    if name not in FORMATS:
        raise TypeError(f"dtype must be one of {', '.join(FORMATS)}, not {name}")
    return FORMATS[name]


def bits_of(x: Array) -> Array:
    """A view of `x` as unsigned integers of the same width."""
    return x.view(f"u{x.dtype.itemsize}")


def ordinals(x: Array) -> Array:
    """Each element's signed distance from zero in ulps. Both zeros give 0."""
    signed = x.view(f"i{x.dtype.itemsize}").astype(np.int64)
    magnitude = signed & ((1 << (8 * x.dtype.itemsize - 1)) - 1)
    return np.where(signed < 0, -magnitude, magnitude)


def decode(x: Array) -> Fields:
    fmt = format_of(x.dtype)
    magnitude = np.abs(ordinals(x))
    binade = np.maximum(magnitude >> (fmt.precision - 1), 1) - 1
    significand = magnitude - (binade << (fmt.precision - 1))
    return Fields(
        negative=x.view(f"i{x.dtype.itemsize}") < 0,
        significand=np.where(magnitude < fmt.infinity_bits, significand, 0),
        exponent=binade + fmt.min_exponent - fmt.precision + 1,
        infinite=magnitude == fmt.infinity_bits,
        nan=magnitude > fmt.infinity_bits,
    )
