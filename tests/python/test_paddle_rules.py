"""Paddle's float32 kernels show what its arguments mean, and where halfulp's functions differ."""

import functools

import numpy as np
import paddle
import pytest
from paddle.nn import functional

import halfulp
import halfulp.paddle
from halfulp.testing import _oracle as oracle
from paddle_modes import eager
from samples import each_half

INF, NAN = np.inf, np.nan
LOWEST = np.finfo(np.float32).min
SIGNAL = np.array([[[1, 2, 3, 4, 5]]], np.float32)


@pytest.fixture(autouse=True)
def _enabled():
    halfulp.paddle.enable()


def assert_as_float32(function, x, dtype, rng):
    """x holds small integers, whose float32 quotients round to half as the exact ones do."""
    y = eager(function, x)[0]
    # Every divisor goes into these, so Paddle's gradient is an integer but for its own rounding.
    dy = rng.choice(np.float32([1080, 2160, -1080]), y.shape)
    *results, dx = eager(function, x, dy=dy)
    expected = [oracle.cast(y, dtype), *results[1:], oracle.cast(np.rint(dx), dtype)]
    got = eager(function, x.astype(dtype), dy=dy.astype(dtype))
    for ours, paddles in zip(got, expected, strict=True):
        assert ours.dtype == paddles.dtype
        np.testing.assert_array_equal(
            ours.astype(float), paddles.astype(float), f"{function} of {x.shape}", strict=True
        )


def random_pool(rng):
    """Many of these have windows that miss the data."""
    rank, kind = int(rng.integers(1, 4)), str(rng.choice(["avg", "max"]))
    shape = [2, *rng.integers(3, 8, rank + 1)]

    def each(low, high, count=rank):
        return rng.integers(low, high + 1, count).tolist()

    args = {"kernel_size": each(1, 3), "stride": each(1, 4), "ceil_mode": bool(rng.integers(2))}
    args["padding"] = each(0, rng.choice([1, 2, 5]), rank * rng.integers(1, 3))
    if rng.random() < 0.2:
        args["padding"] = "SAME"
    if kind == "avg":
        args["exclusive"] = bool(rng.integers(2))
        if rng.random() < 0.1:
            args["padding"] = each(-1, 0)
            shape = [length + 2 for length in shape]
    if rank > 1 and rng.random() < 0.5:
        args["data_format"] = ["NHWC", "NDHWC"][rank - 2]
    return functools.partial(getattr(functional, f"{kind}_pool{rank}d"), **args), shape


@each_half
@pytest.mark.parametrize("count", [150, pytest.param(5000, marks=pytest.mark.full)])
def test_windows_and_divisors_are_paddles(count, dtype):
    rng = np.random.default_rng(count)
    for _ in range(count):
        function, shape = random_pool(rng)
        assert_as_float32(function, np.float32(rng.integers(-9, 10, shape)), dtype, rng)


@each_half
@pytest.mark.parametrize("rank", [1, 2, 3])
def test_masks_are_paddles(rank, dtype):
    """Forward only: for a window that misses the data, Paddle's gradient writes at index -1."""
    rng = np.random.default_rng(rank)
    for _ in range(30):
        x = np.float32(rng.integers(-9, 10, [2, *rng.integers(3, 8, rank + 1)]))
        kernel, stride, padding = rng.integers([[1], [1], [0]], [[4], [5], [4]], (3, rank)).tolist()
        function = functools.partial(
            getattr(functional, f"max_pool{rank}d"),
            **{"kernel_size": kernel, "stride": stride, "padding": padding},
            **{"return_mask": True, "ceil_mode": bool(rng.integers(2))},
        )
        (y, mask), (ours, our_mask) = eager(function, x), eager(function, x.astype(dtype))
        np.testing.assert_array_equal(np.float32(ours), np.where(y == LOWEST, -INF, y))
        np.testing.assert_array_equal(our_mask, mask, str(function), strict=True)


@each_half
@pytest.mark.parametrize("shape", [(1, 2, 0, 3), (0, 2, 3, 3), (1, 2, 2, 0, 3), (1, 0, 3, 3, 3)])
def test_empty_inputs_give_paddles_results(shape, dtype):
    rank = len(shape) - 2
    for op, args in [
        (f"avg_pool{rank}d", (2, 1, 1)),
        (f"max_pool{rank}d", (2, 1, 1)),
        (f"max_pool{rank}d", (2, 1, 1, True)),
        (f"adaptive_avg_pool{rank}d", (2,)),
        (f"adaptive_max_pool{rank}d", (2, True)),
        ("pad", ([1] * 2 * rank, "reflect", 2.0)),
    ]:

        def function(x, op=op, args=args):
            return getattr(functional, op)(x, *args)

        assert_as_float32(function, np.zeros(shape, np.float32), dtype, np.random.default_rng(0))


@each_half
@pytest.mark.parametrize(
    "function",
    [
        functools.partial(functional.avg_pool1d, kernel_size=6, stride=2, exclusive=False),
        functools.partial(functional.adaptive_avg_pool1d, output_size=0),
        functools.partial(functional.adaptive_avg_pool1d, output_size=8),
        *(
            functools.partial(functional.pad, pad=pad, mode=mode, value=7.0)
            for mode in ("constant", "reflect", "replicate", "circular")
            for pad in ([-1, 3], [4, -2])
        ),
        functools.partial(functional.pad, pad=[11, 7], mode="circular"),
        functools.partial(functional.pad, pad=[1, 0, 0, 2]),
        functools.partial(functional.pad, pad=[1, 0, 0, 2, 0, 3], pad_from_left_axis=False),
        functools.partial(functional.pad, pad=[0, 2], mode="replicate", data_format="NLC"),
    ],
    ids=lambda function: f"{function.func.__name__}{list(function.keywords.values())}",
)
def test_odd_arguments_mean_what_they_do_in_paddle(function, dtype):
    assert_as_float32(function, SIGNAL, dtype, np.random.default_rng(0))


# The op, its arrays and other arguments. Then the results of halfulp's own function, of Paddle's
# float32 kernel, and of Paddle's function on halfulp's kernel.
PAST_THE_DATA = {"kernel_size": 2, "stride": 2, "padding": 1, "ceil_mode": True}
DIFFERENCES = {
    "a maximum past the data": (
        ("max_pool1d", [SIGNAL], PAST_THE_DATA),
        ([1, 3, 5], [1, 3, 5, LOWEST], [1, 3, 5, -INF]),
    ),
    "an average past the data": (
        ("avg_pool1d", [SIGNAL], PAST_THE_DATA),
        ([1, 2.5, 4.5], [1, 2.5, 4.5, NAN], [1, 2.5, 4.5, NAN]),
    ),
    "the inclusive divisor with lopsided padding": (
        ("avg_pool1d", [SIGNAL], {"kernel_size": 4, "padding": [0, 3], "exclusive": False}),
        ([2.5, 1.25], [2.5, 5], [2.5, 5]),
    ),
    "the default divisor": (
        ("avg_pool1d", [SIGNAL], {"kernel_size": 2, "padding": 1}),
        ([1, 2.5, 4.5],) * 3,
    ),
    "NaN in a maximum": (
        ("max_pool1d", [[[[NAN, 1, 2, NAN]]]], {"kernel_size": 2}),
        ([NAN, NAN], [1, NAN], [NAN, NAN]),
    ),
    "a maximum of -inf": (
        ("max_pool1d", [[[[-INF, -INF]]]], {"kernel_size": 2}),
        ([-INF], [LOWEST], [-INF]),
    ),
    "pad with a pair for every axis": (
        ("pad", [[[1, 2]]], {"pad": [1, 0, 0, 0]}),
        ([0, 1, 2], [0, 0, 1, 2], [0, 0, 1, 2]),
    ),
    "isclose to an infinity": (
        ("isclose", [[1, -INF], [INF, INF]], {}),
        ([False, False], [True, True], [False, False]),
    ),
}


@each_half
@pytest.mark.parametrize(("call", "results"), DIFFERENCES.values(), ids=DIFFERENCES)
def test_the_documented_differences(call, results, dtype):
    op, arrays, args = call
    theirs = functools.partial(getattr(paddle if op == "isclose" else functional, op), **args)
    halves = [np.array(array, dtype) for array in arrays]
    got = (
        getattr(halfulp, op)(*halves, **args),
        *eager(theirs, *map(np.float32, halves)),
        *eager(theirs, *halves),
    )
    for result, expected in zip(got, results, strict=True):
        np.testing.assert_array_equal(np.float32(result).ravel(), np.float32(expected))
