"""Finds the adapter for an array. A framework's is imported only when its first array comes."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .._kernels import Kernel
from .base import Adapter
from .numpy import NUMPY


def _find_adapter(kind: type) -> Adapter | None:
    if _derives(kind, "torch", "Tensor"):
        from .torch import TORCH

        return TORCH
    if _derives(kind, "paddle", "Tensor"):
        from .paddle import PADDLE

        return PADDLE
    if issubclass(kind, (np.ndarray, np.generic)) and not _derives(kind, "numpy.ma", "MaskedArray"):
        return NUMPY
    return None


def _derives(kind: type, module: str, name: str) -> bool:
    """Nothing derives from a class that has not been imported."""
    return issubclass(kind, getattr(sys.modules.get(module), name, ()))


_found: dict[type, Adapter | None] = {}


def _adapter_for(kind: type) -> Adapter | None:
    try:
        return _found[kind]
    except KeyError:
        return _found.setdefault(kind, _find_adapter(kind))


# torch.compile must not see the cache: it refuses a change to one, and warns of functools.cache.
_adapter_for._torchdynamo_inline = _find_adapter  # type: ignore[attr-defined]


def adapter_of(op: str, name: str, array: Any) -> Adapter:
    """The adapter for a kind of array, which it has checked."""
    adapter = _adapter_for(type(array))
    if adapter is None:
        raise TypeError(
            f"{op}: {name} must be a plain NumPy array, a PyTorch tensor or a Paddle tensor, "
            f"got {type(array).__name__}"
        )
    adapter.check(op, name, array)
    return adapter


def dtypes_of(op: str, name: str, array: Any) -> Mapping[Any, int]:
    """The numbers of the dtypes of an array's framework, among them the array's own."""
    adapter = _adapter_for(type(array))
    if adapter is None or array.dtype not in adapter.dtypes:
        adapter = adapter_of(op, name, array)
    return adapter.dtypes


def dtype_of(op: str, name: str, array: Any) -> int:
    """The number of an array's dtype."""
    return dtypes_of(op, name, array)[array.dtype]


def common_adapter(op: str, names: Sequence[str], arrays: Sequence[Any]) -> Adapter:
    """The adapter for one array or two, which must be of one framework."""
    adapter = adapter_of(op, names[0], arrays[0])
    if len(arrays) > 1:  # No kernel takes more than two.
        other = adapter_of(op, names[1], arrays[1])
        if other is not adapter:
            raise TypeError(
                f"{op}: {names[1]} must be a {adapter.kind} like {names[0]}, got a {other.kind}"
            )
        adapter.check_pair(op, names, arrays)
    return adapter


def run(op: str, kernel: Kernel, arrays: Sequence[Any], parameters: Sequence[Any] = ()) -> Any:
    """Runs a kernel for the public function `op`, and returns its result or a tuple of them."""
    adapter = _adapter_for(type(arrays[0]))
    try:
        results = None if adapter is None else adapter.run_unchecked(kernel, arrays, parameters)
        if results is None:
            results = common_adapter(op, kernel.arrays, arrays).run(kernel, arrays, parameters)
    except MemoryError as error:
        raise MemoryError(f"{op}: out of memory: {error}") from None
    return results[0] if kernel.visible == 1 else tuple(results[: kernel.visible])


def run_backward(
    op: str, kernel: Kernel, grad_out: Any, x: Any, saved: Sequence[Any], parameters: Sequence[Any]
) -> Any:
    """Runs a backward kernel, which takes from `x` its dtype, shape and order of axes."""
    adapter = common_adapter(op, ("x", "grad_out"), (x, grad_out))
    if grad_out.dtype != x.dtype:
        raise TypeError(f"{op}: grad_out must have x's dtype, {x.dtype}, got {grad_out.dtype}")
    return run(op, kernel, (grad_out, *saved), (x.shape, adapter.strides(x), *parameters))
