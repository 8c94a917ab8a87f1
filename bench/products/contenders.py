"""The ways to compute a row of the products, and two yardsticks, each as a call ready to time."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch

import onednn
from contenders import Call, Problem, pytorch_op, with_halfulp
from products import limits
from products.data import DATA

Jobs = list[onednn.Job | None]


def _in_dtype(problem: Problem, dtype: str | None) -> Problem | None:
    """Without a dtype, the rival gets the row's own half dtype. Otherwise no cast is timed."""
    row = problem.row
    if dtype is None:
        return None if row.dtype == "float32" or "is_square" in row.workload else problem
    return replace(row, dtype=dtype).problem()


def with_pytorch(given: Problem, dtype: str | None = None) -> Call | None:
    problem = _in_dtype(given, dtype)
    return problem and problem.call(pytorch_op(problem.row, problem.inputs))


def _matmul_jobs(problem: Problem, y: torch.Tensor, gradients: list[torch.Tensor]) -> Jobs:
    def as_matrices(a: torch.Tensor, b: torch.Tensor, *bias: torch.Tensor) -> list[torch.Tensor]:
        if problem.row.op == "matmul":
            return [a, b]
        return [a.flatten(0, -2), b.T, *(it[None] for it in bias)]

    a, b, *bias = as_matrices(*problem.inputs)
    shape = (*a.shape[:-1], b.shape[-1])
    jobs = [onednn.matmul_job(a, b, *bias or [None], y.view(shape))]
    if problem.dy is None:
        return jobs
    dy, (da, db, *dbias) = problem.dy.view(shape), as_matrices(*gradients)
    # oneDNN's fast kernels write only row-major results.
    of_b = (a.mT, dy, None, db) if db.is_contiguous() else (dy.mT, a, None, db.mT)
    of_bias = [(dy.new_ones(1, len(dy)), dy, None, it) for it in dbias]
    return jobs + [onednn.matmul_job(*it) for it in [(dy, b.mT, None, da), of_b, *of_bias]]


def _convolution_jobs(problem: Problem, y: torch.Tensor, gradients: list[torch.Tensor]) -> Jobs:
    entry, (x, weight, *bias) = problem.row.entry, problem.inputs
    geometry = entry.geometry(entry.call(entry.bind, problem.inputs, problem.row.args))
    steps = [(x, weight, *(bias or [None]), y)]
    if problem.dy is not None:
        dx, dweight, *dbias = gradients
        steps += [(dx, weight, None, problem.dy), (x, dweight, *(dbias or [None]), problem.dy)]
    return [onednn.convolution_job(i, geometry, *arrays) for i, arrays in enumerate(steps)]


def with_onednn(given: Problem, dtype: str | None = None) -> Call | None:
    """Only its optimised kernels count. A convolution's time includes any changes of layout."""
    if (problem := _in_dtype(given, dtype)) is None:
        return None
    row = problem.row
    shapes = [row.y_shape, *(row.shapes if problem.dy is not None else ())]
    y, *gradients = results = [row.laid_out(torch.zeros(shape)) for shape in shapes]
    jobs = (_convolution_jobs if row.is_convolution else _matmul_jobs)(problem, y, gradients)
    if any(job is None or job.implementation.startswith("ref") for job in jobs):
        return None

    def run() -> None:
        for job in jobs:
            job()

    # It may round as it likes, but must have been given the same job.
    run()
    expected = with_halfulp(given)()
    for ours, theirs in zip(expected if gradients else [expected], results, strict=True):
        if not (ours.float() - theirs.float()).norm() <= 0.05 * ours.float().norm():
            raise SystemExit(f"{row}: oneDNN computed something else")
    return run


def on_other_data(data: str, problem: Problem) -> Call | None:
    row = problem.row
    if "is_square" in row.workload or (data == "ones_dy" and problem.dy is None):
        return None
    return with_halfulp(row.problem(DATA[data](row, row.normal_values())))


# The last ones are halfulp itself, on difficult data.
CONTENDERS: dict[str, Callable[[Problem], Call | None]] = {
    "pytorch": with_pytorch,
    "pytorch32": partial(with_pytorch, dtype="float32"),
    "pytorch64": partial(with_pytorch, dtype="float64"),
    "onednn": with_onednn,
    "onednn32": partial(with_onednn, dtype="float32"),
    # As many multiply-adds of doubles as the row has, at the processor's peak rate.
    "peak": lambda problem: limits.multiply_add(problem.row.multiply_adds),
    "read": lambda problem: (
        limits.read_once(problem.inputs[1]) if problem.row.has_one_row else None
    ),
    **{data: partial(on_other_data, data) for data in DATA},
}
