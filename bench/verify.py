"""Checks a row's result before it is timed."""

from collections.abc import Iterator
from typing import Any

import ml_dtypes
import numpy as np
import torch
from numpy.typing import NDArray

import halfulp
from contenders import Problem, with_halfulp
from halfulp import _native
from halfulp.testing import _oracle as oracle

Array = NDArray[Any]


def to_numpy(value: Any) -> Array:
    if getattr(value, "dtype", None) == torch.bfloat16:
        return value.detach().view(torch.int16).numpy().view(ml_dtypes.bfloat16)
    return np.asarray(value.detach() if isinstance(value, torch.Tensor) else value)


def _results(problem: Problem) -> list[Array]:
    result = with_halfulp(problem)()
    return [to_numpy(part) for part in (result if isinstance(result, tuple) else [result])]


def _require_same(got: Array, expected: Array, problem: Problem, judge: str) -> None:
    bits = f"u{got.itemsize}"
    if got.dtype != expected.dtype or not np.array_equal(got.view(bits), expected.view(bits)):
        raise SystemExit(f"{problem.row}: halfulp's result differs from {judge}")


def _samples(problem: Problem) -> Iterator[tuple[Any, Any]]:
    """The first and the last whole plane, row or stretch: where it is in x, and where in y."""
    op, x = problem.row.op, problem.inputs[0]
    if op == "masked_select":
        mask = problem.inputs[1].expand(x.shape)
        selected = int(mask.sum())
        yield np.s_[:1], np.s_[: int(mask[0].sum())]
        yield np.s_[-1:], np.s_[selected - int(mask[-1].sum()) :]
    elif op in ("eye", "allclose"):
        yield ..., ...
    elif x.ndim == 1:
        yield from [(np.s_[:4096],) * 2, (np.s_[-4096:],) * 2]
    else:
        leading = 2 if x.ndim > 2 else 1
        yield from [((end,) * leading,) * 2 for end in (np.s_[:1], np.s_[-1:])]


def verify(problem: Problem) -> None:
    """All bits against the scalar target, and a sample with its edges against the oracle."""
    got = _results(problem)
    target = halfulp.cpu_target()
    _native.set_cpu_target("scalar")
    baseline = _results(problem)
    _native.set_cpu_target(target)
    for pair in zip(got, baseline, strict=True):
        _require_same(*pair, problem, "the scalar target's")

    row = problem.row
    args = {name: value for name, value in row.args.items() if name != "return_mask"}
    for in_x, in_y in _samples(problem):
        inputs = [to_numpy(array)[in_x] for array in torch.broadcast_tensors(*problem.inputs)]
        if row.op == "eye":
            expected = oracle.eye(*row.workload["shape"], dtype=inputs[0].dtype)
        elif problem.dy is None:
            expected = np.asarray(getattr(oracle, row.op)(*inputs, **args))
        elif row.op == "cast":
            expected = oracle.cast(to_numpy(problem.dy)[in_y], inputs[0].dtype)
        else:
            expected = getattr(oracle.grad, row.op)(to_numpy(problem.dy)[in_y], *inputs, **args)
        _require_same(
            got[0][in_y if problem.dy is None else in_x], expected, problem, "the oracle's"
        )
