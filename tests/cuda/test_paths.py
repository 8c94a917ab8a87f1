"""Shapes and values that reach each kernel, and each slow path within one."""

import mmap

import numpy as np
import pytest
from comparison import assert_same, assert_same_pool
from devices import Emulator

from samples import BFLOAT16, FLOAT16, channels_last, each_half, hurtful

pytestmark = pytest.mark.filterwarnings("ignore:overflow encountered")

MAP_NORESERVE = 0x4000  # Python names it from 3.13 on.


def assert_ran(device, kernel):
    if isinstance(device, Emulator):
        names = {name for _, _, name in device.journal()}
        assert any(kernel in name for name in names), names


# The rank of the pooling, x's shape, the arguments, and the kernel for the forward pass.
POOLS = {
    "a stem": (2, (1, 8, 40, 42), {"kernel_size": 3, "stride": 2, "padding": 1}, "TileKernel"),
    "many bundles": (2, (45, 24, 3, 3), {"kernel_size": 2, "stride": 1}, "TileKernel"),
    "long rows": (1, (1, 3, 2500), {"kernel_size": 4, "stride": 3}, "TileKernel"),
    "a video": (3, (1, 8, 6, 17, 20), {"kernel_size": 3, "stride": 2, "padding": 1}, "TileKernel"),
    "teams": (2, (3, 16, 7, 7), {"output_size": 1}, "TileKernel"),
    "uneven teams": (2, (1, 8, 31, 29), {"output_size": 3}, "TileKernel"),
    "teams in a row": (1, (1, 8, 700), {"output_size": 2}, "TileKernel"),
    "a wide plane": (2, (1, 8, 33, 35), {"output_size": 1}, "Wide"),
    "a wide box": (3, (1, 2, 9, 25, 23), {"kernel_size": (8, 12, 11), "padding": 1}, "Wide"),
    "wide and dilated": (1, (1, 8, 2300), {"kernel_size": 1100, "dilation": 2}, "Wide"),
    "too sparse to stage": (1, (1, 3, 4100), {"kernel_size": 3, "dilation": 2000}, "Each"),
    "a long dilation": (
        1,
        (1, 8, 5),
        {"kernel_size": 3, "stride": 1, "dilation": 2**30, "padding": 2**30},
        "Each",
    ),
}


@each_half
@pytest.mark.parametrize("layout", [np.asarray, channels_last], ids=["first", "last"])
@pytest.mark.parametrize("kind", ["avg", "max"])
@pytest.mark.parametrize("name", POOLS)
def test_pool(device, name, kind, layout, dtype):
    rank, shape, args, kernel = POOLS[name]
    op = f"{'adaptive_' * ('output_size' in args)}{kind}_pool{rank}d"
    rng = np.random.default_rng(len(name))
    # Half of the planes have ordinary values, and the others those that hurt most.
    values = {"avg": ["cancelling", "broken_ties"], "max": ["zeros", "special"]}[kind]

    def array(shape):
        planes = [hurtful(rng, shape, dtype, kind) for kind in ("normal", *values)]
        choice = rng.choice([0, 0, 1, 2], shape[:2] + (1,) * rank)
        return layout(np.choose(choice, [plane.view(np.uint16) for plane in planes]).view(dtype))

    assert_same_pool(device, op, array(shape), lambda y: array(y.shape), **args)
    assert_ran(device, kernel)


def test_winners_of_64_bits(device):
    x = np.zeros((1, 1, 2**16 + 9), FLOAT16)
    x[0, 0, [-3, -1]] = 1
    assert_same_pool(device, "adaptive_max_pool1d", x, np.ones_like, output_size=1)


@each_half
@pytest.mark.parametrize("length", [3, 200])
def test_divisors_beyond_a_float(device, length, dtype):
    x = hurtful(np.random.default_rng(0), (1, 3, length), dtype, "all_exponents")
    args = {"kernel_size": length, "divisor_override": 2**24 + 1}
    assert_same_pool(device, "avg_pool1d", x, lambda y: x[..., :1], **args)


def test_a_divisor_beyond_64_bits(device):
    x = np.full((1, 1, 2, 2, 2), 2.0**120, BFLOAT16)
    args = {"kernel_size": 2**31 - 1, "stride": 1, "padding": 2**30 - 1, "exclusive": False}
    assert_same_pool(device, "avg_pool3d", x, lambda y: x, **args)


@each_half
@pytest.mark.parametrize("kernel", [7, 30, 127])
@pytest.mark.parametrize("nudge", [-1, 0, 1])
def test_ties_among_different_divisors(device, nudge, kernel, dtype):
    """Window i has i + 1 taps, and the first ones all hold x[0]. With dy = ±(i + 1) / 2 their
    shares cancel but for 1 and half an ulp, and the last gives a nudge."""
    half_ulp = 2.0 ** (-11 if dtype == FLOAT16 else -8)
    tiny = 2.0 ** (-24 if dtype == FLOAT16 else -133)
    dy = np.zeros(2 * kernel - 1)
    dy[:2] = 1, 2 * half_ulp
    pairs = np.arange(2, 2 + (kernel - 3) // 2 * 2)
    dy[pairs] = (pairs + 1) * (-1.0) ** pairs / 2
    dy[kernel - 1] = nudge * tiny
    x = np.zeros((1, 1, kernel), dtype)
    dx = assert_same(
        device, "grad.avg_pool1d", dy.astype(dtype)[None, None], x, kernel, 1, kernel - 1
    )
    assert dx[0, 0, 0] == 1 + (2 * half_ulp if nudge > 0 else 0)


@each_half
@pytest.mark.parametrize("nudge", [-1, 0, 1])
def test_ties_of_shares_that_are_no_binary_fractions(device, nudge, dtype):
    """1/3 + 1/6 + 2/5 + 1/10 = 1, and window 63 adds half an ulp."""
    half_ulp = 2.0 ** (-11 if dtype == FLOAT16 else -8)
    dy = np.zeros((1, 1, 159))
    dy[..., [2, 5, 4, 9, 63]] = 1, 1, 2, 1, 64 * half_ulp
    dy[..., 78] = nudge * 2.0 ** (-24 if dtype == FLOAT16 else -133)
    for sign in (1, -1):
        arrays = (sign * dy).astype(dtype), np.zeros((1, 1, 80), dtype)
        dx = assert_same(device, "grad.avg_pool1d", *arrays, 80, 1, 79)
        assert sign * dx[0, 0, 0] == 1 + (2 * half_ulp if nudge > 0 else 0)


@each_half
@pytest.mark.parametrize("index", [-1, 3, 6, 2**62])
def test_an_index_outside_its_window_adds_nothing(device, index, dtype):
    x, dy = np.zeros((1, 1, 6), dtype), np.array([[[5, 7]]], dtype)
    dx = device.call("grad.max_pool1d", dy, x, 3, indices=np.array([[[index, 4]]]))
    assert dx.tolist() == [[[0, 0, 0, 0, 7, 0]]]


@each_half
@pytest.mark.parametrize("mode", ["constant", "reflect", "symmetric", "replicate", "circular"])
@pytest.mark.parametrize("layout", [np.asarray, channels_last], ids=["first", "last"])
def test_pad3d(device, layout, mode, dtype):
    rng = np.random.default_rng(0)
    x = layout(hurtful(rng, (1, 8, 4, 5, 40), dtype, "cancelling"))
    y = assert_same(device, "pad", x, [2, 1, 1, 3, 2, 0], mode)
    dy = layout(hurtful(rng, y.shape, dtype, "cancelling"))
    assert_same(device, "grad.pad", dy, x, [2, 1, 1, 3, 2, 0], mode)
    assert_ran(device, "GradientChunk")


@each_half
@pytest.mark.parametrize("hop", [1, 2, 16, 70])
@pytest.mark.parametrize("axis", [-1, 1])
def test_frames_of_a_signal(device, axis, hop, dtype):
    rng = np.random.default_rng(hop)
    x = hurtful(rng, (2, 40 + 21 * hop + 3), dtype)
    y = assert_same(device, "frame", x, 40, hop, axis)
    assert_same(device, "grad.frame", hurtful(rng, y.shape, dtype, "cancelling"), x, 40, hop, axis)


@each_half
@pytest.mark.parametrize("x_shape", [(), (17, 1), (1, 300), (17, 300)])
def test_masked_select_over_several_tiles(device, x_shape, dtype):
    rng = np.random.default_rng(0)
    x, mask = hurtful(rng, x_shape, dtype), rng.random((17, 300)) < 0.6
    y = assert_same(device, "masked_select", x, mask)
    assert_same(device, "grad.masked_select", hurtful(rng, y.shape, dtype, "cancelling"), x, mask)


@pytest.mark.full
def test_more_tiles_than_one_scan_takes(device):
    rng = np.random.default_rng(0)
    x = np.arange(4097 * 256, dtype=np.uint16)[:, None]
    assert_same(device, "masked_select", x, np.broadcast_to(rng.random(2) < 2, (len(x), 2)))


@pytest.mark.parametrize("stride", [2**30 + 8, -(2**31) - 8])
@pytest.mark.parametrize("axis", range(3))
def test_offsets_beyond_32_bits(emulator, axis, stride):
    """Only the pages that hold elements are ever touched."""
    emulator.copies_inputs = False
    shape, strides = [3, 8, 9], [72, 1, 8]
    strides[axis] = stride
    reach = 2 * 9 * abs(stride)
    memory = mmap.mmap(-1, reach, mmap.MAP_PRIVATE | MAP_NORESERVE)
    x = np.ndarray(shape, FLOAT16, memory, reach - 4096 if stride < 0 else 0, 2 * np.array(strides))
    x[...] = np.random.default_rng(0).standard_normal(shape)
    window = {"kernel_size": 3, "stride": 1, "padding": 1}
    for op in ("avg_pool1d", "max_pool1d"):
        assert_same_pool(emulator, op, x, lambda y: x, **window)
    for op, args in [("pad", ([1, -1], "reflect")), ("lgamma", ())]:
        assert_same(emulator, op, x, *args)
        assert_same(emulator, f"grad.{op}", x, x, *args)
    assert_same(emulator, "frame", x, 4, 2)
    assert_same(emulator, "grad.frame", x, np.zeros((3, 24), FLOAT16), 8, 2)
    assert_same(emulator, "masked_select", x, x > 0)


def test_allclose_stops_early_in_more_than_2_to_the_31_chunks(device):
    x = np.broadcast_to(np.ones((1, 1, 9), FLOAT16), (2**30, 1, 9))
    y = np.ones((999, 9), FLOAT16)
    y[777:] = 2  # For every thread to find: in the emulator, one runs to its end before the next.
    assert not device.call("allclose", x, y)


def test_masked_select_checks_the_length_of_its_gradient(device):
    x = np.ones(9, FLOAT16)
    for dy in (x[:4], np.ones(20, FLOAT16), x[None]):
        with pytest.raises(ValueError, match=r"masked_select: grad_out must have shape \[9\]"):
            device.call("grad.masked_select", dy, x, x > 0)
