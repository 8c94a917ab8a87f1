"""Every family past 2^31 elements, forward and backward. This takes 13 GiB: see `make test-large`.

Most inputs repeat a block whose size is no power of two. The result then repeats too, between its
ends, so the oracle's answer for three blocks gives every element.
"""

import math
from operator import attrgetter

import numpy as np
import pytest

import halfulp
from exactness import assert_same_bits
from halfulp.testing import _oracle as oracle
from samples import BFLOAT16, FLOAT16, bits, hurtful

ELEMENTS = 2**31 + 2**27
BLOCK = 48 * 1001


def normal(size, dtype, seed=0):
    return hurtful(np.random.default_rng(seed), (size,), dtype, "normal")


def repeating(block, shape):
    array = np.empty(math.prod(shape), block.dtype)
    whole = array.size - array.size % block.size
    bits(array[:whole]).reshape(-1, block.size)[:] = bits(block)
    array[whole:] = block[: array.size - whole]
    return array.reshape(shape)


def assert_stretched(got, short, period, rise=0):
    """`got` is `short` with its second period repeated, and `rise` higher each time."""
    got, short = bits(got).ravel(), bits(short).ravel()
    repeats, rest = divmod(got.size - short.size, period)
    assert rest == 0
    assert repeats > 1000
    assert_same_bits(got[:period], short[:period])
    for i in range(repeats):
        part, expected = got[(1 + i) * period :][:period], short[period : 2 * period]
        assert np.array_equal(part, expected + i * rise if rise else expected), f"period {1 + i}"
    assert_same_bits(got[(1 + repeats) * period :], short[period:] + repeats * rise)


def one_row(blocks):
    return (1, 1, blocks * BLOCK)


def images(blocks):
    return (blocks, 33, 38, 34)


# The op, x's shape for a number of blocks, and the other arguments.
CASES = {
    "overlapping averages": ("avg_pool2d", images, {"kernel_size": 3, "stride": 1, "padding": 1}),
    "averages side by side": ("avg_pool2d", images, {"kernel_size": 2}),
    "averages of one row": ("avg_pool1d", one_row, {"kernel_size": 3, "stride": 1}),
    "maxima, channels last": (
        "max_pool2d",
        images,
        {"kernel_size": 3, "stride": 1, "padding": 1, "data_format": "NHWC"},
    ),
    "maxima of one row": ("max_pool1d", one_row, {"kernel_size": 3, "stride": 2}),
    "pad images": ("pad", images, {"pad": [1, 2, 0, 1], "mode": "reflect"}),
    "pad one row": ("pad", one_row, {"pad": [70, 3], "mode": "circular"}),
    "frame each row": ("frame", lambda n: (n, BLOCK), {"frame_length": 400, "hop_length": 336}),
    "frame one row": ("frame", one_row, {"frame_length": 400, "hop_length": 336, "axis": 2}),
    "lgamma": ("lgamma", one_row, {}),
}


@pytest.mark.parametrize("backward", [False, True], ids=["forward", "backward"])
@pytest.mark.parametrize("case", CASES)
def test_one_input(case, backward):
    op, shape_of, options = CASES[case]
    dtype = [FLOAT16, BFLOAT16][list(CASES).index(case) % 2]
    x_block = normal(math.prod(shape_of(1)), dtype)
    blocks = ELEMENTS // x_block.size
    y3, y4 = (getattr(oracle, op)(repeating(x_block, shape_of(n)), **options) for n in (3, 4))
    dy_block = normal(y4.size - y3.size, dtype, seed=1)

    def y_shape(n):
        return tuple(a + (n - 3) * (b - a) for a, b in zip(y3.shape, y4.shape, strict=True))

    def run(module, n):
        if not backward:
            return getattr(module, op)(repeating(x_block, shape_of(n)), **options)
        x = np.broadcast_to(x_block[0], shape_of(n))  # Spares memory where only its shape counts.
        if "max" in op or op == "lgamma":
            x = repeating(x_block, x.shape)
        return attrgetter(f"grad.{op}")(module)(repeating(dy_block, y_shape(n)), x, **options)

    got = run(halfulp, blocks)
    assert got.shape == (shape_of if backward else y_shape)(blocks)
    assert_stretched(got, run(oracle, 3), (x_block if backward else dy_block).size)


def test_indices():
    block, blocks = normal(BLOCK, FLOAT16), ELEMENTS // BLOCK
    dy_block = normal(BLOCK // 24, FLOAT16, seed=1)

    def run(module, n):
        x = repeating(block, one_row(n))
        y, indices = module.max_pool1d(x, 30, 24, return_mask=True)
        dy = repeating(dy_block, y.shape)
        return indices, module.grad.max_pool1d(dy, x, 30, 24, indices=indices)

    (indices, dx), (short_indices, short_dx) = run(halfulp, blocks), run(oracle, 3)
    assert_stretched(indices, short_indices, dy_block.size, rise=BLOCK)
    assert_stretched(dx, short_dx, BLOCK)


def test_one_window():
    block = normal(BLOCK, BFLOAT16)
    x = repeating(block, one_row(ELEMENTS // BLOCK))
    mean = oracle.adaptive_avg_pool1d(block[None, None], 1)
    assert_same_bits(halfulp.adaptive_avg_pool1d(x, 1), mean)
    x[..., -5] = 99
    y, index = halfulp.adaptive_max_pool1d(x, 1, return_mask=True)
    assert (float(y.item()), index.item()) == (99, x.size - 5)
    dx = halfulp.grad.adaptive_max_pool1d(y, x, 1)
    assert (np.count_nonzero(bits(dx)), float(dx[0, 0, -5])) == (1, 99)


def test_the_gradient_of_one_average():
    x = np.broadcast_to(np.zeros((), BFLOAT16), (1, 1, ELEMENTS))
    dx = halfulp.grad.adaptive_avg_pool1d(np.full((1, 1, 1), 3 * ELEMENTS, BFLOAT16), x, 1)
    assert bits(dx).min() == bits(dx).max() == bits(np.array(3, BFLOAT16))


def test_one_sum():
    """One more term than a tie, which would go to 2^31."""
    width = 2**31 + 2**23
    x = np.ones(2, BFLOAT16)
    y = halfulp.pad(x, [0, width], "edge")
    assert halfulp.grad.pad(y, x, [0, width], "edge").astype(float).tolist() == [1, 2**31 + 2**24]


def test_masked_select():
    block, blocks = normal(BLOCK, FLOAT16), ELEMENTS // BLOCK
    keeps = np.random.default_rng(0).random(BLOCK) < 0.98
    x, mask = repeating(block, (blocks * BLOCK,)), repeating(keeps, (blocks * BLOCK,))
    y = halfulp.masked_select(x, mask)
    assert y.size == blocks * keeps.sum() > 2**31
    short = np.tile(block, 3), np.tile(keeps, 3)
    short_y = oracle.masked_select(*short)
    assert_stretched(y, short_y, int(keeps.sum()))
    x = np.broadcast_to(block[0], x.shape)
    dx = halfulp.grad.masked_select(y, x, mask)
    assert_stretched(dx, oracle.grad.masked_select(short_y, *short), BLOCK)


def test_isclose_and_allclose():
    blocks = normal(BLOCK, BFLOAT16), normal(BLOCK, BFLOAT16, seed=1)
    x, y = (repeating(block, one_row(ELEMENTS // BLOCK)) for block in blocks)
    short = oracle.isclose(*(np.tile(block, 3) for block in blocks), 1.0)
    assert_stretched(halfulp.isclose(x, y, 1.0), short, BLOCK)
    assert halfulp.allclose(x, y, atol=20)
    y[..., -1] = 99
    assert not halfulp.allclose(x, y, atol=20)


def test_cast():
    block = normal(BLOCK, FLOAT16)
    y = halfulp.cast(repeating(block, one_row(ELEMENTS // BLOCK)), BFLOAT16)
    short = oracle.cast(np.tile(block, 3), BFLOAT16)
    assert_stretched(y, short, BLOCK)
    assert_stretched(halfulp.cast(y, FLOAT16), oracle.cast(short, FLOAT16), BLOCK)


def test_eye():
    y = halfulp.eye(47_000, 48_000, k=5, dtype=FLOAT16)
    assert np.count_nonzero(bits(y)) == 47_000
    assert (y.diagonal(5) == 1).all()
