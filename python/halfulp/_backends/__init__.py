"""Finds the backend for an array. A framework's backend is imported when its first array comes."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .._declaration import Op
from .base import Backend
from .numpy import NUMPY


def _find_backend(kind: type) -> Backend | None:
    if _derives(kind, "torch", "Tensor"):
        from .torch import TORCH

        return TORCH
    if _derives(kind, "paddle", "Tensor") or _derives(kind, "paddle.pir", "Value"):
        from .paddle import PADDLE

        return PADDLE
    if issubclass(kind, (np.ndarray, np.generic)) and not _derives(kind, "numpy.ma", "MaskedArray"):
        return NUMPY
    return None


def _derives(kind: type, module: str, name: str) -> bool:
    """Nothing derives from a class that has not been imported."""
    return issubclass(kind, getattr(sys.modules.get(module), name, ()))


_found: dict[type, Backend | None] = {}


def backend_for(kind: type) -> Backend | None:
    return _found[kind] if kind in _found else _found.setdefault(kind, _find_backend(kind))


# torch.compile refuses code that changes a cache, so it traces the search itself in this one's
# place. The attribute is private to PyTorch, but has to be set before PyTorch is imported.
backend_for._torchdynamo_inline = _find_backend  # type: ignore[attr-defined]


def backend_of(op: str, name: str, array: Any) -> Backend:
    """Checks an array, and returns its backend."""
    backend = backend_for(type(array))
    if backend is None:
        raise TypeError(
            f"{op}: {name} must be a plain NumPy array, a PyTorch tensor or a Paddle tensor, "
            f"got {type(array).__name__}"
        )
    backend.check(op, name, array)
    return backend


def dtypes_of(op: str, name: str, array: Any) -> Mapping[Any, int]:
    """The numbers of the dtypes of an array's framework. The array's own is among them."""
    backend = backend_for(type(array))
    if backend is None or array.dtype not in backend.dtypes:
        backend = backend_of(op, name, array)
    return backend.dtypes


def common_backend(op: str, names: Sequence[str], arrays: Sequence[Any]) -> Backend:
    """Checks some arrays, which must all be of one framework, and returns their backend."""
    backend = backend_of(op, names[0], arrays[0])
    for name, array in zip(names[1:], arrays[1:], strict=True):
        other = backend_of(op, name, array)
        if other is not backend:
            raise TypeError(
                f"{op}: {name} must be a {backend.kind} like {names[0]}, got a {other.kind}"
            )
        backend.check_pair(op, (names[0], name), (arrays[0], array))
    return backend


def present(op: Op, arrays: Sequence[Any]) -> tuple[list[str], list[Any]]:
    """The names and the values of an op's arrays, without the optional ones that are None."""
    kept = [
        i for i, name in enumerate(op.arrays) if arrays[i] is not None or op.types[name] == "Tensor"
    ]
    return [op.arrays[i] for i in kept], [arrays[i] for i in kept]


def run(name: str, op: Op, arrays: Sequence[Any], parameters: Sequence[Any]) -> Any:
    """Runs an op for the public function `name`, and returns its result or a tuple of them."""
    backend = backend_for(type(arrays[0]))
    try:
        results = None if backend is None else backend.run_if_plain(op, arrays, parameters)
        if results is None:
            backend = common_backend(name, *present(op, arrays))
            results = backend.run(op, arrays, parameters)
    except MemoryError as error:
        raise MemoryError(f"{name}: out of memory: {error}") from None
    if op.updates and backend:
        return _store_updates(name, op, backend, arrays, results)
    return backend.truth(results) if op.is_predicate and backend else results


def _store_updates(
    name: str, op: Op, backend: Backend, arrays: Sequence[Any], results: Sequence[Any]
) -> Any:
    """Gives the arrays that hold state their next values, and returns the other results."""
    others, given = (
        dict(zip(op.results, results, strict=True)),
        dict(zip(op.arrays, arrays, strict=True)),
    )
    state = {array: given[array] for array in op.updates if given[array] is not None}
    for array, it in state.items():
        if not backend.is_writable(it):
            raise ValueError(f"{name}: {array} must be writable, since it is updated in place")
    for array, result in op.updates.items():
        values = others.pop(result)
        if array in state:
            backend.assign(state[array], values)
    rest = tuple(others.values())
    return rest[0] if len(rest) == 1 else rest
