"""The norms on NumPy arrays: against the oracle, against the plain code, and in each tier."""

import numpy as np
import pytest

import halfulp
import halfulp.testing._oracle.norms as oracle
from exactness import assert_exact, assert_same_bits, running_on, settings, slow_results
from norm_samples import FLOAT32, KINDS, NORMS, call_of, plain_call, random_call, values
from samples import BFLOAT16, FLOAT16, FLOATS, HALVES, channels_last, each_float, scrambled

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

each_norm = pytest.mark.parametrize("op", NORMS)
each_vector_dtype = pytest.mark.parametrize("dtype", [*HALVES, FLOAT32], ids=str)
needs_simd = pytest.mark.skipif(halfulp.cpu_target() == "scalar", reason="it has no vector kernels")


def full(*cases):
    return [pytest.param(it, marks=pytest.mark.full) for it in cases]


def quick_and_full(name, quick, slow):
    return pytest.mark.parametrize(name, [quick, *full(slow)])


@each_norm
@each_float
@quick_and_full("count", 12, 100)
def test_random_calls(op, dtype, count):
    rng = np.random.default_rng([NORMS.index(op), FLOATS.index(dtype), count])
    for _ in range(count):
        args, dy = random_call(rng, op, dtype, 30 if dtype.itemsize == 8 else 80)
        assert_exact(op, **args)
        assert_exact(f"grad.{op}", dy, **args)


def assert_as_plain_code(function, *arrays, **args):
    with running_on("scalar", 2):
        expected = function(*arrays, **args)
    for target, threads in settings():
        if target != "scalar":
            with running_on(target, threads):
                assert_same_bits(function(*arrays, **args), expected, f"{target} {threads}")


@each_norm
@each_vector_dtype
@quick_and_full("count", 4, 50)
def test_calls_of_several_tiles_and_blocks(op, dtype, count):
    rng = np.random.default_rng([NORMS.index(op), FLOATS.index(dtype), count])
    for _ in range(count):
        args, dy = random_call(rng, op, dtype, 20000)
        assert_as_plain_code(getattr(halfulp, op), **args)
        assert_as_plain_code(getattr(halfulp.grad, op), dy, **args)


@each_vector_dtype
@pytest.mark.parametrize(("channels", "groups"), [(40, 8), (330, 33), (96, 2)])
def test_groups_of_channels_that_are_last_in_memory(dtype, channels, groups):
    rng = np.random.default_rng(channels)
    for kind in ("normal", "offset", "ties", "special"):
        x, dy = (channels_last(values(rng, (2, channels, 130), dtype, kind)) for _ in range(2))
        args = plain_call("group_norm", x[: 1 + (channels < 50)], rng, groups=groups, eps=0.0)
        assert_as_plain_code(halfulp.group_norm, **args)
        assert_as_plain_code(halfulp.grad.group_norm, dy[: len(args["x"])], **args)


@pytest.mark.parametrize("dtype", [FLOAT16, *full(BFLOAT16, FLOAT32)], ids=str)
def test_groups_of_long_channels(dtype):
    rng = np.random.default_rng(0)
    for kind in ("normal", "offset", "ties", "special"):
        x, dy = (values(rng, (2, 6, 261), dtype, kind) for _ in range(2))
        for op in ("instance_norm", "group_norm"):
            args = plain_call(op, x, rng, eps=0.0)
            assert_as_plain_code(getattr(halfulp, op), **args)
            assert_as_plain_code(getattr(halfulp.grad, op), dy, **args)
        # A gradient that is nearly constant is shifted, and a weight of 0 hides a channel's sums.
        for weight in ([1, 1, 1, 1.25, 1.25, 1.25], [1, 0, 2, np.nan, np.inf, 3]):
            args["weight"] = np.array(weight, dtype)
            assert_as_plain_code(halfulp.grad.group_norm, dy + dtype.type(100), **args)


@pytest.mark.parametrize("dtype", HALVES, ids=str)
@quick_and_full("channels", 1, 12)
def test_inference_on_every_value(dtype, channels):
    rng = np.random.default_rng(channels)
    x = np.tile(np.arange(2**16, dtype=np.uint16).view(dtype), (1, channels, 1))
    for kind in KINDS[:channels]:
        mean, weight, bias = (values(rng, [channels], dtype, kind) for _ in range(3))
        variance = rng.random(channels, np.float32)
        for array in (x, channels_last(x))[:channels]:
            assert_as_plain_code(halfulp.batch_norm, array, mean, variance, weight, bias)


@needs_simd
@each_vector_dtype
def test_the_near_ties_of_a_zero_row_stay_in_the_vector_kernels(dtype):
    # dx is all but 1000 dy, which is a tie for one element in 128.
    dy = values(np.random.default_rng(0), (2, 600), dtype, "normal")
    x = np.zeros_like(dy)
    for eps in (1e-6, 1 / 9, 0.25):
        assert_as_plain_code(halfulp.grad.rms_norm, dy, x, 600, None, eps)
    if halfulp.cpu_target() != "sse4":  # It has no fused multiply and add.
        assert slow_results("grad.rms_norm", dy, x, 600, None, 1e-6)["double_double"] == 0


@pytest.mark.full
@each_vector_dtype
@pytest.mark.parametrize("shape", [(9000, 33), (520, 2048)], ids=str)
def test_rows_of_many_tiles(shape, dtype):
    rng = np.random.default_rng(0)
    x, dy = (values(rng, shape, dtype, "normal") for _ in range(2))
    for op in ("layer_norm", "batch_norm"):
        args = plain_call(op, x, rng, FLOAT32)
        assert_as_plain_code(getattr(halfulp, op), **args)
        assert_as_plain_code(getattr(halfulp.grad, op), dy, **args)


@each_vector_dtype
@quick_and_full("rows", 30, 2000)
def test_enough_elements_to_come_near_ties(dtype, rows):
    rng = np.random.default_rng(0)
    x, dy = (values(rng, (rows, 4, 500), dtype, "normal") for _ in range(2))
    for op in ("layer_norm", "batch_norm"):
        args = plain_call(op, x, rng)
        assert_as_plain_code(getattr(halfulp, op), **args)
        assert_as_plain_code(getattr(halfulp.grad, op), dy, **args)


@pytest.mark.parametrize("op", ["batch_norm", "instance_norm"])
@each_float
def test_running_statistics_are_rounded_once(op, dtype):
    rng = np.random.default_rng(0)
    for kind in KINDS:
        x = scrambled(rng, values(rng, (rng.integers(1, 4), 3, 4), dtype, kind))
        old = [values(rng, [3], FLOATS[rng.integers(4)], it) for it in ("normal", "integers")]
        options = (None, None, True, float(rng.choice([0.1, 0.5, 1, 0, -2])))
        expected = getattr(oracle, op)(x, *old, *options)
        for target, threads in settings():
            running = [np.repeat(it, 2)[::2] for it in old]
            with running_on(target, threads):
                y = getattr(halfulp, op)(x, *running, *options)
            assert_same_bits((y, *running), (expected.result(), *expected.next_running()), kind)


def test_a_running_mean_is_not_rounded_before_it_is_weighted():
    x, mean, variance = np.float16([[2048], [2049 + 1]]), np.float16([-2048]), np.float16([1])
    halfulp.batch_norm(x, mean, variance, training=True, momentum=0.5)
    assert (mean.item(), variance.item()) == (0.5, 1.5)


@pytest.mark.parametrize("channel", [0, 3, 5])
def test_a_tie_in_the_gradient_of_one_channels_bias(channel):
    rng = np.random.default_rng(channel)
    x, dy = rng.standard_normal((2, 2, 6, 64, 70)).astype(BFLOAT16)
    weight = np.full(6, 0.3, BFLOAT16)
    dy[1, channel] = -dy[0, channel]
    expected = dy.astype(np.float64).sum((0, 2, 3)).astype(BFLOAT16)
    for last, rounded in [(1, 256), (3, 260)]:
        dy[:, channel, 0, 0], expected[channel] = (256, last), rounded
        assert_same_bits(halfulp.grad.group_norm(dy, x, 2, weight, weight)[2], expected)


def test_the_gradient_of_a_bias_does_not_stall():
    x = np.tile(np.array([1, -1, 2, 0], BFLOAT16), (4096, 1))
    weight, bias = np.ones(4, BFLOAT16), np.zeros(4, BFLOAT16)
    dx, _, dbias = halfulp.grad.layer_norm(np.ones_like(x), x, 4, weight, bias)
    assert_same_bits((dx, dbias), (np.zeros_like(x), np.full(4, 4096, BFLOAT16)))


def test_nothing_overflows_on_the_way():
    x = np.array([3e38, -3e38] * 40, BFLOAT16)
    for op in ("layer_norm", "rms_norm"):
        assert assert_exact(op, x, 80).tolist() == [1, -1] * 40


@each_norm
@pytest.mark.parametrize("shape", [(0, 4, 3), (2, 0, 3), (2, 4, 0)], ids=str)
def test_empty_arrays(op, shape):
    x = np.zeros(shape, FLOAT16)
    args = plain_call(op, x, np.random.default_rng(0))
    assert_exact(op, **args)
    assert_exact(f"grad.{op}", x, **args)


def test_an_empty_batch_leaves_the_running_statistics():
    running = np.float16([1, 2]), np.float32([3, 4])
    halfulp.batch_norm(np.zeros((0, 2), FLOAT16), *running, training=True)
    assert [it.tolist() for it in running] == [[1, 2], [3, 4]]


def test_results_keep_the_order_of_axes():
    rng = np.random.default_rng(0)
    x = channels_last(values(rng, (2, 4, 3, 5), FLOAT16, "normal"))
    for op in NORMS:
        args = plain_call(op, x, rng)
        assert getattr(halfulp, op)(**args).strides == x.strides
        assert getattr(halfulp.grad, op)(x.copy("C"), **args)[0].strides == x.strides


def test_float16_is_rounded_once_where_float32_would_make_a_tie():
    # The result is 2049 + 2^-20, whose nearest float32 is the tie between 2048 and 2050.
    x, weight, bias = np.float16([1, -1]), np.float32([2**-20] * 2), np.float32([2049] * 2)
    assert assert_exact("layer_norm", x, 2, weight, bias, 0).tolist() == [2050, 2048]


@needs_simd
@each_vector_dtype
def test_each_tier_is_reached(dtype):
    rng = np.random.default_rng(0)
    half = values(rng, (1, 40), dtype, "normal")
    x, ones = np.concatenate([half, -half]), np.ones(40, dtype)
    # The two rows' terms of the weight's gradient cancel, but are not rational.
    counts = slow_results("grad.layer_norm", np.ones_like(x), x, 40, ones)
    assert counts["multiprecision"] == (dtype != FLOAT16)  # Any estimate is below its range.
    assert not assert_exact("grad.layer_norm", np.ones_like(x), x, 40, ones)[1].any()
    # Every other result is a tie.
    x, ulp = np.tile(np.array([1, -1], dtype), 20), float(np.spacing(ones[0]))
    args = (x, 40, ones, ones * dtype.type(ulp / 2), 0)
    counts = slow_results("layer_norm", *args)
    assert (counts["refined_norm"], counts["double_double"], counts["multiprecision"]) == (1, 20, 0)
    assert_exact("layer_norm", *args)


@needs_simd
@each_norm
@each_vector_dtype
def test_ordinary_zeros_and_offsets_stay_in_the_vector_kernels(op, dtype):
    rng, shape = np.random.default_rng(0), (6, 4, 200)
    normal = values(rng, shape, dtype, "normal")
    with_nan = normal.copy()
    with_nan[..., 7] = np.nan
    kinds = ["constant", "offset", "integers", "relu", "outliers"]
    pairs = [(values(rng, shape, dtype, kind), normal) for kind in kinds]
    pairs += [(with_nan, normal), (normal, with_nan), (normal, np.zeros_like(normal))]
    pairs += [(normal, np.broadcast_to(dtype.type(0.3), shape))]

    def as_built(name, shape):
        return np.full(shape, name != "bias", dtype)

    for i, (x, dy) in enumerate(pairs):
        for args in (plain_call(op, x, rng), call_of(op, x, as_built)):
            for counts in (slow_results(op, **args), slow_results(f"grad.{op}", dy, **args)):
                assert counts["multiprecision"] == 0, i
                assert counts["double_double"] <= 2, i


X, THREE = np.ones((2, 3, 4), FLOAT16), np.ones(3, FLOAT16)


@pytest.mark.parametrize(
    ("op", "args", "error", "message"),
    [
        ("layer_norm", (X, 3), ValueError, r"the shape of x must end with normalized_shape \[3\]"),
        ("layer_norm", (X, 4, THREE), ValueError, r"weight must have shape \[4\], got \[3\]"),
        ("layer_norm", (X, 4, None, THREE), ValueError, r"bias must have shape \[4\]"),
        ("layer_norm", (X, 4, None, None, -1), ValueError, "eps must be finite and not negative"),
        ("layer_norm", (X, [1] * 9), ValueError, "normalized_shape must have at most 8 items"),
        ("rms_norm", (X, 4, np.ones(4, int)), TypeError, "the dtype of weight must be"),
        ("rms_norm", (X.astype(int), 4), TypeError, "the dtype of x must be"),
        ("group_norm", (X, 2), ValueError, "num_groups must be positive and divide the 3 channels"),
        ("group_norm", (THREE, 1), ValueError, "x must have a batch and a channel axis"),
        ("group_norm", (X, 1, None, None, 1, "NCHW"), ValueError, "x must have 4 axes"),
        ("group_norm", (np.ones([1] * 8), 1), ValueError, "x must have at most 7 axes"),
        ("batch_norm", (X, None, None), ValueError, "inference needs running_mean and running_var"),
        ("batch_norm", (X, THREE, None), ValueError, "running_mean and running_var must be given"),
        ("instance_norm", (X[..., :1], THREE, THREE), ValueError, "running_var needs more than 1"),
        (
            "instance_norm",
            (X, THREE.copy(), np.broadcast_to(THREE, 3)),
            ValueError,
            "running_var must be writable",
        ),
        ("weight_norm", (X, THREE), ValueError, r"g must have shape \[2\]"),
        ("weight_norm", (X, THREE, 3), ValueError, "axis"),
    ],
)
def test_errors(op, args, error, message):
    with pytest.raises(error, match=f"^{op}: {message}"):
        getattr(halfulp, op)(*args)


@pytest.mark.parametrize("op", ["batch_norm", "instance_norm"])
@pytest.mark.parametrize(
    ("running", "error", "message"),
    [
        ((THREE, THREE[:2]), ValueError, r"running_var must have shape \[3\], got \[2\]"),
        ((THREE[None], THREE), ValueError, r"running_mean must have shape \[3\], got \[1, 3\]"),
        ((THREE, None), ValueError, "running_mean and running_var must be given together"),
        ((THREE.astype(int), THREE), TypeError, "the dtype of running_mean must be a floating"),
    ],
)
def test_a_gradient_in_training_checks_the_running_statistics(op, running, error, message):
    with pytest.raises(error, match=f"^{op}: {message}"):
        getattr(halfulp.grad, op)(X, X, *running, None, None, True)


def test_grad_out_must_be_like_x():
    with pytest.raises(TypeError, match=r"^rms_norm: grad_out must have dtype float16"):
        halfulp.grad.rms_norm(X.astype(FLOAT32), X, 4)
    with pytest.raises(ValueError, match=r"^rms_norm: grad_out must have shape"):
        halfulp.grad.rms_norm(X[:1], X, 4)
