"""NumPy arrays, with bfloat16 from `ml_dtypes` or, as Paddle holds it, as uint16."""

from typing import Any

import numpy as np

from .._oracle.formats import FORMATS, Array
from .base import Framework, from_uint16, to_uint16


class NumPy(Framework):
    array_type = np.ndarray | np.generic
    has_autograd = False

    def __init__(self, device: str) -> None:
        if device != "cpu":
            raise ValueError("NumPy arrays are always on the cpu")

    def place(self, x: Array) -> Any:
        return x.copy()

    def fetch(self, array: Any) -> Array:
        return np.array(array)

    def dtype(self, name: str) -> Any:
        return FORMATS[name].dtype


class NumPyWithUint16(NumPy):
    def place(self, x: Array) -> Any:
        return to_uint16(x.copy())

    def fetch(self, array: Any) -> Array:
        return from_uint16(np.array(array))

    def dtype(self, name: str) -> Any:
        return np.dtype("uint16" if name == "bfloat16" else name)
