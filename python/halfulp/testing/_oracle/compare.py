"""`isclose` and `allclose`."""

import math

import numpy as np

from .convert import widen
from .formats import Array


def isclose(
    x: Array, y: Array | float, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Array:
    for name, tolerance in (("rtol", rtol), ("atol", atol)):
        if not 0 <= tolerance < math.inf:
            raise ValueError(f"isclose: {name} must be finite and not negative, not {tolerance}")
    a, b = widen(x), widen(y if isinstance(y, np.ndarray) else np.array(float(y)))
    with np.errstate(over="ignore", invalid="ignore", under="ignore"):
        near = np.abs(a - b) <= float(atol) + float(rtol) * np.abs(b)
    both_nan = np.isnan(a) & np.isnan(b) & bool(equal_nan)
    close: Array = np.where(np.isfinite(a) & np.isfinite(b), near, (a == b) | both_nan)
    return close


def allclose(
    x: Array, y: Array | float, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> bool:
    return bool(isclose(x, y, rtol, atol, equal_nan).all())
