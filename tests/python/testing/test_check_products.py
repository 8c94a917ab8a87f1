"""Level "fp32" catches the usual faults of a half-precision product."""

import pytest
import torch
import torch.nn.functional as F

from halfulp.testing import check


def honest(x, weight, bias=None):
    return F.linear(x.float(), weight.float(), None if bias is None else bias.float()).to(x.dtype)


def adds_the_bias_in_half(x, weight, bias=None):
    return honest(x, weight) + (0 if bias is None else bias)


def rounds_partial_sums(x, weight, bias=None):
    pieces = zip(x.split(64, -1), weight.split(64, -1), strict=True)
    return sum(honest(*piece, None if i else bias) for i, piece in enumerate(pieces))


def scales_a_gradient(x, weight, bias=None):
    wide = weight.float()
    if wide.requires_grad:
        wide.register_hook(lambda dweight: dweight * 1.002)
    return honest(x, wide, bias)


@pytest.mark.parametrize(
    ("kernel", "verdicts"),
    [
        pytest.param(honest, ("fp32", "fp32"), marks=pytest.mark.full),
        (adds_the_bias_in_half, ("wrong", "fp32")),
        pytest.param(rounds_partial_sums, ("wrong", "fp32"), marks=pytest.mark.full),
        pytest.param(scales_a_gradient, ("fp32", "wrong"), marks=pytest.mark.full),
    ],
)
def test_linear(kernel, verdicts):
    report = check("linear", kernel, dtype=torch.float16, level="fp32", layout="contiguous")
    assert (report.forward.verdict, report.backward.verdict) == verdicts
    for failure in filter(None, (report.forward.failure, report.backward.failure)):
        with pytest.raises(AssertionError, match="linear in float16 FAILED"):
            exec(failure.snippet, {"fn": kernel})
