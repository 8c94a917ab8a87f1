"""The oracle's products against sums of `Fraction`s, term by term, and against PyTorch's shapes."""

import math
from fractions import Fraction

import numpy as np
import pytest
import torch
from test_oracle import nearest

from exactness import assert_same_bits
from halfulp.testing import _oracle as oracle
from halfulp.testing import from_torch
from halfulp.testing._ops.products import PRODUCTS
from halfulp.testing._oracle.formats import FORMATS
from samples import KINDS, each_float, hurtful


def times(a, b):
    """IEEE's product, but with no rounding and no limit to the range."""
    if all(isinstance(it, Fraction) or math.isfinite(it) for it in (a, b)):
        return Fraction(a) * Fraction(b)
    return math.prod((it > 0) - (it < 0) if isinstance(it, Fraction) else it for it in (a, b))


def total(terms):
    special = [term for term in terms if isinstance(term, float)]
    return sum(special) if special else sum(terms, Fraction(0))


def rounded(values, dtype):
    fmt = FORMATS[dtype.name]
    floats = [it if isinstance(it, float) else nearest(it, fmt) + 0.0 for it in values]
    return oracle.cast(np.array(floats), dtype)


def floats(x):
    with np.errstate(invalid="ignore"):
        return x.astype(np.float64).tolist()


@each_float
@pytest.mark.parametrize("kind", KINDS)
def test_addmm_term_by_term(kind, dtype):
    rng = np.random.default_rng(0)
    scales = [(1, 1), (-0.7, 0.3), (0, -1e300), (5e-324, 0), (math.inf, -math.inf), (math.nan, 2)]
    for beta, alpha in scales:
        x, a = hurtful(rng, (3, 4), dtype, kind), hurtful(rng, (3, 6), dtype, kind)
        b = hurtful(rng, (6, 4), dtype)
        dots = [total([*map(times, row, column)]) for row in floats(a) for column in floats(b.T)]
        exact = [
            total([times(alpha, dot), *[times(beta, addend)] * (beta != 0)])
            for dot, addend in zip(dots, floats(x.ravel()), strict=True)
        ]
        got = oracle.addmm(x, a, b, beta=beta, alpha=alpha)
        assert_same_bits(got.ravel(), rounded(exact, dtype), (beta, alpha))


@each_float
@pytest.mark.parametrize("kind", KINDS)
def test_a_convolution_term_by_term_leaves_out_the_padding(kind, dtype):
    rng = np.random.default_rng(0)
    x, weight, dy = (hurtful(rng, (1, 1, length), dtype, kind) for length in (9, 3, 7))
    # Each term ties an output to a tap and an input.
    ties = [(i, k, j) for i in range(7) for k in range(3) if 0 <= (j := 2 * i + 3 * k - 5) < 9]
    values = [floats(array[0, 0]) for array in (dy, weight, x)]

    def sums(wanted):
        terms = [[] for _ in values[wanted]]
        for tie in ties:
            terms[tie[wanted]].append(times(*(values[n][tie[n]] for n in {0, 1, 2} - {wanted})))
        return rounded(map(total, terms), dtype)[None, None]

    args = {"stride": 2, "padding": 5, "dilation": 3}
    assert_same_bits(oracle.conv1d(x, weight, **args), sums(0))
    assert_same_bits(oracle.grad.conv1d(dy, x, weight, **args)[:2], (sums(2), sums(1)))
    assert_same_bits(oracle.conv_transpose1d(dy, weight, **args), sums(2))


def test_the_largest_digits_do_not_overflow():
    ones = np.full(2**16 - 1, 2 - 2.0**-52)
    exact = ones.size * Fraction(ones[0]) ** 2
    assert oracle.matmul(ones, ones) == nearest(exact, FORMATS["float64"])


@pytest.mark.parametrize("op", PRODUCTS, ids=lambda op: op.name)
def test_small_integers_give_what_pytorch_gives_in_float64(op):
    rng, ran = np.random.default_rng(0), 0
    for case, kind in op.samples("forward", FORMATS["float64"], 0, {}):
        if kind != "ordinary":
            continue
        inputs = [np.round(4 * x) for x in case.inputs]
        args = {k: round(4 * v) / 4 if type(v) is float else v for k, v in case.args.items()}
        leaves = [torch.tensor(x, requires_grad=True) for x in inputs]
        try:
            y = op.call(from_torch(op.name), leaves, args)
        except NotImplementedError:
            continue
        dy = rng.integers(-9, 9, y.shape) + 0.0
        theirs = [y.detach(), *torch.autograd.grad(y, leaves, torch.tensor(dy))]
        ours = [op.call(op.exact, inputs, args), *op.call_gradient(op.exact_grad, dy, inputs, args)]
        for mine, other in zip(ours, theirs, strict=False):
            assert_same_bits(mine, other.numpy() + 0.0, args)
        ran += 1
    assert ran >= 8
