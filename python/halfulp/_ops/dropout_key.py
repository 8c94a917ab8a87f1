"""The key of a dropout mask, which dropout and attention share."""

from typing import Any

import numpy as np

from .._arguments import Array, integer
from .._backends import backend_for, backend_of


def dropout_key(op: str, key: Any, like: Array, name: str = "x") -> Array:
    """The key as an int64 array with one element, of the same kind as the argument `name`.

    `key` is such an array, an integer, or None for one draw from the framework's generator.
    """
    backend = backend_of(op, name, like)
    if key is None:
        return backend.random_key(like)
    if backend_for(type(key)) is backend and not isinstance(key, np.generic):
        return key
    return backend.key(integer(op, "key", key), like)
