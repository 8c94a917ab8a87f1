"""Ops defined by a float64 reference, and the examples that show them."""

import runpy

import numpy as np
import pytest
import torch
from harness_support import ROOT

from halfulp.testing import Reference, _oracle, assert_correct, check


def sections(script, capsys):
    runpy.run_path(str(ROOT / "examples" / "testing" / script), run_name="__main__")
    return capsys.readouterr().out.split("== ")[1:]


def test_softmax_example(capsys):
    honest, in_half = sections("softmax.py", capsys)
    assert "softmax in bfloat16 passed" in honest
    assert "forward: wrong" in in_half
    assert "backward: wrong" in in_half
    assert "Likely cause: computes in half" in in_half


def test_cpp_kernel_example(capsys):
    honest, truncating = sections("cpp_kernel.py", capsys)
    assert "mean in bfloat16 passed" in honest
    assert "Likely cause: truncates" in truncating


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_two_inputs_with_their_own_shapes(dtype):
    def matmul(a, b):
        assert (a.shape, b.shape) == ((5, 300), (300, 4))
        return (a.float() @ b.float()).to(a.dtype)

    def in_two_halves(a, b):
        first = (torch.arange(300) < 150).to(a.dtype)
        return matmul(a * first, b) + matmul(a * (1 - first), b)

    reference = Reference(np.matmul, grad=lambda dy, a, b: dy @ b.T, shapes=[[(5, 300), (300, 4)]])
    assert assert_correct(reference, matmul, dtype=dtype, level="fp32").backward.cases > 0
    report = check(reference, in_two_halves, dtype=dtype, level="fp32", grad=False)
    assert report.forward.failure.cause == "computes in half"


@pytest.mark.parametrize("domain", [(0, np.inf), (0.3, 0.7), (-np.inf, -5)])
def test_inputs_stay_in_the_domain(domain):
    def negated(x):
        assert np.all((domain[0] <= x.astype(float)) & (x.astype(float) <= domain[1]))
        return -x

    report = check(Reference(np.abs, domain=domain), negated, dtype="bfloat16", framework="numpy")
    assert report.passed == (domain[1] < 0)
    assert "AssertionError" not in str(report)


def test_level_rounded_tells_one_rounding_from_two():
    reference, options = Reference(lambda x: x.sum(-1)), {"dtype": "float16", "framework": "numpy"}
    assert_correct(reference, lambda x: _oracle.cast(x.astype(float).sum(-1), x.dtype), **options)
    report = check(reference, lambda x: x.astype(np.float32).sum(-1).astype(x.dtype), **options)
    assert (report.passed, report.forward.verdict) == (False, "fp32")


@pytest.mark.parametrize(
    ("reference", "error", "message"),
    [
        (Reference(np.float32), TypeError, "must return float64"),
        (Reference(np.abs, domain=(1, 0)), ValueError, "low < high"),
        (Reference(np.abs, domain=(1.0001, 1.0002)), ValueError, "holds no float16"),
    ],
)
def test_bad_reference(reference, error, message):
    with pytest.raises(error, match=message):
        check(reference, abs, dtype="float16", framework="numpy")
