"""What halfulp needs from a framework."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from .. import _native
from .._arguments import refusal
from .._kernels import Kernel

CPU = -1

# Address, dtype, shape, strides in elements, and CPU or the number of a CUDA device.
Description: TypeAlias = tuple[int, int, Sequence[int], Sequence[int], int]


class Adapter(ABC):
    """Runs kernels on one framework's arrays."""

    kind: str
    # The framework's dtypes, and their numbers in C++.
    dtypes: Mapping[Any, int]

    def dtype_names(self) -> str:
        return ", ".join(_native.DTYPES[code] for code in self.dtypes.values())

    def check(self, op: str, name: str, array: Any) -> None:
        """Raises unless a kernel could read this array."""
        if array.dtype not in self.dtypes:
            allowed = f"one of {self.dtype_names()}, in the machine's byte order"
            raise TypeError(refusal(op, f"the dtype of {name}", allowed, str(array.dtype)))
        if array.ndim > _native.MAX_RANK:
            raise ValueError(refusal(op, name, f"of rank at most {_native.MAX_RANK}", array.ndim))

    def check_pair(self, op: str, names: Sequence[str], arrays: Sequence[Any]) -> None:  # noqa: B027
        """Raises if two checked arrays do not go together in a way that a kernel cannot see."""

    @abstractmethod
    def strides(self, array: Any) -> Sequence[int]:
        """In elements."""

    @abstractmethod
    def scalar(self, value: float, like: Any) -> Any:
        """A 0-d float64 array on another array's device."""

    @staticmethod
    def run_unchecked(
        kernel: Kernel, arrays: Sequence[Any], parameters: Sequence[Any], /
    ) -> Sequence[Any] | None:
        """A shortcut for `check` and `run` in the commonest calls. None for any other call."""
        return None

    @abstractmethod
    def run(
        self, kernel: Kernel, arrays: Sequence[Any], parameters: Sequence[Any]
    ) -> Sequence[Any]:
        """The results for checked arrays, tied into the framework's autograd."""
