"""The backward kernels that python/bindings/paddle/module.cc leaves to Python.

Each gets an operator's inputs in the order of operators.py, and returns its outputs.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import paddle

from ..._declaration import Call, Op
from ..._derivatives import second_gradients
from ..wiring import roles_of
from .backend import PADDLE
from .operators import decode


def _away_from_leaf(tensor: Any) -> Any:
    """Paddle does not tell a kernel whether to record, so these always do. If the record saved a
    leaf, that leaf and its `grad` would keep each other alive for ever."""
    is_trained_leaf = tensor is not None and tensor.is_leaf and not tensor.stop_gradient
    return tensor.clone() if is_trained_leaf else tensor


def _take(
    names: Sequence[str], inputs: Iterator[Any], absent: Sequence[str] = ()
) -> dict[str, Any]:
    tensors = {name: next(inputs) for name in names}
    return {name: None if name in absent else _away_from_leaf(it) for name, it in tensors.items()}


def _take_saved(op: Op, inputs: Iterator[Any], absent: Sequence[str]) -> dict[str, Any]:
    tensors = {name: next(inputs) for name in roles_of(op).saved}
    for name, it in tensors.items():
        if name not in absent and (it is None or not it._is_dense_tensor_hold_allocation()):
            raise ValueError(
                f"{op.forward.name}: a tensor that was saved for the backward pass has been cleared"
            )
    return _take([*tensors], iter(tensors.values()), absent)


def _absent(op: Op, given_arrays: int) -> list[str]:
    return [name for i, name in enumerate(op.arrays) if not given_arrays >> i & 1]


def _add(first: Any, second: Any) -> Any:
    """On a CPU, Paddle adds in no half dtype. Going by way of float32 gives the same rounding."""
    if first.dtype not in (paddle.float16, paddle.bfloat16):
        return first + second
    return (first.astype("float32") + second.astype("float32")).astype(first.dtype)


def backward_of_gradient(
    op: Op, encoded: Sequence[int], given_arrays: int, inputs: Sequence[Any]
) -> list[Any]:
    """The backward pass of an op that is itself a gradient kernel."""
    roles, absent = roles_of(op), _absent(op, given_arrays)
    stand_ins, rest = inputs[: len(roles.arrays)], iter(inputs[len(roles.arrays) :])
    given, saved = _take(roles.results, rest), _take_saved(op, rest, absent)
    found = {}
    if any(dy is not None for dy in given.values()):
        call = Call(PADDLE, op, saved | dict(zip(op.parameters, decode(encoded), strict=True)))
        needed = [name for name in roles.arrays if name not in absent]
        found = dict(
            zip(op.arrays, second_gradients(call, (*given.values(),), needed), strict=True)
        )
    return [
        paddle.zeros(it.shape[1:], it.dtype, device=it.place)
        if found.get(name) is None
        else found[name]
        for name, it in zip(roles.arrays, stand_ins, strict=True)
    ]


def double_backward(
    op: Op, encoded: Sequence[int], given_arrays: int, inputs: Sequence[Any]
) -> list[Any]:
    """The backward pass of an op's backward operator."""
    roles, absent = roles_of(op), _absent(op, given_arrays)
    rest = iter(inputs[len(roles.arrays) :])
    dys = _take([f"grad_{name}" for name in roles.results], rest)
    saved, directions = _take_saved(op, rest, absent), _take(roles.arrays, rest, absent)
    values = dys | saved | dict(zip(op.parameters, decode(encoded), strict=True))
    totals: dict[str, Any] = {}
    for gradient in op.gradients:
        kernel = op.backward[gradient.name]
        given = tuple(directions[name] for name in gradient.of)
        # Paddle also runs a backward operator that no dy has reached, and its result is zero.
        has_dy = any(dys[f"grad_{name}"] is not None for name in gradient.given)
        if not has_dy or all(direction is None for direction in given):
            continue
        needed = [name for name in kernel.arrays if values[name] is not None]
        terms = second_gradients(Call(PADDLE, kernel, values), given, needed)
        for name, term in zip(kernel.arrays, terms, strict=True):
            if term is not None:
                totals[name] = _add(totals[name], term) if name in totals else term
    return [*[None] * len(roles.arrays), *map(totals.get, [*dys, *saved])]
