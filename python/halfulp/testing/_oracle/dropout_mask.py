"""Dropout's mask, from the definition of the generator Philox4x32-10."""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from .formats import Array

_WORD = 2**32


def philox(counter: Sequence[Any], key: Sequence[int]) -> list[Array]:
    """The four random words for a counter of four words and a key of two."""
    a, b, c, d = np.broadcast_arrays(*[np.asarray(word, np.uint64) for word in counter])
    low_key, high_key = key
    for _ in range(10):
        high_a, low_a = np.divmod(a * 0xD2511F53, _WORD)
        high_c, low_c = np.divmod(c * 0xCD9E8D57, _WORD)
        a, b, c, d = high_c ^ b ^ low_key, low_c, high_a ^ d ^ high_key, low_a
        low_key, high_key = (low_key + 0x9E3779B9) % _WORD, (high_key + 0xBB67AE85) % _WORD
    return [a, b, c, d]


def kept(key: Any, p: float, shape: Sequence[int]) -> Array:
    """Whether dropout keeps each element. `key` is an integer, or an array of one."""
    if not 0 <= p <= 1:
        raise ValueError(f"the probability of dropping must be from 0 to 1, got {p}")
    high_key, low_key = divmod(int(np.asarray(key).item()) % _WORD**2, _WORD)
    size = math.prod(shape)
    high, low = np.divmod(np.arange(-(-size // 4), dtype=np.uint64), _WORD)
    words = np.stack(philox([low, high, 0, 0], [low_key, high_key]), axis=-1).ravel()
    return (words[:size] >= math.ceil(Fraction(float(p)) * _WORD)).reshape(shape)
