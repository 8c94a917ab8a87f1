"""Test data: ordinary values, and one kind of hurtful values for each kind of fault."""

import math
from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from ._oracle import cast
from ._oracle.formats import Array, Format


def _signs(rng: Generator, size: int, negative_share: float = 0.5) -> Array:
    return np.where(rng.random(size) < negative_share, -1.0, 1.0)


def _wide(rng: Generator, size: int, fmt: Format) -> Array:
    exponents = rng.uniform(fmt.min_exponent - fmt.precision + 1, fmt.max_exponent, size)
    result: Array = _signs(rng, size) * 2.0**exponents
    return result


def _ties(rng: Generator, size: int, fmt: Format) -> Array:
    """Few distinct values: maxima are shared, and sums fall on and just beside midpoints."""
    one = 2.0**fmt.precision
    return rng.choice([one, one + 2, 1, 1, -1, 2.0**-16, 0.0, -0.0], size)


def _cancelling(rng: Generator, size: int, fmt: Format) -> Array:
    large = _signs(rng, size) * 2.0 ** (fmt.max_exponent * 15 // 16)
    return np.where(rng.random(size) < 0.5, large, rng.normal(size=size) / 64)


def _huge(rng: Generator, size: int, fmt: Format) -> Array:
    result: Array = _signs(rng, size, 0.3) * rng.uniform(0.7, 1.9, size) * 2.0**fmt.max_exponent
    return result


def _tiny(rng: Generator, size: int, fmt: Format) -> Array:
    result: Array = _signs(rng, size, 0.2) * rng.uniform(0, 1.2, size) * 2.0**fmt.min_exponent
    return result


def _special(rng: Generator, size: int, fmt: Format) -> Array:
    """Sparse enough that most sums hold one such term or none."""
    values = rng.normal(size=size)
    places = rng.permutation(size)[: 3 + size // 60]
    values[places] = np.resize([np.nan, np.inf, -np.inf], places.size)
    return values


def _negative(rng: Generator, size: int, fmt: Format) -> Array:
    return -rng.uniform(1, 2, size)


def _masked(rng: Generator, size: int, fmt: Format) -> Array:
    return np.where(rng.random(size) < 0.9, -np.inf, rng.normal(size=size))


_KINDS: dict[str, Callable[[Generator, int, Format], Array]] = {
    "ordinary": lambda rng, size, fmt: rng.normal(size=size),
    # The same values, for sums so long that they would swamp the share of ordinary misroundings.
    "long": lambda rng, size, fmt: rng.normal(size=size),
    "ones": lambda rng, size, fmt: np.ones(size),
    "wide": _wide,
    "ties": _ties,
    "cancelling": _cancelling,
    "huge": _huge,
    "tiny": _tiny,
    "special": _special,
    "negative": _negative,
    "masked": _masked,
}

FOR_SUMS = ("ordinary", "ones", "wide", "ties", "cancelling", "huge", "tiny", "special")
FOR_MAXIMA = ("ordinary", "wide", "ties", "huge", "tiny", "special", "negative", "masked")
FOR_LONG_SUMS = ("long", "ones")
FOR_VARIATIONS = ("ordinary", "cancelling", "special")
FOR_ELEMENTS = ("ordinary", "wide", "huge", "tiny", "special")


def draw_float64(kind: str, shape: tuple[int, ...], fmt: Format, rng: Generator) -> Array:
    """Values of `kind` for the range of `fmt`, not yet rounded to it."""
    return _KINDS[kind](rng, math.prod(shape), fmt).reshape(shape)


def draw(kind: str, shape: tuple[int, ...], fmt: Format, rng: Generator) -> Array:
    return cast(draw_float64(kind, shape, fmt, rng), fmt.dtype)
