"""NumPy arrays, with bfloat16 from ml_dtypes."""

import functools
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _native
from .._declaration import Op
from .base import CPU, Backend, Description, run_described

_BFLOAT16 = _native.DTYPES.index("bfloat16")


@functools.cache
def _dtype(code: int) -> np.dtype[Any]:
    kind = _native.DTYPES[code]
    if code == _BFLOAT16:
        import ml_dtypes  # Its release 0.7 takes seconds to import, so this waits.

        kind = ml_dtypes.bfloat16
    dtype: np.dtype[Any] = np.dtype(kind)
    return dtype


def _is_bfloat16(dtype: object) -> bool:
    return "ml_dtypes" in sys.modules and _dtype(_BFLOAT16) == dtype


class _Codes(dict[Any, int]):
    """Maps dtypes to their numbers. bfloat16 is stored by name, so as not to import ml_dtypes."""

    def __contains__(self, dtype: object) -> bool:
        return super().__contains__(dtype) or _is_bfloat16(dtype)

    def __missing__(self, dtype: object) -> int:
        if not _is_bfloat16(dtype):
            raise KeyError(dtype)
        return _BFLOAT16


def _address(array: NDArray[Any]) -> int:
    return int(array.__array_interface__["data"][0])


def _aligned(array: Any) -> NDArray[Any]:
    """Misaligned elements are the one case that takes a copy."""
    return np.asarray(array if array.flags.aligned else array.copy(order="K"))


def _allocate(shape: Sequence[int], strides: Sequence[int], code: int) -> tuple[Any, int]:
    dtype = _dtype(code)
    array: NDArray[Any] = np.ndarray(shape, dtype, strides=[s * dtype.itemsize for s in strides])
    return array, _address(array)


class _NumPyBackend(Backend):
    kind = "NumPy array"
    dtypes = _Codes(
        (name if code == _BFLOAT16 else _dtype(code), code)
        for code, name in enumerate(_native.DTYPES)
    )

    def strides(self, array: Any) -> Sequence[int]:
        return [stride // array.itemsize for stride in array.strides]

    def scalar(self, value: float, like: Any) -> Any:
        return np.array(value)

    def key(self, value: int, like: Any) -> Any:
        return np.array([value], np.int64)

    def random_key(self, like: Any) -> Any:
        return np.random.randint(2**63 - 1, size=1, dtype=np.int64)

    def is_writable(self, array: Any) -> bool:
        return array.flags.writeable and super().is_writable(array)

    def assign(self, array: Any, values: Any) -> None:
        array[...] = values

    def run(
        self, op: Op, arrays: Sequence[Any], parameters: Sequence[Any], order: Sequence[int] = ()
    ) -> Any:
        aligned = [None if array is None else _aligned(array) for array in arrays]
        return run_described(op, _allocate, self._describe, aligned, parameters)

    def _describe(self, array: NDArray[Any]) -> Description:
        return _address(array), self.dtypes[array.dtype], array.shape, self.strides(array), CPU


NUMPY = _NumPyBackend()
