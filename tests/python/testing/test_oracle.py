"""The oracle against known answers, and against slow definitions in `Fraction`s and mpmath."""

import itertools
import math
from fractions import Fraction

import gmpy2
import mpmath
import numpy as np
import pytest

from halfulp.testing import _oracle as oracle
from halfulp.testing._ops.functions import POINTWISE
from halfulp.testing._oracle.formats import FORMATS, bits_of
from halfulp.testing._oracle.pointwise import FIRST_PRECISION, LOST_BITS, ExactFunction
from known_cases import each_known_case

each_format = pytest.mark.parametrize("fmt", FORMATS.values(), ids=FORMATS)


def nearest(value, fmt):
    """A Fraction rounded to the format, as a Python float."""
    if value == 0:
        return 0.0
    size = abs(value)
    exponent = size.numerator.bit_length() - size.denominator.bit_length()
    exponent -= size < Fraction(2) ** exponent
    ulp = Fraction(2) ** (max(exponent, fmt.min_exponent) - fmt.precision + 1)
    size = round(size / ulp) * ulp
    rounded = math.inf if size >= 2 ** (fmt.max_exponent + 1) else float(size)
    return -rounded if value < 0 else rounded


def assert_rounds(got, exact, fmt):
    expected = np.array([nearest(value, fmt) for value in np.ravel(exact)])
    assert (got.shape, got.dtype) == (np.shape(exact), fmt.dtype)
    np.testing.assert_array_equal(bits_of(got.astype(np.float64)).ravel(), bits_of(expected))


def finite(rng, shape, fmt):
    """Non-zero values of every size, or of a few neighbouring binades."""
    low = rng.integers(1, fmt.infinity_bits - (4 << fmt.precision))
    bounds = (1, fmt.infinity_bits) if rng.random() < 0.5 else (low, low + (4 << fmt.precision))
    return fmt.encode(rng.random(shape) < 0.5, rng.integers(*bounds, shape, np.uint64), 0, 0)


def fractions(x):
    return np.frompyfunc(Fraction, 1, 1)(x.astype(np.float64))


@each_known_case
def test_known_case(case):
    case.verify(oracle)


@each_format
@pytest.mark.parametrize("source", FORMATS.values(), ids=FORMATS)
def test_cast_rounds_once(source, fmt):
    rng = np.random.default_rng(0)
    x = np.concatenate([finite(rng, 50, source) for _ in range(10)])
    assert_rounds(oracle.cast(x, fmt.dtype), fractions(x), fmt)


@pytest.mark.parametrize("name", ["float16", "bfloat16"])
def test_cast_at_and_beside_every_tie(name):
    fmt = FORMATS[name]
    bits = np.arange(fmt.infinity_bits)
    values = np.append(fmt.from_bits(bits).astype(np.float64), 2.0 ** (fmt.max_exponent + 1))
    ties = (values[:-1] + values[1:]) / 2
    sides = [(np.nextafter(ties, 0), 0), (ties, bits % 2), (np.nextafter(ties, np.inf), 1)]
    for x, step in sides:
        np.testing.assert_array_equal(bits_of(oracle.cast(x, name)), bits + step)


@each_format
@pytest.mark.parametrize("seed", range(12))
def test_pools_follow_the_definition(fmt, seed):
    rng = np.random.default_rng(seed)
    x = finite(rng, (1, 7, 8), fmt)
    kernel, stride, dilation = rng.integers(1, 4, (3, 2))
    padding = rng.integers(0, kernel[:, None], (2, 2))
    args = {"kernel_size": kernel, "stride": stride, "padding": padding, "dilation": dilation}
    exclusive = seed % 2 == 0
    values, indices = oracle.max_pool2d(x, **args, return_mask=True)
    dy = finite(rng, values.shape, fmt)

    exact_x, exact_dy = fractions(x), fractions(dy)
    average, average_grad, max_grad = exact_dy * 0, exact_x * 0, exact_x * 0
    for window in np.ndindex(values.shape):
        start = window[1:] * stride - padding[:, 0]
        taps = [(0, *(start + tap * dilation)) for tap in itertools.product(*map(range, kernel))]
        inside = [tap for tap in taps if 0 <= tap[1] < 7 and 0 <= tap[2] < 8]
        divisor = len(inside if exclusive else taps)
        for tap in inside:
            average[window] += exact_x[tap] / divisor
            average_grad[tap] += exact_dy[window] / divisor
        best = max(inside, key=exact_x.__getitem__)
        max_grad[best] += exact_dy[window]
        assert (values[window], indices[window]) == (x[best], best[1] * 8 + best[2])

    assert_rounds(oracle.avg_pool2d(x, **args, exclusive=exclusive), average, fmt)
    assert_rounds(oracle.grad.avg_pool2d(dy, x, **args, exclusive=exclusive), average_grad, fmt)
    assert_rounds(oracle.grad.max_pool2d(dy, x, **args), max_grad, fmt)
    last = [np.moveaxis(array, 0, -1) for array in (dy, x, max_grad)]
    assert_rounds(oracle.grad.max_pool2d(*last[:2], **args, data_format="NHWC"), last[2], fmt)


@pytest.mark.parametrize("mode", ["constant", "reflect", "symmetric", "edge", "wrap"])
def test_pad_agrees_with_numpy(mode):
    x = np.arange(1, 7, dtype=np.int16).reshape(2, 3, 1)
    expected = np.pad(x, [(1, 5), (8, 0), (2, 3)], mode)
    np.testing.assert_array_equal(oracle.pad(x, [2, 3, 8, 0, 1, 5], mode), expected, strict=True)


@each_format
def test_lgamma_and_its_gradient_agree_with_mpmath(fmt):
    def exact(function, value):
        sign, mantissa, exponent, _ = mpmath.re(function(value))._mpf_
        return (-1) ** sign * int(mantissa) * Fraction(2) ** exponent

    rng = np.random.default_rng(1)
    x = np.concatenate([finite(rng, 20, fmt), oracle.cast(rng.normal(0, 4, 20), fmt.dtype)])
    x = x[[value > 0 or value.denominator > 1 for value in fractions(x)]]
    dy = finite(rng, x.shape, fmt)
    with mpmath.workprec(300):
        values, slopes = (
            np.array([exact(function, float(value)) for value in x])
            for function in (mpmath.loggamma, mpmath.digamma)
        )
    assert_rounds(oracle.lgamma(x), values, fmt)
    assert_rounds(oracle.grad.lgamma(dy, x), slopes * fractions(dy), fmt)


each_function = pytest.mark.parametrize("op", POINTWISE, ids=lambda op: op.name)


@each_function
@pytest.mark.parametrize("step", [257, pytest.param(1, marks=pytest.mark.full)])
def test_a_pointwise_formula_loses_no_more_bits_than_the_oracle_allows(op, step):
    patterns = np.arange(0, 1 << 16, step)
    for name, formula in itertools.product(["float16", "bfloat16"], [op.value, op.derivative]):
        for x in oracle.cast(FORMATS[name].from_bits(patterns), "float64").tolist():
            with gmpy2.context(precision=FIRST_PRECISION):
                rough = formula.mpfr(gmpy2.mpfr(x))
            with gmpy2.context(precision=3 * FIRST_PRECISION):
                fine = formula.mpfr(gmpy2.mpfr(x))
                if gmpy2.is_regular(fine):
                    assert abs(rough / fine - 1) < 2.0 ** (LOST_BITS - FIRST_PRECISION), x
                else:
                    assert str(rough) == str(fine), x


@each_function
def test_a_pointwise_derivative_is_that_of_its_function(op):
    """A central difference with the step h errs by about h^2, which is 2^-200 here."""
    points = np.random.default_rng(0).normal(0, 4, 40).tolist()
    with gmpy2.context(precision=400):
        step = gmpy2.exp2(-100)
        for x in (x for x in map(gmpy2.mpfr, points) if gmpy2.is_finite(op.value.mpfr(x))):
            slope = (op.value.mpfr(x + step) - op.value.mpfr(x - step)) / (2 * step)
            assert abs(slope - op.derivative.mpfr(x)) <= 2.0**-150 * (1 + abs(slope)), x


def test_a_pointwise_product_at_beside_and_very_near_a_tie():
    def last_bits(formula, exponents):
        """3 and 5 times the least subnormal, halved, are ties. Both round to the even number 2."""
        factor = np.array([[3], [5]], np.uint16).repeat(len(exponents), 1).view(np.float16)
        x = np.broadcast_to(2.0 ** np.array(exponents), factor.shape)
        return bits_of(ExactFunction(formula).times(factor, x)).tolist()

    exponents = [-np.inf, -600, -500, -60]
    assert last_bits(lambda x: (1 + x) / 2, exponents) == [[2, 2, 2, 2], [2, 2, 3, 3]]
    assert last_bits(lambda x: (1 - x) / 2, exponents) == [[2, 2, 1, 1], [2, 2, 2, 2]]


def test_a_pointwise_value_beyond_mpfrs_range_is_neither_zero_nor_infinite():
    x = np.array([-3e38, -3e38, -np.inf, 3e38, 3e38, np.inf])
    factor = np.array([-np.inf, -1, np.inf, 0, -1e-300, 0])
    expected = np.array([-np.inf, -0.0, np.nan, 0, -np.inf, np.nan])
    assert bits_of(ExactFunction(gmpy2.exp).times(factor, x)).tolist() == bits_of(expected).tolist()


def test_zeros_and_nans_have_fixed_bits():
    def half(*bits):
        return np.array([bits], np.uint16).view(np.float16)

    def bits(x):
        return bits_of(x).ravel().tolist()

    assert bits(oracle.avg_pool1d(half(0x8000, 0x8000, 0x8001, 0, 0xFE01, 0), 2)) == [
        0,
        0x8000,
        0x7E00,
    ]
    values, indices = oracle.max_pool1d(half(0x8000, 0, 1, 0xFC01), 2, return_mask=True)
    assert (bits(values), indices.tolist()) == ([0, 0x7E00], [[0, 3]])
    assert bits(oracle.pad(half(0xFC01), [1, 0], value=-0.0)) == [0x8000, 0xFC01]
    assert bits(oracle.cast(half(0xFC01, 0x8000), "float16")) == [0x7E00, 0x8000]
    dy, x = half(0, 0, 0x3C00, 0x3C00, 0x3C00), half(0x3C00, 0, 0, 0x8000, 0xBC00)
    assert bits(oracle.grad.lgamma(dy, x)) == [0x8000, 0x7E00, 0xFC00, 0x7C00, 0x7E00]


def test_empty_and_zero_dimensional_arrays():
    empty, one = np.ones((0, 2, 5), np.float16), np.array(3, np.float16)
    for op in ("avg_pool1d", "max_pool1d", "adaptive_avg_pool1d", "adaptive_max_pool1d"):
        y = getattr(oracle, op)(empty, 2)
        assert y.shape == (0, 2, 2)
        assert getattr(oracle.grad, op)(y, empty, 2).shape == empty.shape
    assert oracle.lgamma(empty).shape == oracle.grad.lgamma(empty, empty).shape == empty.shape
    assert oracle.lgamma(one).shape == oracle.cast(one, "float32").shape == ()
    assert oracle.grad.pad(one, one, []) == oracle.pad(one, []) == one
    assert oracle.grad.masked_select(np.ones(2, np.float16), one, np.ones(2, bool)) == 2


def test_an_index_outside_its_window_is_refused():
    x, dy = np.ones((1, 4), np.float16), np.ones((1, 2), np.float16)
    with pytest.raises(ValueError, match="outside its window"):
        oracle.grad.max_pool1d(dy, x, 2, indices=np.array([[0, 1]]))


def test_huge_padding_is_refused_without_listing_its_windows():
    with pytest.raises(ValueError, match="no tap"):
        oracle.max_pool1d(np.ones((1, 3), np.float16), 1, padding=2**31 - 1)
