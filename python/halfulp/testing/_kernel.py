"""Runs the kernel under test on one case."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ._case import Case, arrays_of, gradient_args
from ._expectation import same_bits
from ._frameworks.base import Framework
from ._ops.base import Op
from ._oracle.formats import Array, dtype_name


class ContractError(Exception):
    """A fault other than a wrong value: `cause` in a few words, and the details as the message."""

    def __init__(self, cause: str, detail: str) -> None:
        super().__init__(detail)
        self.cause = cause


@dataclass(frozen=True)
class Kernel:
    op: Op
    framework: Framework
    fn: Callable[..., Any]
    grad: Callable[..., Any] | None = None  # autograd if None

    def run(self, case: Case) -> list[Array]:
        """The outputs. Raises `NotImplementedError` if the kernel does, else `ContractError`."""
        stored = [_storage(array, case.layout) for array in arrays_of(case)]
        try:
            with self.framework.session():
                buffers = [self.framework.place(array) for array in stored]
                result = self._call(case, [self._view(buffer, case.layout) for buffer in buffers])
                parts = result if isinstance(result, tuple | list) else [result]
                outputs = [self._fetch(part) for part in parts]
                after = [self.framework.fetch(buffer) for buffer in buffers]
        except (NotImplementedError, ContractError):
            raise
        except Exception as error:
            name = type(error).__name__
            raise ContractError(f"raises {name}", f"{name}: {str(error).strip()}") from error
        if not all(map(same_bits, stored, after)):
            raise ContractError("writes to its input", "an input has changed after the call")
        return outputs

    def _call(self, case: Case, arrays: list[Any]) -> Any:
        args = dict(case.args)
        if "dtype" in args:
            args["dtype"] = self.framework.dtype(dtype_name(args["dtype"]))

        def forward(*inputs: Any) -> Any:
            return self.op.call(self.fn, inputs, args)

        def values(*inputs: Any) -> Any:
            return forward(*inputs)[0] if args.get("return_mask") else forward(*inputs)

        if case.grad_out is None:
            return self.framework.forward(forward, arrays)
        if (grad := self.grad) is None:
            return self.framework.backward(values, arrays[0], arrays[1:])
        return self.framework.forward(lambda *given: grad(*given, **gradient_args(args)), arrays)

    def _view(self, buffer: Any, layout: str) -> Any:
        """The inverse of `_storage`, without a copy."""
        rank = len(buffer.shape)
        if layout == "strided" and rank:
            return buffer[..., 1::2]
        if layout == "channels_last":
            return self.framework.permute(buffer, np.argsort(_memory_order(rank)).tolist())
        return buffer

    def _fetch(self, output: Any) -> Array:
        if isinstance(output, bool | np.bool_):
            return np.array(output)
        if not isinstance(output, self.framework.array_type):
            raise ContractError("wrong type", f"the result is a {type(output).__name__}")
        return self.framework.fetch(output)


def _memory_order(rank: int) -> list[int]:
    """The axes of a channels-last array from the outermost in; a matrix is transposed."""
    return [0, *range(2, rank), 1] if rank > 2 else list(reversed(range(rank)))


def _storage(x: Array, layout: str) -> Array:
    """The contiguous buffer that holds `x` in `layout`."""
    if layout == "strided" and x.ndim:
        # A kernel that reads the gaps gets NaN, or true for a mask.
        buffer = np.full((*x.shape[:-1], 2 * x.shape[-1]), np.nan).astype(x.dtype)
        buffer[..., 1::2] = x
        return buffer
    return x.transpose(_memory_order(x.ndim)) if layout == "channels_last" else x
