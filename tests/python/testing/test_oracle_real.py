"""The oracle's intervals, against `Fraction`s, mpmath and the processor's own IEEE arithmetic."""

import itertools
import operator
from fractions import Fraction

import mpmath
import numpy as np
import pytest
from test_oracle import assert_rounds, each_format, finite, fractions

from halfulp.testing._oracle.formats import FORMATS, bits_of
from halfulp.testing._oracle.real import Real, reals, round_each, round_once

OPERATORS = [operator.add, operator.sub, operator.mul, operator.truediv]
EDGES = np.array([0.0, -0.0, 1, -3, 1e308, -5e-324, np.inf, -np.inf, np.nan])


def assert_same(got, expected):
    np.testing.assert_array_equal(got, expected)
    np.testing.assert_array_equal(*(np.signbit(it)[~np.isnan(it)] for it in (got, expected)))


@each_format
def test_a_rational_formula_rounds_once(fmt):
    def formula(a, b, c):
        return (a / 3 - b) * abs(c / 7) / (b / 5) + (-a) ** 2 - Fraction(1, 3) * c

    arrays = [finite(np.random.default_rng(seed), 60, fmt) for seed in range(3)]
    got = round_once(lambda: formula(*map(reals, arrays)), fmt.dtype, signed_zeros=True)
    assert_rounds(got, formula(*map(fractions, arrays)), fmt)


@pytest.mark.parametrize("apply", OPERATORS)
def test_an_operator_gives_the_extremes_over_its_intervals(apply):
    ends = list(itertools.combinations_with_replacement([-8, -2, 0, 1, 4], 2))
    for a, b in itertools.product(ends, ends):
        if apply is operator.truediv and b[0] <= 0 <= b[1]:
            continue

        def extremes(a=a, b=b):
            result = apply(*(Real(Real.of(low).low, Real.of(high).low) for low, high in (a, b)))
            return [float(result.low), float(result.high)]

        corners = [apply(*pair) for pair in itertools.product(a, b)]
        assert round_once(extremes, "float64").tolist() == [min(corners), max(corners)]


@pytest.mark.parametrize("apply", OPERATORS)
def test_zeros_infinities_and_nan_follow_ieee(apply):
    a, b = EDGES[:, None], EDGES
    with np.errstate(all="ignore"):
        expected = apply(a, b)
    assert_same(round_once(lambda: apply(reals(a), b), "float64", signed_zeros=True), expected)
    assert_same(round_once(lambda: apply(a, reals(b)), "float64"), expected + 0.0)


@pytest.mark.parametrize("name", ["exp", "expm1", "log", "log1p", "sqrt"])
def test_the_functions_round_once(name):
    fmt, function = FORMATS["float32"], getattr(np, name)
    x = np.random.default_rng(0).uniform(0, 30, 20)
    with mpmath.workprec(200):
        exact = [getattr(mpmath, name)(mpmath.mpf(it) / 3).man_exp for it in x]
    got = round_once(lambda: abs(function(reals(x) / 3)), fmt.dtype)
    assert_rounds(got, [abs(m) * Fraction(2) ** e for m, e in exact], fmt)
    edges = np.array([0.0, -0.0, -1e308, np.inf, -np.inf, np.nan])
    with np.errstate(all="ignore"):
        expected = function(edges)
    assert_same(round_once(lambda: function(reals(edges)), "float64", signed_zeros=True), expected)


@pytest.mark.parametrize(("tie", "side", "even"), [(1, 1, 0), (3, -1, 4)])
def test_only_a_value_within_512_bits_of_a_tie_rounds_as_the_tie(tie, side, even):
    offsets = side * np.array([0, 2.0**-513, 2.0**-511])
    got = round_once(lambda: (reals(offsets) + 1 + tie * 2.0**-11) / 3 * 3, "float16")
    assert got.tolist() == [1 + steps * 2.0**-11 for steps in (even, even, 2)]


def test_a_zero_that_is_computed_inexactly_is_positive():
    x = np.array([1.0, -1e300])
    results = round_each(lambda: [reals(x) / 3 * 3 - x, None], ["float64"] * 2, signed_zeros=True)
    assert bits_of(results[0]).tolist() == [0, 0]
    assert results[1] is None


def test_an_exponential_is_finite_and_positive_however_far_out():
    x, factors = np.array([-1e300, 1e300, 1e300]), np.array([np.inf, 0, 1e-300])
    assert round_once(lambda: np.exp(reals(x)) * factors, "float64").tolist() == [np.inf, 0, np.inf]


def test_a_formula_that_no_precision_decides_is_an_error():
    with pytest.raises(ArithmeticError, match="do not decide"):
        round_once(lambda: 1 / (Real.of(1) / 3 * 3 - 1), "float16")
