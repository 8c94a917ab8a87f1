"""Checks a row's result before it is timed."""

from typing import Any

import ml_dtypes
import numpy as np
import torch
from numpy.typing import NDArray

import halfulp
from contenders import Problem, first, with_halfulp
from halfulp import _native

Array = NDArray[Any]


def to_numpy(value: Any) -> Array:
    if getattr(value, "dtype", None) == torch.bfloat16:
        return value.detach().view(torch.int16).numpy().view(ml_dtypes.bfloat16)
    return np.asarray(value.detach() if isinstance(value, torch.Tensor) else value)


def results_of(problem: Problem) -> list[Array]:
    result = with_halfulp(problem)()
    return [to_numpy(part) for part in (result if isinstance(result, tuple) else [result])]


def require_same(got: Array, expected: Array, problem: Problem, judge: str) -> None:
    bits = f"u{got.itemsize}"
    if got.dtype != expected.dtype or not np.array_equal(got.view(bits), expected.view(bits)):
        raise SystemExit(f"{problem.row}: halfulp's result differs from {judge}")


def verify(problem: Problem) -> None:
    """Compares the whole result with the scalar target's, and parts of it with the oracle's."""
    got = results_of(problem)
    target = halfulp.cpu_target()
    _native.set_cpu_target("scalar")
    baseline = results_of(problem)
    _native.set_cpu_target(target)
    for pair in zip(got, baseline, strict=True):
        require_same(*pair, problem, "the scalar target's")

    entry, args = problem.row.entry, problem.row.args
    for parts, in_x, in_y in entry.independent_parts(list(map(to_numpy, problem.inputs))):
        if problem.dy is None:
            place, expected = in_y, entry.call(entry.exact, parts, args)
        else:
            dy = to_numpy(problem.dy)[in_y]
            place, expected = in_x, entry.call_gradient(entry.exact_grad, dy, parts, args)
        require_same(got[0][place], np.asarray(first(expected)), problem, "the oracle's")
