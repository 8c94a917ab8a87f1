"""The interface of a framework."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from .._oracle.formats import FORMATS, Array

BFLOAT16 = FORMATS["bfloat16"].dtype


class NoGradientError(Exception):
    def __init__(self) -> None:
        super().__init__("no gradient reaches x: give grad= a function, or False to skip it")


class Framework(ABC):
    array_type: Any
    has_autograd = True
    has_strides = True
    compiles_each_shape = False

    @abstractmethod
    def place(self, x: Array) -> Any:
        """A contiguous copy of `x` on the device."""

    @abstractmethod
    def fetch(self, array: Any) -> Array:
        """One of the framework's arrays in NumPy."""

    @abstractmethod
    def dtype(self, name: str) -> Any:
        """The framework's own object for a dtype."""

    def device_name(self) -> str | None:
        """The model of the device, unless it is the CPU."""
        return None

    def permute(self, array: Any, order: Sequence[int]) -> Any:
        return array.transpose(order)

    def session(self) -> AbstractContextManager[Any]:
        """Surrounds each use of the framework."""
        return nullcontext()

    def forward(self, function: Callable[..., Any], arrays: Sequence[Any]) -> Any:
        return function(*arrays)

    def backward(self, function: Callable[..., Any], grad_out: Any, arrays: Sequence[Any]) -> Any:
        """The gradient of `function` with respect to the first array."""
        raise NoGradientError


def to_uint16(x: Array) -> Array:
    """Paddle's NumPy form of an array."""
    return x.view(np.uint16) if x.dtype == BFLOAT16 else x


def from_uint16(x: Array) -> Array:
    return x.view(BFLOAT16) if x.dtype == np.uint16 else x
