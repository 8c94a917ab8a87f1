"""NumPy arrays, with bfloat16 from ml_dtypes."""

from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from .. import _native
from .._kernels import Kernel
from .base import CPU, Adapter, Description

_DTYPES = [np.dtype(ml_dtypes.bfloat16 if name == "bfloat16" else name) for name in _native.DTYPES]


def _address(array: NDArray[Any]) -> int:
    return int(array.__array_interface__["data"][0])


def _allocate(shape: Sequence[int], strides: Sequence[int], code: int) -> tuple[Any, int]:
    dtype = _DTYPES[code]
    array: NDArray[Any] = np.ndarray(shape, dtype, strides=[s * dtype.itemsize for s in strides])
    return array, _address(array)


class _NumPyAdapter(Adapter):
    kind = "NumPy array"
    dtypes = {dtype: code for code, dtype in enumerate(_DTYPES)}  # noqa: RUF012

    def strides(self, array: Any) -> Sequence[int]:
        return [stride // array.itemsize for stride in array.strides]

    def scalar(self, value: float, like: Any) -> Any:
        return np.array(value)

    def run(self, kernel: Kernel, arrays: Sequence[Any], parameters: Sequence[Any]) -> list[Any]:
        # Misaligned elements are the one case that takes a copy.
        arrays = [np.asarray(a) if a.flags.aligned else a.copy(order="K") for a in arrays]
        return kernel.native(_allocate, *map(self._describe, arrays), *parameters)

    def _describe(self, array: NDArray[Any]) -> Description:
        return _address(array), self.dtypes[array.dtype], array.shape, self.strides(array), CPU


NUMPY = _NumPyAdapter()
