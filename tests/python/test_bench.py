"""Every row of the benchmark, shrunk: its checks pass, and its rivals are given the same job."""

from dataclasses import replace

import pytest
import torch

import cudnn_pooling
import halfulp
import products.rows
import run_cuda
from contenders import Problem, first, halfulp_op, through_float32, with_halfulp
from families import FAMILIES
from layers import problems
from layers.layer import Layer, ordinary_data
from products.contenders import with_pytorch
from products.data import DATA
from rows import named_workloads, rows_of
from verify import verify


def small(workload):
    """The last axes stay long enough for the windows and the frames."""
    shape = workload["shape"]
    shape = [2, 2, *(min(n, 13) for n in shape[2:])] if len(shape) > 2 else [2, 800][-len(shape) :]
    if "mask" not in workload:
        return workload | {"shape": shape}
    mask_shape = [min(pair) for pair in zip(workload["mask"]["shape"], shape, strict=True)]
    return workload | {"shape": shape, "mask": {"shape": mask_shape, "density": 0.5}}


ROWS = [row for row in rows_of(list(map(small, named_workloads()))) if row.dtype == "bfloat16"]
each_row = pytest.mark.parametrize("row", ROWS, ids=str)


@each_row
def test_halfulp_and_pytorch_compute_the_same_thing(row):
    problem = Problem.of(row)
    verify(problem)
    ours, theirs = (first(rival(problem)()) for rival in (with_halfulp, through_float32))
    torch.testing.assert_close(ours, theirs)


@each_row
def test_a_repeated_batch_gives_the_repeated_result(row):
    """The CUDA benchmark enlarges its rows in this way."""
    problem = Problem.of(row)
    larger = run_cuda.on_device(problem, 3, "cpu")
    run_cuda.require_same_bits(larger, with_halfulp(problem)(), 3, "cpu")
    assert larger.bytes_moved() == 3 * problem.bytes_moved()


def test_a_wrong_result_stops_the_benchmarks(monkeypatch):
    problem = Problem.of(ROWS[0])
    wrong = -with_halfulp(problem)()
    with pytest.raises(SystemExit, match="differs from the CPU's"):
        run_cuda.require_same_bits(problem, wrong, 1, "cpu")
    monkeypatch.setattr(f"halfulp.{problem.row.op}", lambda *arrays, **args: wrong)
    with pytest.raises(SystemExit, match="differs from the oracle's"):
        verify(problem)


def test_cudnn_is_given_the_same_windows():
    if torch.version.cuda is None:
        pytest.skip("this PyTorch ships no cuDNN")
    for row in ROWS:
        if cudnn_pooling.is_pooling(row) and row.workload["name"] != "pspnet_avg":
            (x,) = row.inputs()
            assert cudnn_pooling.output_shape(row, x) == halfulp_op(row)(x).shape


PRODUCTS = FAMILIES["products"]


def small_product(workload):
    """Each length is cut in one way wherever it stands, so that the shapes still fit."""
    groups = min(workload["args"].get("groups", 1), 18)
    args = workload["args"] | ({"groups": groups} if groups > 1 else {})
    shapes = [[min(length, 18) for length in shape] for shape in workload["shapes"]]
    return workload | {"shapes": shapes, "args": args}


PRODUCT_ROWS = [
    row
    for row in products.rows.rows_of(list(map(small_product, PRODUCTS.workloads)))
    if row.dtype == "bfloat16" and row.direction == row.workload["directions"][-1]
]


@pytest.mark.parametrize("row", PRODUCT_ROWS, ids=str)
def test_halfulp_and_pytorch_compute_the_same_product(row):
    problem = row.problem()
    PRODUCTS.verify(problem)
    wide = replace(row, dtype="float64").problem()
    torch.testing.assert_close(with_halfulp(wide)(), with_pytorch(problem, "float64")())


@pytest.mark.parametrize("wrong", range(4))
def test_any_wrong_output_of_a_product_stops_the_benchmark(wrong, monkeypatch):
    problem = next(row for row in PRODUCT_ROWS if "whisper" in str(row)).problem()
    outputs = [-it if i == wrong else it for i, it in enumerate(with_halfulp(problem)())]
    monkeypatch.setattr("verify.with_halfulp", lambda problem: lambda: tuple(outputs))
    with pytest.raises(SystemExit, match="differs from the oracle's"):
        PRODUCTS.verify(problem)


def test_the_products_that_are_built_to_cancel_do():
    for row in PRODUCT_ROWS:
        if not row.is_convolution:
            problem = row.problem(DATA["cancelling"](row, row.normal_values()))
            assert all(x.count_nonzero() > x.numel() / 2 for x in problem.inputs[:2])
            assert not any(it.any() for it in with_halfulp(problem)()[:3]), row


LINEAR = Layer(
    "linear", halfulp.linear, torch.nn.functional.linear, [(4, 9), (5, 9)], data=ordinary_data()
)


def test_a_layer_runs_at_each_size_and_on_each_kind_of_data():
    listed = [("products", LINEAR)]
    for row in problems.rows_of(listed):
        problems.verify(row.problem())
    for row in problems.enlarged_rows(listed):
        assert problems.with_halfulp(row.problem())()[0].shape == (40, 5)
    for row in problems.rows_on_other_data(listed):
        problem = row.problem()
        other, usual = problems.with_halfulp(problem)(), problems.as_usual(problem)()
        assert not torch.equal(other[-1], usual[-1]), row


@pytest.mark.parametrize("wrong", [lambda x: x * 1.01, lambda x: 2 * x - x.detach()])
def test_a_wrong_result_or_gradient_of_a_layer_stops_the_benchmark(wrong):
    layer = replace(LINEAR, ours=lambda x, weight: halfulp.linear(wrong(x), weight))
    with pytest.raises(SystemExit, match="differs from PyTorch's"):
        problems.verify(problems.LayerRow("products", layer, "float16", "both").problem())
