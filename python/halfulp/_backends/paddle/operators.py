"""Registers each op as a custom operator of Paddle's, and calls it.

The operator `halfulp_<op>` takes the op's arrays. It gives the op's results, and then a stand-in
for each differentiable array, which has no elements and carries only that array's shape. The
backward operator takes the stand-ins, the results' gradients, and the saved arrays and results.
A graph cannot differentiate an operator with an optional input, so an absent array is passed as a
placeholder, and an attribute says which arrays were given.
"""

import functools
import struct
import threading
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import paddle
from paddle.utils.cpp_extension.extension_utils import load_op_meta_info_and_register_op

from ... import _bridges, _native
from ..._declaration import OPS, Op, as_tuple
from ..base import Backend
from ..releases import paddle_bridge
from ..wiring import fields_of, mask_of, roles_of
from .arrays import FLAGS, describe, order_of
from .shapes import graph_results

# These are in the order of Attribute in python/bindings/paddle/operator.h.
_ATTRIBUTES = [
    "op: std::string",
    "parameters: std::vector<int64_t>",
    "order: std::vector<int64_t>",
    "given_arrays: int64_t",
    "wanted_arrays: int64_t",
    "graph_results: std::vector<int64_t>",
]
# An encoded parameter is one of these tags and a number. For a list, that is its length.
_NONE, _INTEGER, _UNSIGNED, _REAL, _LIST = range(5)

_addresses: dict[str, int] = {}
_registering = threading.Lock()
_registered = threading.Event()


def encode(parameters: Iterable[Any]) -> list[int]:
    """Parameters as 64-bit integers, since a graph would hold a real attribute in float32."""
    numbers: list[int] = []
    for value in parameters:
        if value is None:
            numbers += _NONE, 0
        elif isinstance(value, float):
            numbers += _REAL, *struct.unpack("q", struct.pack("d", value))
        elif isinstance(value, int):
            numbers += (_INTEGER, int(value)) if value < 2**63 else (_UNSIGNED, value - 2**64)
        else:
            numbers += _LIST, len(value), *value
    return numbers


def decode(numbers: Iterable[int]) -> list[Any]:
    parameters, rest = [], iter(numbers)
    for tag, value in zip(rest, rest, strict=True):
        (real,) = struct.unpack("d", struct.pack("q", value))
        items = [next(rest) for _ in range(value if tag == _LIST else 0)]
        parameters.append([None, value, value + 2**64, real, items][tag])
    return parameters


def _signatures(op: Op) -> list[dict[str, list[str]]]:
    """The forward operator, and the backward and double backward ones if the op needs them."""
    roles = roles_of(op)

    stand_ins = [f"{name}_stand_in" for name in roles.arrays]
    signatures = [([*op.arrays], [*op.results, *stand_ins])]
    dys = [f"{name}@GRAD" for name in roles.results]
    inputs = [*stand_ins, *dys, *roles.saved]
    dxs = [f"{name}@GRAD" for name in roles.arrays]
    if roles.arrays:
        signatures.append((inputs, dxs))
    if op.backward:
        # Every input needs an output here, or Paddle would wait for ever for the nodes behind it.
        outputs = [f"{name}@GRAD" + "@NEW" * (name not in dys) for name in inputs]
        signatures.append(([*inputs, *(f"{name}@GRAD" for name in dxs)], outputs))
    return [{"inputs": i, "outputs": o, "attributes": _ATTRIBUTES} for i, o in signatures]


@functools.cache
def _bridge() -> Any:
    return _bridges.load(paddle_bridge())


def _declare(op: Op) -> int:
    if op.name not in _addresses:
        _addresses[op.name] = _bridge().declare(fields_of(op, _declare), _signatures(op))
    return _addresses[op.name]


def register_operators(ops: Collection[Op] = OPS.values()) -> None:
    """Gives Paddle those of the ops that it does not have yet."""
    with _registering:
        if any(op.name not in _addresses for op in ops):
            for op in ops:
                _declare(op)
            load_op_meta_info_and_register_op(_bridge().__file__)


@functools.cache
def _watch_graph_gradients() -> None:
    """Paddle marks a custom backward operator's results as constant, so a graph would silently
    leave them out of a second derivative. Once the mark is gone, the bridge can refuse that."""
    core: Any = paddle.base.core
    call_vjp = core.call_vjp

    def call_vjp_without_mark(operator: Any, *arguments: Any) -> Any:
        gradients = call_vjp(operator, *arguments)
        if operator.name().startswith("custom_op.halfulp_"):
            for (gradient,) in filter(None, gradients):
                if gradient is not None and gradient.initialized():
                    gradient.stop_gradient = False
        return gradients

    core.call_vjp = call_vjp_without_mark


def _run_custom_op(*arguments: Any) -> Any:
    """Paddle leaves C++'s tensor arithmetic in a mode that records nothing. Its own second
    derivatives use that arithmetic, so the rest of a backward pass would lose their history."""
    mode = FLAGS["FLAGS_tensor_operants_mode"]
    try:
        return paddle._C_ops._run_custom_op(*arguments)  # type: ignore[attr-defined]
    finally:
        FLAGS["FLAGS_tensor_operants_mode"] = mode


def _eager_order(op: Op, arrays: Sequence[Any], parameters: Sequence[Any]) -> list[int]:
    """The kernel gets contiguous copies from Paddle, so it must be told the order to write in."""
    described = [None if array is None else describe(array) for array in arrays]
    shape, strides, _ = _native.plan(op.kernel, described, parameters)[0]
    return order_of(shape, strides)


def run_operator(backend: Backend, op: Op, arrays: Sequence[Any], parameters: Sequence[Any]) -> Any:
    """Runs an op eagerly with its gradient recorded, or adds it to the current graph."""
    if not _registered.is_set():
        register_operators()
        _registered.set()
    if not paddle.in_dynamic_mode():
        _watch_graph_gradients()
    visible, is_eager = len(op.results), paddle.in_dynamic_mode()
    given = {name: it for name, it in zip(op.arrays, arrays, strict=True) if it is not None}
    if not is_eager and op.is_elementwise and any(it.ndim == 0 for it in given.values()):
        # A graph's backward pass would take a saved 0-d value for an absent one.
        vectors = [it.reshape([1]) if it is not None and it.ndim == 0 else it for it in arrays]
        results = as_tuple(run_operator(backend, op, vectors, parameters))
        if all(it.ndim == 0 for it in given.values()):
            results = tuple(it.reshape([]) for it in results)
        return results[0] if visible == 1 else results
    # In a graph, a value may be told that it needs a gradient after it has been used.
    wanted = [name for name, array in given.items() if not (is_eager and array.stop_gradient)]
    op = op.for_training or op
    roles = roles_of(op)
    if op.saves_copies and is_eager:
        given |= {name: given[name].clone() for name in roles.saved if name in given}
    outputs = _run_custom_op(
        f"halfulp_{op.name}",
        *[given[name] if name in given else paddle.zeros([1]) for name in op.arrays],
        op.name,
        encode(parameters),
        _eager_order(op, arrays, parameters) if is_eager else [],
        mask_of(op.arrays, given),
        mask_of(op.arrays, wanted),
        [] if is_eager else encode(graph_results(backend, op, arrays, parameters)),
    )
    for name, output in zip(op.results, outputs, strict=False):
        if name not in roles.results:
            output.stop_gradient = True
    return outputs[0] if visible == 1 else tuple(outputs[:visible])
