"""The entry points through which PyTorch and the C++ bridge reach the rules written in Python."""

from collections.abc import Sequence
from typing import Any

import torch

from ... import _derivatives
from ..._declaration import Call, Op, as_tuple
from .. import backend_for
from . import batching, shapes
from .internals import dispatches_by_itself, hide_from_dynamo, write_unseen


def _call(op: Op, arguments: Sequence[Any]) -> Call:
    """`arguments` are those of the op in `torch.ops.halfulp`, which end with `order`."""
    backend = backend_for(torch.Tensor)
    assert backend is not None
    # While the drop-in is still deciding on a call, that call has only its arrays.
    values = dict(zip(op.types, arguments[:-1], strict=False))
    return Call(backend, op, values | {"order": arguments[-1]})


def _returned(results: Sequence[Any]) -> Any:
    return results[0] if len(results) == 1 else tuple(results)


def fake_results(op: Op, *arguments: Any) -> Any:
    return _returned(shapes.empty_results(_call(op, arguments)))


def batched_results(op: Op, info: Any, axes: Sequence[Any], *arguments: Any) -> tuple[Any, int]:
    by_name = dict(zip(op.arrays, axes, strict=False))
    return _returned(batching.batched(_call(op, arguments), info.batch_size, by_name)), 0


@hide_from_dynamo
def answer(rule: str, op: Op, arrays: Any, parameters: Any, order: Any, more: Any) -> Any:
    """Runs one of the functions below for python/bindings/torch/python_rules.cc."""
    return globals()[rule](_call(op, [*arrays, *parameters, order]), *more)


def tangents(call: Call, results: Sequence[Any], directions: Sequence[Any], _: int) -> Any:
    given = {
        name: direction.to(call.values[name].dtype)
        for name, direction in zip(call.op.arrays, directions, strict=True)
        if direction is not None
    }
    values = dict(zip(call.op.results, results, strict=True)) | dict(call.values)
    return _derivatives.tangents(Call(call.backend, call.op, values), given)


def second_gradients(call: Call, given: Sequence[Any], _: Any, needed: int) -> Any:
    names = [name for i, name in enumerate(call.op.arrays) if needed >> i & 1]
    # A result that was not wanted is an empty stand-in.
    wanted = call.values.get("wanted", 1)
    directions = tuple(it if wanted >> i & 1 else None for i, it in enumerate(given))
    return _derivatives.second_gradients(call, directions, names)


def sparse_gradients(call: Call, *_: Any) -> Any:
    """Runs a gradient kernel whose dy is not strided, as after a sparse embedding."""
    dy, *saved = call.arrays().values()
    is_pointwise = call.op.is_elementwise and len(call.op.forward.arrays) == 1
    if not (is_pointwise and dy.is_sparse and dy.sparse_dim() > 0):
        return as_tuple(call.run(**{name: it.to_dense() for name, it in call.arrays().items()}))
    # The gradient stays sparse, so that a pole at which dy has no element gives no NaN.
    dy = dy.coalesce()
    indices, values = dy.indices(), dy.values()
    gathered = zip(call.op.arrays, [values, *[it[tuple(indices)] for it in saved]], strict=True)
    dx = call.run(**dict(gathered), shape=values.shape, strides=values.stride(), order=())
    return [
        torch.sparse_coo_tensor(indices, dx, dy.shape, is_coalesced=True, check_invariants=False)
    ]


def store_state(call: Call, arrays: Sequence[Any], values: Sequence[Any], _: int) -> Any:
    """Gives arrays that hold state their next values, in a call that is not plain."""
    for array, new in zip(arrays, values, strict=True):
        write_unseen(array, new)
    return []


def check_watchers(call: Call) -> str:
    """The drop-in's reason for passing on a call that a mode or a subclass watches, if any."""
    if torch.compiler.is_exporting():  # The program stays free of halfulp, so it runs anywhere.
        return "torch.export"
    if torch.jit.is_tracing():  # type: ignore[attr-defined, no-untyped-call]
        return "torch.jit.trace"
    # A subclass may have rules for PyTorch's own ops only.
    return "tensor subclass" if any(map(dispatches_by_itself, call.arrays().values())) else ""


def check_example_sizes(call: Call) -> str:
    """Asks the kernel whether it takes a call, before any mode has seen that call."""
    try:
        shapes.plan_call(call)
    except ValueError:  # Planning runs only the kernel's checks of its arguments.
        return "arguments"
    return ""
