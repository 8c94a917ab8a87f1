import numpy as np
import pytest

import halfulp
from configurations import FORMATS
from exactness import assert_exact, assert_same_bits, running_on, slow_results
from samples import (
    BFLOAT16,
    FLOATS,
    OTHERS,
    any_bits,
    channels_last,
    each_float,
    each_half,
    hurtful,
    random_shape,
    strided,
)

each_vector_dtype = pytest.mark.parametrize("dtype", FLOATS[:3], ids=str)
needs_vectors = pytest.mark.skipif(
    halfulp.cpu_target() == "scalar", reason="the plain code has no tiers"
)


def random_call(rng, most_elements):
    mode = str(rng.choice(["linear", "linear", "linear", "bicubic", "nearest", "nearest-exact"]))
    rank = 2 if mode == "bicubic" else int(rng.integers(1, 4))
    shape = random_shape(rng, rank + 2, most_elements)
    last = bool(rng.integers(2))
    spatial = shape[1:-1] if last else shape[2:]
    args = {"mode": mode, "data_format": FORMATS[rank][last]}
    if rng.random() < 0.5:
        args["size"] = [int(rng.integers(1, rng.choice([4, 2 * n + 2]))) for n in spatial]
    else:
        scales = [0.125, 0.4, 0.5, 0.8, 1, 1.1, 1.5, 2, 2, 3]
        args["scale_factor"] = [rng.choice([s for s in scales if n * s >= 1]) for n in spatial]
        args["recompute_scale_factor"] = bool(rng.random() < 0.2)
    if "nearest" not in mode:
        args["align_corners"] = bool(rng.random() < 0.3)
    return shape[1:] if rng.random() < 0.15 else shape, args


@pytest.mark.parametrize("count", [60, pytest.param(1000, marks=pytest.mark.full)])
@each_vector_dtype
def test_random_calls(dtype, count):
    rng = np.random.default_rng([count, dtype.num])
    for _ in range(count):
        shape, args = random_call(rng, 500)
        x = strided(rng, shape, dtype)
        y = assert_exact("interpolate", x, **args)
        assert_exact("grad.interpolate", strided(rng, y.shape, dtype), x, **args)


def test_float64_is_rounded_once_too():
    rng = np.random.default_rng(0)
    for _ in range(20):
        shape, args = random_call(rng, 100)
        x = hurtful(rng, shape, FLOATS[3], rng.choice(["normal", "ties", "subnormal", "special"]))
        y = assert_exact("interpolate", x, **args)
        assert_exact("grad.interpolate", rng.standard_normal(y.shape), x, **args)


@pytest.mark.parametrize(
    ("shape", "args"),
    [
        ((1, 1, 40, 300), {"scale_factor": 2}),
        ((1, 70, 14, 13), {"size": (19, 20), "align_corners": True}),
        ((1, 65, 5, 60), {"scale_factor": 2}),
        ((1, 2, 300, 400), {"size": (90, 70)}),
        ((1, 1, 20, 20, 20), {"scale_factor": 1.5}),
        ((1, 17, 1100), {"scale_factor": 1.1}),
        ((1, 1, 60, 150), {"size": (70, 290), "mode": "bicubic"}),
        ((1, 65, 1, 300), {"size": (2, 1100), "mode": "nearest"}),
    ],
    ids=str,
)
def test_calls_of_several_tiles(shape, args):
    rng, args = np.random.default_rng(0), {"mode": "linear"} | args
    x = hurtful(rng, shape, BFLOAT16, "normal")
    x = channels_last(x) if shape[1] > 64 else x
    y = assert_exact("interpolate", x, **args)
    assert_exact("grad.interpolate", y, x, **args)


@each_half
@pytest.mark.parametrize("count", [15, pytest.param(300, marks=pytest.mark.full)])
def test_short_periods_with_the_channels_last(count, dtype):
    rng = np.random.default_rng([count, dtype.num])
    for _ in range(count):
        rank = int(rng.integers(1, 4))
        scales = rng.choice([2, 2, 2, 3, 4, 1, 1.5, 0.5, 0.25, 0.75], rank)
        lengths = [4 if scale % 1 else int(rng.integers(1, 7 - rank)) for scale in scales]
        channels = int(rng.choice([19, 64, 261] if rank > 1 else [128, 261]))
        args = {"scale_factor": scales, "mode": rng.choice(["linear", "nearest", "nearest-exact"])}
        args["align_corners"] = args["mode"] == "linear" and rng.random() < 0.3
        x = channels_last(hurtful(rng, (2 if rank == 1 else 1, channels, *lengths), dtype))
        y = assert_exact("interpolate", x, **args)
        assert_exact("grad.interpolate", channels_last(hurtful(rng, y.shape, dtype)), x, **args)


def test_more_bands_than_a_thread_keeps():
    """A ramp stays a ramp, except at its ends."""
    ramp = np.broadcast_to(np.arange(70_000, dtype=np.float32), (1, 16, 70_000))
    with running_on(halfulp.cpu_target()):
        y = halfulp.interpolate(ramp, scale_factor=2, mode="linear")
    assert (y == np.clip(np.arange(140_000) / 2 - 0.25, 0, 69_999)).all()


@each_float
def test_known_values(dtype):
    x = np.array([[[0, 64, 128, 0]]], dtype)
    for args, expected in [
        ({"size": 8}, [0, 0, 64, 64, 128, 128, 0, 0]),
        ({"size": 2}, [0, 128]),
        ({"size": 2, "mode": "nearest-exact"}, [64, 0]),
        ({"scale_factor": 2, "mode": "linear"}, [0, 16, 48, 80, 112, 96, 32, 0]),
        ({"size": 7, "mode": "linear", "align_corners": True}, [0, 32, 64, 96, 128, 64, 0]),
    ]:
        assert assert_exact("interpolate", x, **args).ravel().tolist() == expected
    # Halfway between two pixels, the cubic weights are -3/32, 19/32, 19/32 and -3/32.
    y = assert_exact("interpolate", x[None], (1, 7), mode="bicubic", align_corners=True)
    assert y.ravel().tolist() == [0, 26, 64, 114, 128, 70, 0]


@each_vector_dtype
def test_a_position_far_along_an_axis_keeps_its_fraction(dtype):
    """Output 63 lies at 63 * 2^16 + 63/64, which float32 would round up to the next pixel."""
    x = np.zeros((1, 1, 2**22 + 2), dtype)
    x[..., 63 * 2**16] = 64
    y = halfulp.interpolate(x, 65, mode="linear", align_corners=True)
    assert y.ravel().tolist() == [0] * 63 + [1, 0]


@each_half
def test_a_scale_counts_as_the_float64_that_it_is(dtype):
    """0.8 is a little over 4/5, so an output that would lie on a tie lies just before it."""
    ulp = float(np.spacing(np.ones((), dtype)))
    x = np.array([[[1 + ulp, 1 + 5 * ulp, 0, 0, 0]]], dtype)
    assert assert_exact("interpolate", x, 4, mode="linear").flat[0] == 1 + 2 * ulp
    assert assert_exact("interpolate", x, scale_factor=0.8, mode="linear").flat[0] == 1 + ulp


@each_half
def test_the_gradient_of_one_pixel_counts_every_output(dtype):
    x, dy = np.ones((1, 1, 1, 1), dtype), np.ones((1, 1, 80, 80), dtype)
    for mode in ("bicubic", "bilinear"):
        assert assert_exact("grad.interpolate", dy, x, 80, mode=mode, align_corners=True) == 6400


@each_float
@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_a_pixel_of_no_weight_never_reaches_a_result(mode, dtype):
    x = np.array([[[[1, np.nan, 2], [np.inf, 3, -np.inf]]]], dtype)
    assert_same_bits(assert_exact("interpolate", x, (2, 3), mode=mode), x)
    y = assert_exact("interpolate", x, (3, 5), mode=mode, align_corners=True)
    assert_same_bits(y[..., ::2, ::2], x)


@pytest.mark.parametrize("dtype", OTHERS, ids=str)
def test_nearest_copies_any_dtype(dtype):
    x = any_bits(np.random.default_rng(0), (2, 5, 4, 3), dtype)
    assert_exact("interpolate", x, (7, 2))
    assert_exact("interpolate", x, scale_factor=2, mode="nearest-exact", data_format="NHWC")
    with pytest.raises(TypeError, match=r"^interpolate: the dtype of x must be one of float16"):
        halfulp.interpolate(x, 3, mode="bilinear")


def test_results_keep_the_layout():
    x = channels_last(np.ones((2, 3, 4, 5), BFLOAT16))
    y = halfulp.interpolate(x, 6, mode="bilinear")
    assert y.strides == channels_last(y).strides
    assert halfulp.grad.interpolate(y, x, 6, mode="bilinear").strides == x.strides


def test_time_follows_the_result_when_most_pixels_are_skipped():
    x = np.broadcast_to(np.float16(3), (1, 1, 2**30, 2**30))
    for mode in ("nearest", "bilinear", "bicubic"):
        assert (halfulp.interpolate(x, 3, mode=mode) == 3).all()


@needs_vectors
@each_vector_dtype
@pytest.mark.parametrize("scale", [2, 3, 0.5])
def test_ties_and_zeros_stay_in_the_first_tier(scale, dtype):
    rng, args = np.random.default_rng(0), {"scale_factor": scale, "mode": "bilinear"}
    ties = hurtful(rng, (2, 3, 20, 24), dtype, "ties")
    for x in (ties, np.where(ties > 1, ties, np.zeros_like(ties)), np.full_like(ties, np.nan)):
        y = assert_exact("interpolate", x, **args)
        assert not any(slow_results("interpolate", x, **args).values())
        assert not any(slow_results("grad.interpolate", np.ones_like(y), x, **args).values())


@needs_vectors
@pytest.mark.parametrize("dtype", FLOATS[1:3], ids=str)
@pytest.mark.parametrize("scale", [2, 3])
def test_ties_broken_by_tiny_terms_stay_in_the_vector_tiers(scale, dtype):
    rng, args = np.random.default_rng(0), {"scale_factor": scale, "mode": "bilinear"}
    ties = hurtful(rng, (2, 3, 20, 24), dtype, "ties")
    for sign in (1, -1):
        x = np.where(rng.random(ties.shape) < 0.5, ties, np.array(sign * 2.0**-90, dtype))
        assert_exact("interpolate", x, **args)
        slow = slow_results("interpolate", x, **args)
        assert slow["product_bounds"] > 0
        assert slow["double_double"] == 0


@each_half
@pytest.mark.parametrize("steps", [3, 7, 49])
def test_quotients_that_are_ties_or_next_to_one(steps, dtype):
    # The results between the first two ends are half an ulp or a whole one apart.
    ulp = float(np.spacing(np.array(1, dtype)))
    for scale in (1, 2.0**-14, 2.0**-126):
        ends = np.array([[1, 1 + steps * ulp], [steps * (1 + ulp), 2.0**-40]])
        x = np.tile(scale * np.concatenate([ends, -ends]), (1, 10, 1)).astype(dtype)
        for size in (steps + 1, 2 * steps + 1):
            assert_exact("interpolate", x, size, mode="linear", align_corners=True)


@needs_vectors
def test_cancellation_reaches_the_last_tiers():
    x = np.array([[[[2.0**120, 1], [2.0**-120, -(2.0**120)]]]], BFLOAT16)
    assert assert_exact("interpolate", x, 1, mode="bilinear") == 0.25
    assert slow_results("interpolate", x, 1, mode="bilinear")["double_double"] == 1
    # These weights are no doubles, and each row cancels.
    x = np.array([[[[2.0**120, -(2.0**120)], [2.0**120, -(2.0**120)]]]], BFLOAT16)
    x, args = np.concatenate([x, x + x], 2), {"scale_factor": (1.3, 0.5), "mode": "bicubic"}
    assert not assert_exact("interpolate", x, **args).any()
    assert slow_results("interpolate", x, **args)["double_double"] == 5


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ({}, "give either size or scale_factor"),
        ({"size": 2, "scale_factor": 2}, "give either size or scale_factor"),
        ({"size": (2, 2, 2)}, "size must be one value, or one for each of the 2 spatial axes"),
        ({"size": 0}, "size must be from 1"),
        ({"scale_factor": 0}, "scale_factor must be positive"),
        ({"scale_factor": np.nan}, "scale_factor must be positive"),
        ({"scale_factor": 0.1}, "scale_factor 0.1 must leave from 1"),
        ({"size": 2, "mode": "area"}, "mode must be one of 'nearest', "),
        ({"size": 2, "mode": "trilinear"}, "mode 'trilinear' needs 3 spatial axes, got 2"),
        ({"size": 2, "align_corners": True}, "align_corners does not apply to a nearest mode"),
        ({"size": 2, "mode": "bilinear", "antialias": True}, "antialias must be False"),
        ({"size": 2, "data_format": "NLC"}, "x must have 3 axes for data_format NLC"),
    ],
    ids=str,
)
def test_refusals(args, message):
    with pytest.raises(ValueError, match=f"^interpolate: {message}"):
        halfulp.interpolate(np.ones((1, 2, 3, 4), np.float16), **args)
