"""Finds the adapter for an array. A framework's is imported only when its first array comes."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._kernels import Kernel
from .base import Adapter
from .numpy import NUMPY


def adapter_of(op: str, name: str, array: Any) -> Adapter:
    """The adapter for a kind of array, which it has checked."""
    adapter = _by_type.get(type(array)) or _first_of_its_type(op, name, array)
    adapter.check(op, name, array)
    return adapter


def dtype_of(op: str, name: str, array: Any) -> int:
    """The number of an array's dtype."""
    return adapter_of(op, name, array).dtypes[array.dtype]


def common_adapter(op: str, names: Sequence[str], arrays: Sequence[Any]) -> Adapter:
    """The adapter for one array or two, which must be of one framework."""
    adapter = adapter_of(op, names[0], arrays[0])
    if len(arrays) > 1:  # No kernel takes more than two.
        other = adapter_of(op, names[1], arrays[1])
        if other is not adapter:
            raise TypeError(
                f"{op}: {names[1]} must be a {adapter.kind} like {names[0]}, got a {other.kind}"
            )
    return adapter


def run(op: str, kernel: Kernel, arrays: Sequence[Any], parameters: Sequence[Any] = ()) -> Any:
    """Runs a kernel for the public function `op`, and returns its result or a tuple of them."""
    adapter = common_adapter(op, kernel.arrays, arrays)
    try:
        results = adapter.run(kernel, arrays, parameters)
    except MemoryError as error:
        raise MemoryError(f"{op}: out of memory: {error}") from None
    count = len(kernel.returns)
    return results[0] if count == 1 else tuple(results[:count])


def run_backward(
    op: str, kernel: Kernel, grad_out: Any, x: Any, saved: Sequence[Any], parameters: Sequence[Any]
) -> Any:
    """Runs a backward kernel, which takes from `x` its dtype, shape and order of axes."""
    adapter = common_adapter(op, ("x", "grad_out"), (x, grad_out))
    if grad_out.dtype != x.dtype:
        raise TypeError(f"{op}: grad_out must have x's dtype, {x.dtype}, got {grad_out.dtype}")
    return run(op, kernel, (grad_out, *saved), (x.shape, adapter.strides(x), *parameters))


_by_type: dict[type, Adapter] = {np.ndarray: NUMPY}


def _first_of_its_type(op: str, name: str, array: Any) -> Adapter:
    adapter: Adapter
    if _is_instance(array, "torch", "Tensor"):
        from .torch import TORCH

        adapter = TORCH
    elif _is_instance(array, "paddle", "Tensor"):
        from .paddle import PADDLE

        adapter = PADDLE
    elif isinstance(array, (np.ndarray, np.generic)) and not _is_instance(
        array, "numpy.ma", "MaskedArray"
    ):
        adapter = NUMPY
    else:
        raise TypeError(
            f"{op}: {name} must be a plain NumPy array, a PyTorch tensor or a Paddle tensor, "
            f"got {type(array).__name__}"
        )
    _by_type[type(array)] = adapter
    return adapter


def _is_instance(value: Any, module: str, name: str) -> bool:
    """Nothing is an instance of a class that has not been imported."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))
