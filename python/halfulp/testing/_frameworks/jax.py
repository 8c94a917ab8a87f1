"""JAX arrays."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import jax
import numpy as np

from .._oracle.formats import FORMATS, Array
from .base import Framework


class Jax(Framework):
    array_type = jax.Array
    has_strides = False
    compiles_each_shape = True

    def __init__(self, device: str) -> None:
        platform, _, index = device.partition(":")
        self.device = jax.devices(platform)[int(index or 0)]

    def place(self, x: Array) -> Any:
        return jax.device_put(x.copy(), self.device)

    def fetch(self, array: Any) -> Array:
        return np.array(array)

    def dtype(self, name: str) -> Any:
        return FORMATS[name].dtype

    def device_name(self) -> str | None:
        return None if self.device.platform == "cpu" else str(self.device.device_kind)

    def session(self) -> AbstractContextManager[Any]:
        # Without this, JAX narrows cast's float64 and the max pools' int64 behind our back.
        wide_types: AbstractContextManager[Any] = jax.enable_x64(True)
        return wide_types

    def backward(self, function: Callable[..., Any], grad_out: Any, arrays: Sequence[Any]) -> Any:
        _, pull_back = jax.vjp(lambda x: function(x, *arrays[1:]), arrays[0])
        return pull_back(grad_out)[0]
