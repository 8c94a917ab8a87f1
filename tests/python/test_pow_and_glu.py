"""`pow` of two arrays, and `glu`."""

import itertools

import numpy as np
import pytest

import halfulp
from exactness import assert_exact, assert_same_bits, slow_results
from samples import BFLOAT16, FLOAT16, FLOATS, any_bits, each_float, strided

FLOAT32, FLOAT64 = FLOATS[2:]


def assert_pow(x, exponent, dy=None):
    y = assert_exact("pow", x, exponent)
    if dy is None:
        dy = np.random.default_rng(0).normal(size=y.shape).astype(y.dtype)
    return assert_exact("grad.pow", dy, x, exponent)


@pytest.mark.parametrize("dtype", [FLOAT16, FLOAT32], ids=str)
def test_every_pair_of_special_values(dtype):
    sizes = np.array([0, 0.5, 1, 2, 3, 2.0**-20, 6e4, np.inf])
    assert_pow(*np.meshgrid(*[np.array([*sizes, *-sizes, np.nan], dtype)] * 2))


@each_float
def test_ordinary_and_arbitrary_values(dtype):
    rng = np.random.default_rng(0)
    x, exponent = (np.abs(rng.normal(size=150)), rng.normal(size=150) * 4)
    assert_pow(x.astype(dtype), exponent.astype(dtype))
    assert_pow(*any_bits(rng, (3, 60), dtype))


@pytest.mark.parametrize("dtype", FLOATS[:3], ids=str)
def test_powers_of_small_integers_are_decided_in_vectors(dtype):
    x, exponent = (it.astype(dtype) for it in np.meshgrid(range(-4, 18), range(-2, 8)))
    dy = np.random.default_rng(0).integers(1, 200, x.shape).astype(dtype)
    assert_pow(x, exponent, dy)
    for target in halfulp.cpu_targets()[:-1]:
        assert slow_results("pow", x, exponent, target=target)["double_double"] == 0
        assert slow_results("grad.pow", dy, x, exponent, target=target)["double_double"] < 3


@pytest.mark.parametrize(
    "shapes",
    [
        [(3, 40), ()],
        [(), (70,)],
        [(2, 3, 9), (3, 1)],
        [(4, 1), (1, 5)],
        [(1, 7), (7,)],
        [(0, 3), (3,)],
        [(2, 0), (1, 0)],
    ],
    ids=str,
)
def test_a_broadcast_array_gets_one_sum(shapes):
    rng = np.random.default_rng(0)
    for dtype in (BFLOAT16, FLOAT32):
        assert_pow(*(np.array(rng.uniform(0, 3, shape), dtype) for shape in shapes))
    assert_pow(*(strided(rng, shape, FLOAT16) for shape in shapes))


def test_a_long_sum_is_that_of_its_repeats():
    """256 copies of a row multiply the exact sum by 256."""
    rng = np.random.default_rng(0)
    x, dy = rng.uniform(0.1, 3, (2, 301)).astype(FLOAT32)
    exponent = np.array([2.7], FLOAT32)
    _, once = assert_pow(x, exponent, dy)
    _, repeated = halfulp.grad.pow(np.tile(dy, 256), np.tile(x, 256), exponent)
    assert_same_bits(repeated, once * 256)


@pytest.mark.parametrize("exponent", [2.5, 40, 1e4, 1e30])
def test_equal_terms_cancel_however_large(exponent):
    x, dy = np.array([[30, 1, 30, 0.5], [1, 1, -1, 0]], FLOAT32)
    exponent = np.array([exponent], FLOAT32)
    assert_same_bits(halfulp.grad.pow(dy, x, exponent)[1], np.zeros(1, FLOAT32))


@pytest.mark.parametrize("exponent", [200, 1e4, 1e30])
def test_the_largest_of_several_huge_terms_gives_the_sign(exponent):
    x, dy = np.array([[30, 31, 29], [1e30, -1e-30, 1e30]], FLOAT32)
    expected = np.inf if exponent == 200 else -np.inf
    assert halfulp.grad.pow(dy, x, np.array([exponent], FLOAT32))[1] == expected


def test_dtypes_are_promoted_and_each_gradient_has_its_own():
    rng = np.random.default_rng(0)
    for first, second in itertools.permutations(FLOATS, 2):
        for shape in [(5,), ()]:
            x, exponent = (
                rng.uniform(0, 3, 5).astype(first),
                np.array(rng.normal(size=shape), second),
            )
            assert [it.dtype for it in assert_pow(x, exponent)] == [first, second]


@each_float
def test_glu(dtype):
    rng = np.random.default_rng(0)
    for shape, axis in [((2,), 0), ((2, 70), -1), ((3, 4, 5), 1), ((2, 0), 0), ((3, 0), 1)]:
        x = strided(rng, shape, dtype)
        y = assert_exact("glu", x, axis)
        assert_exact("grad.glu", strided(rng, y.shape, dtype), x, axis)


ROW = np.ones(3, FLOAT16)


@pytest.mark.parametrize(
    ("error", "message", "call"),
    [
        (ValueError, "glu: x must have an even length", lambda: halfulp.glu(ROW)),
        (ValueError, "glu: axis", lambda: halfulp.glu(ROW[:2], 1)),
        (ValueError, "glu: x must have at least one axis", lambda: halfulp.glu(ROW[0])),
        (ValueError, "gelu: approximate must be one of", lambda: halfulp.gelu(ROW, "fast")),
        (ValueError, "pow: x and exponent must broadcast", lambda: halfulp.pow(ROW, ROW[:2])),
        (TypeError, "pow: exponent must be a real number", lambda: halfulp.pow(ROW, 1j)),
        (TypeError, "pow: x must be a plain NumPy array", lambda: halfulp.pow(2, 3)),
        (TypeError, "pow: grad_out", lambda: halfulp.grad.pow(ROW.astype(FLOAT64), ROW, ROW)),
    ],
)
def test_errors(error, message, call):
    with pytest.raises(error, match=f"^{message}"):
        call()
