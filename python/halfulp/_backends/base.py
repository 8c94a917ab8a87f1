"""What halfulp needs from a framework."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from .. import _native
from .._arguments import refusal
from .._declaration import Op

CPU = -1

# An array as `_native.run` takes it. python/bindings/described_call.h lists the fields.
Description: TypeAlias = tuple[Any, ...]


class Backend(ABC):
    """Runs ops on one framework's arrays."""

    kind: str
    # Maps the framework's dtypes to their numbers in C++.
    dtypes: Mapping[Any, int]

    def check(self, op: str, name: str, array: Any) -> None:
        """Raises unless a kernel could read this array."""
        if array.dtype not in self.dtypes:
            names = ", ".join(_native.DTYPES[code] for code in self.dtypes.values())
            allowed = f"one of {names}, in the machine's byte order"
            raise TypeError(refusal(op, f"the dtype of {name}", allowed, str(array.dtype)))
        if array.ndim > _native.MAX_RANK:
            raise ValueError(refusal(op, name, f"of rank at most {_native.MAX_RANK}", array.ndim))

    def check_pair(self, op: str, names: Sequence[str], arrays: Sequence[Any]) -> None:  # noqa: B027
        """Raises if two checked arrays do not go together in a way that a kernel cannot see."""

    @abstractmethod
    def strides(self, array: Any) -> Sequence[int]:
        """An array's strides, in elements."""

    @abstractmethod
    def scalar(self, value: float, like: Any) -> Any:
        """A 0-d float64 array on another array's device."""

    @abstractmethod
    def key(self, value: int, like: Any) -> Any:
        """An int64 array of shape [1] on another array's device."""

    @abstractmethod
    def random_key(self, like: Any) -> Any:
        """Such an array, drawn from the framework's global generator."""

    def is_writable(self, array: Any) -> bool:
        """Whether `assign` can give each element a value of its own."""
        return all(
            n < 2 or step != 0 for n, step in zip(array.shape, self.strides(array), strict=True)
        )

    @abstractmethod
    def assign(self, array: Any, values: Any) -> None:
        """Writes over an array, unseen by autograd."""

    def truth(self, answer: Any) -> Any:
        """A 0-d bool array as Python's bool."""
        return bool(answer.item())

    @staticmethod
    def run_if_plain(op: Op, arrays: Sequence[Any], parameters: Sequence[Any], /) -> Any:
        """A shortcut for `check` and `run` in the commonest calls. Returns None for the others."""
        return None

    @abstractmethod
    def run(
        self, op: Op, arrays: Sequence[Any], parameters: Sequence[Any], order: Sequence[int] = ()
    ) -> Any:
        """Runs an op on checked arrays, and ties its results into the framework's autograd.

        Returns one result bare, and several as a tuple. `order` is PyTorch's wish for the results'
        axes in memory, outermost first.
        """

    # The ops' rules use the rest. A framework without autograd never runs those rules.

    minimum: Callable[[Any, Any], Any] = staticmethod(min)
    zeros: Callable[..., Any]  # It takes a shape, and an array of the same dtype as `like`.
    zeros_like: Callable[[Any], Any]
    as_int64: Callable[[Any], Any]
    arange: Callable[..., Any]  # It takes a length, and an int64 array as `like`.
    take: Callable[[Any, Any, int], Any]  # It is NumPy's `take_along_axis`.


def run_described(
    op: Op,
    allocate: Callable[..., Any],
    describe: Callable[[Any], Description],
    arrays: Sequence[Any],
    parameters: Sequence[Any],
) -> Any:
    """Runs a kernel on arrays that Python describes to it, without any autograd."""
    # PyTorch gives each Python thread its OpenMP thread count only when that thread first asks.
    if ask_thread_count := getattr(sys.modules.get("torch"), "get_num_threads", None):
        ask_thread_count()
    described = [None if array is None else describe(array) for array in arrays]
    results = _native.run(op.kernel, allocate, described, parameters)
    return results[0] if len(results) == 1 else tuple(results)
