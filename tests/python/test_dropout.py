import numpy as np
import pytest

import halfulp
from exactness import assert_exact, assert_same_bits, running_on, slow_results
from halfulp.testing._oracle.dropout_mask import philox
from samples import (
    BFLOAT16,
    FLOAT16,
    bits,
    channels_last,
    each_float,
    each_half,
    every_value,
    hurtful,
    random_shape,
    strided,
)

# Most of these put x / (1 - p) just beside a tie for many x.
PROBABILITIES = [0.1, 0.2, 0.25, 1 / 3, 0.5, 0.6, 0.9, 2.0**-24, 2.0**-11, 1e-300, 1 - 2.0**-9]


def test_the_oracles_generator_gives_a_published_answer():
    words = philox([0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344], [0xA4093822, 0x299F31D0])
    assert words == [0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1]


@each_float
def test_random_calls(dtype):
    rng = np.random.default_rng(dtype.num)
    for _ in range(40):
        shape = random_shape(rng, int(rng.integers(5)), 1000)
        shared = [axis for axis in range(-len(shape), 0) if rng.random() < 0.2]
        p = float(rng.choice([*PROBABILITIES, 0, 1, rng.random()]))
        args = {"p": p, "shared_axes": shared, "key": int(rng.integers(-(2**63), 2**63))}
        x = strided(rng, shape, dtype)
        assert_exact("dropout", x, **args)
        assert_exact("grad.dropout", strided(rng, shape, dtype), x, **args)


@each_half
@pytest.mark.parametrize(
    "p", [0.2, *(pytest.param(p, marks=pytest.mark.full) for p in PROBABILITIES if p != 0.2)]
)
def test_every_value(p, dtype):
    """One draw decides on all the values, and some key keeps them."""
    x = every_value(dtype)
    key = next(k for k in range(10**5) if halfulp.dropout(np.ones(1, dtype), p, key=k))
    assert_exact("dropout", x, p, shared_axes=0, key=key)


@pytest.mark.parametrize("count", [2**12, pytest.param(2**19, marks=pytest.mark.full)])
def test_the_vector_kernel_agrees_with_the_plain_code_in_float32(count):
    rng = np.random.default_rng(0)
    x = rng.uniform(1, 2, count).astype(np.float32)
    # These put the factor an ulp or two from the ratio of some x and a tie.
    ties = (rng.integers(2**24, 2**25, 4) | 1) * 2.0**-23
    nudged = [np.nextafter(1 - float(x[0]) / t, side) for t in ties for side in (0, 1)]
    x[:64] = x[0]
    for p in [*PROBABILITIES, *nudged]:
        assert halfulp.cpu_target() == "scalar" or not any(
            slow_results("dropout", x, p, key=1).values()
        )
        with running_on("scalar"):
            expected = halfulp.dropout(x, p, key=1)
        assert_same_bits(halfulp.dropout(x, p, key=1), expected, p)


def test_the_mask_follows_logical_indices_across_tiles():
    x = hurtful(np.random.default_rng(0), (2, 70, 17, 19), BFLOAT16, "normal")
    for shared in [(), (2, 3), (1,)]:
        expected = assert_exact("dropout", x, shared_axes=shared, key=3)
        for laid_out in (channels_last(x), np.asfortranarray(x)):
            y = halfulp.dropout(laid_out, shared_axes=shared, key=3)
            assert_same_bits(y, expected)
            assert y.strides == laid_out.strides


@pytest.mark.parametrize("p", [0.01, 0.3, 0.9])
def test_elements_are_dropped_at_the_rate_and_independently(p):
    count = 1 << 18
    ones = np.ones(count, FLOAT16)
    first, second = (halfulp.dropout(ones, p, key=key) == 0 for key in (1, 2))
    for events, rate in [(first, p), (first & second, p * p), (first & np.roll(first, 1), p * p)]:
        assert abs(events.mean() - rate) < 5 * np.sqrt(3 * rate * (1 - rate) / count)


@each_float
def test_a_dropped_element_is_zero_whatever_it_held(dtype):
    x = np.resize(np.array([np.nan, np.inf, -np.inf, -1], dtype), 200)
    dropped = halfulp.dropout(np.ones_like(x), key=5) == 0
    assert dropped.any()
    assert not bits(assert_exact("dropout", x, key=5)[dropped]).any()
    assert not bits(assert_exact("dropout", x, 1, key=5)).any()


def test_it_takes_one_draw_from_the_global_generator_and_only_in_training():
    x = np.ones(100, FLOAT16)
    np.random.seed(0)
    keys = np.random.randint(2**63 - 1, size=2, dtype=np.int64)
    np.random.seed(0)
    assert_same_bits(halfulp.dropout(x, training=False), x)
    assert_same_bits(halfulp.dropout(x, 0), x)
    assert_same_bits(halfulp.dropout(x), halfulp.dropout(x, key=keys[0]))
    assert_same_bits(halfulp.dropout(x), halfulp.dropout(x, key=keys[1:]))


@pytest.mark.parametrize(
    ("args", "error", "message"),
    [
        ({"p": 1.5}, ValueError, "p must be from 0 to 1, got 1.5"),
        ({"p": np.nan, "training": False}, ValueError, "p must be from 0 to 1"),
        ({"shared_axes": 2}, ValueError, "axis must be from -2 to 1, got 2"),
        ({"key": 1.0}, TypeError, "key must be an integer"),
        ({"key": np.zeros(2, np.int64)}, ValueError, "key must have one element"),
        ({"key": np.zeros(1, np.int32)}, TypeError, "key must be int64"),
    ],
    ids=str,
)
def test_refusals(args, error, message):
    with pytest.raises(error, match=f"^dropout: {message}"):
        halfulp.dropout(np.ones((2, 3), FLOAT16), **args)


def test_the_gradient_needs_the_key():
    x = np.ones(3, FLOAT16)
    with pytest.raises(TypeError, match=r"^dropout: its gradient needs the key"):
        halfulp.grad.dropout(x, x)
