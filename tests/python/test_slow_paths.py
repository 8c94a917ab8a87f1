"""Each slow path is reached, on every SIMD target, and is right; ordinary data rarely needs one."""

from operator import attrgetter

import numpy as np
import pytest

import halfulp
from exactness import assert_exact, assert_same_bits, running_on, slow_results
from halfulp.testing import _oracle as oracle
from samples import BFLOAT16, FLOAT16, each_half, each_narrow, every_value, hurtful


def row(values, dtype, repeats=1):
    return np.tile(np.array(values, np.float64).astype(dtype), (1, 1, repeats))


BIG = 2.0**100
CANCELLING = row([BIG, 1, -BIG], BFLOAT16, 50)
# Only one sum of three cancels, so its vector is not worth a pass by bands.
ONE_CANCELLING = row([BIG, 1, -BIG] + [0] * 1497, BFLOAT16)
PEAK = row([0] * 76 + [1] + [0] * 73, BFLOAT16)
WIDE_CANCELLING, WIDE_PEAK = CANCELLING.astype(np.float32), PEAK.astype(np.float32)
# These cancel once they are divided by the 31 and 33 taps of their windows.
DIVISORS = row([0] * 30 + [31 * BIG, 1, -33 * BIG] + [0] * 76, BFLOAT16)

CALLS = {
    "float32 is too narrow": (
        "double_sum",
        "avg_pool1d",
        row([2**15, 2**-10, -(2**15)], FLOAT16, 500),
        3,
    ),
    "a small array": ("exact_sum", "avg_pool1d", row([BIG, 1, -BIG], BFLOAT16), 3),
    "a stencil": ("exact_sum", "avg_pool1d", ONE_CANCELLING, 3),
    "many lanes": ("banded_sum", "avg_pool1d", np.tile(CANCELLING, 10), 3),
    "pairs": ("banded_sum", "avg_pool2d", row([[BIG, 1], [-BIG, 0]], BFLOAT16, 500), 2),
    "columns": ("banded_sum", "avg_pool2d", CANCELLING.repeat(5, axis=1), 3, 1),
    "a weighted stencil": (
        "exact_sum",
        "grad.avg_pool1d",
        row([BIG, 1, -BIG], BFLOAT16),
        row([0, 0, 0], BFLOAT16),
        3,
        1,
        1,
    ),
    "a wide window": ("exact_sum", "adaptive_avg_pool1d", np.tile(CANCELLING, 4), 1),
    "a float32 stencil": ("exact_sum", "avg_pool1d", ONE_CANCELLING.astype(np.float32), 3),
    "a sweep": ("exact_sum", "avg_pool1d", ONE_CANCELLING.astype(np.float32), 75, 1),
    "a sweep in bands": ("banded_sum", "avg_pool1d", np.tile(CANCELLING, (32, 2)), 150, 1),
    "float32 in bands": ("banded_sum", "avg_pool1d", np.tile(WIDE_CANCELLING, (32, 1)), 3, 1),
    "float32 scattered": ("exact_sum", "grad.max_pool1d", WIDE_CANCELLING, WIDE_PEAK, 3, 1, 1),
    "a float32 border": (
        "exact_sum",
        "grad.pad",
        WIDE_CANCELLING,
        row([0], np.float32),
        [75, 74],
        "edge",
    ),
    "sliding": ("exact_sum", "avg_pool1d", np.tile(CANCELLING, 4), 450, 1),
    "a sweep backward": (
        "rational_sum",
        "grad.avg_pool1d",
        DIVISORS,
        row([0] * 60, BFLOAT16),
        50,
        1,
        49,
    ),
    "a maximum's stencil": ("exact_sum", "grad.max_pool1d", CANCELLING, PEAK, 3, 1, 1),
    "a scatter": ("exact_sum", "grad.max_pool1d", CANCELLING, PEAK, 99, 1, 49),
    "a border": ("exact_sum", "grad.pad", CANCELLING, row([0], BFLOAT16), [75, 74], "edge"),
    "overlapping frames": (
        "exact_sum",
        "grad.frame",
        np.broadcast_to(CANCELLING[0, 0, :3, None], (3, 50)),
        row([0] * 52, BFLOAT16)[0, 0],
        3,
        1,
    ),
    "a table": (
        "table_product",
        "grad.lgamma",
        np.full(3000, 3, FLOAT16),
        every_value(FLOAT16)[15000:18000],
    ),
    "the tolerance itself": ("isclose", "isclose", row([3], FLOAT16), row([2], FLOAT16), 0.5, 0),
}


@pytest.mark.parametrize("name", CALLS)
def test_slow_path_is_reached(name):
    path, op, *args = CALLS[name]
    assert_exact(op, *args)
    for target in halfulp.cpu_targets()[:-1]:
        assert slow_results(op, *args, target=target)[path] > 0, target


@pytest.mark.parametrize("dtype", [BFLOAT16, np.float32], ids=str)
@pytest.mark.parametrize("kernel", [3, 4])
def test_bands_keep_subnormals_weights_and_infinities(kernel, dtype):
    rng = np.random.default_rng(kernel)
    shape = (1, 9, 12, 40)
    x = np.ldexp(rng.uniform(-2, 2, shape), rng.integers(-150, 127, shape)).astype(dtype)
    x[:, :, 1::2] = -x[:, :, ::2]
    x[0, 4, 5, :3] = np.inf, -np.inf, np.nan
    args = {"kernel_size": (2, kernel), "stride": 1, "padding": 1, "data_format": "NHWC"}
    dy = np.concatenate([x, x[:, :1]], 1)[:, :, : 15 - kernel]
    for call in [("avg_pool2d", x), ("grad.avg_pool2d", dy, x)]:
        assert_exact(*call, **args)
        for target in halfulp.cpu_targets()[:-1]:
            assert slow_results(*call, target=target, **args)["banded_sum"] > 0, target


@pytest.mark.parametrize("dtype", [BFLOAT16, np.float32], ids=str)
@pytest.mark.parametrize("sign", [1, -1])
def test_a_band_that_outgrows_a_double_is_not_taken_for_exact(sign, dtype):
    # The large terms add up to 2^16 of the band's top, beside which a double loses the last term.
    width, fraction = (32, 7) if dtype == BFLOAT16 else (16, 23)
    large = [1.5 * 2.0**width] * 32000
    terms = [BIG, *large, 2 + 2.0 ** (1 - fraction), *np.negative(large), -BIG]
    dy = np.tile(sign * np.array(terms).astype(dtype)[:, None], 32)
    dx = halfulp.grad.pad(dy, dy[:1], [0, 0, 0, len(terms) - 1], "edge")
    assert_same_bits(dx, dy[32001:32002])


def test_an_overflow_does_not_turn_an_infinity_into_nan():
    x = row([3e38, 3e38, -np.inf, -3e38, -3e38, np.inf], BFLOAT16, 40)
    assert np.isinf(assert_exact("avg_pool1d", x, 3)).all()
    for sign in (1, -1):
        wide = sign * row([3e38] * 2999 + [-np.inf], BFLOAT16)
        assert np.isinf(assert_exact("adaptive_avg_pool1d", wide, 1)).all()


@each_narrow
@pytest.mark.parametrize("values", ["normal", "ties"])
def test_ordinary_data_stays_on_the_fast_path(values, dtype):
    x = hurtful(np.random.default_rng(0), (1, 64, 40, 40), dtype, values)
    for call in [("avg_pool2d", x, 3, 1, 1), ("grad.avg_pool2d", x, x, 3, 1, 1)]:
        counts = slow_results(*call)
        assert counts["double_sum"] < x.size / 100
        assert counts["exact_sum"] == 0


# Each has large overlapping windows. Those with one plane take the sliding method, and most of the
# others the sweeps. In an axis of odd length, the middle position's terms cancel only across the
# two borders.
ALTERNATING = {
    "one plane": ("avg_pool2d", (1, 1, 70, 72), (32, 1, 16), {}),
    "many planes": ("avg_pool2d", (1, 32, 50, 52), (24, 1, 12), {}),
    "one odd plane": ("avg_pool2d", (1, 1, 41, 43), (32, 1, 16), {}),
    "many odd planes": ("avg_pool2d", (1, 32, 29, 31), (24, 1, 12), {}),
    "inclusive": ("avg_pool2d", (1, 1, 70, 72), (30, 1, 15), {"exclusive": False}),
    "strided": ("avg_pool2d", (1, 1, 150, 150), (72, 3, 36), {}),
    "a row": ("avg_pool1d", (1, 1, 701), (400, 1, 200), {}),
    "many rows": ("avg_pool1d", (1, 32, 301), (200, 1, 100), {}),
    "a volume": ("avg_pool3d", (1, 1, 34, 21, 34), (16, 1, 8), {}),
    "adaptive": ("adaptive_avg_pool2d", (1, 2, 3, 5), ((220, 232),), {}),
}


def alternations(shape, dtype, magnitude):
    """Signs that alternate along each spatial axis in turn, and then along all of them."""
    positions = np.indices(shape)[2:]
    for position in [*positions, positions.sum(axis=0)]:
        yield (magnitude * (1 - 2 * (position % 2))).astype(dtype)


@each_half
@pytest.mark.parametrize("name", ALTERNATING)
def test_exact_zeros_need_no_exact_sums(name, dtype):
    op, shape, args, kwargs = ALTERNATING[name]
    magnitude = [1, 0.3, 3e-5][list(ALTERNATING).index(name) % 3]
    x = np.zeros(shape, dtype)
    y_shape = getattr(halfulp, op)(x, *args, **kwargs).shape
    calls = [(op, values) for values in alternations(shape, dtype, magnitude)]
    calls += [(f"grad.{op}", dy, x) for dy in alternations(y_shape, dtype, magnitude)]
    zeros = 0
    for function, *arrays in calls:
        # All planes are alike, so the oracle needs only one.
        expected = attrgetter(function)(oracle)(*(a[:, :1] for a in arrays), *args, **kwargs)
        zeros += np.count_nonzero(expected == 0) * function.startswith("grad")
        for target in halfulp.cpu_targets()[:-1]:
            with running_on(target):
                got = attrgetter(function)(halfulp)(*arrays, *args, **kwargs)
            assert_same_bits(got, np.broadcast_to(expected, got.shape), target)
            counts = slow_results(function, *arrays, *args, target=target, **kwargs)
            assert counts["exact_sum"] == 0, (function, target)
    assert zeros > 0


@pytest.mark.parametrize("planes", [1, 32])
def test_a_sum_that_cancels_down_the_columns_is_tried_again(planes):
    # Along a row, the small columns are lost beside the large ones, even in a double.
    columns = 2.0 ** np.random.default_rng(0).integers(-100, 100, 60)
    signs = np.resize([1, -1], (60, 1))
    x = np.broadcast_to((signs * columns).astype(BFLOAT16), (1, planes, 60, 60))
    for target in halfulp.cpu_targets()[:-1]:
        counts = slow_results("avg_pool2d", x, 38, 1, target=target)
        assert counts["banded_sum"] + counts["reordered_sum"] > 0
        assert counts["exact_sum"] == 0
        with running_on(target):
            assert_same_bits(halfulp.avg_pool2d(x, 38, 1), np.zeros((1, planes, 23, 23), BFLOAT16))
