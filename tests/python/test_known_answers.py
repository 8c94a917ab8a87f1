import numpy as np
import pytest

import halfulp
from configurations import FORMATS
from exactness import assert_exact, running_on
from known_cases import each_known_case
from samples import each_half, hurtful


@each_known_case
def test_known_case(case):
    for target in halfulp.cpu_targets():
        with running_on(target):
            case.verify(halfulp)


# The rest are the configurations that Paddle's operator tests use.


def check_with_gradient(op, shape, dtype, *arrays, **args):
    rng = np.random.default_rng(0)
    x = hurtful(rng, shape, dtype, "normal")
    y = assert_exact(op, x, *arrays, **args)
    assert_exact(f"grad.{op}", hurtful(rng, y.shape, dtype, "normal"), x, *arrays, **args)


def in_both_formats(shape):
    first, last = FORMATS[len(shape) - 2]
    return [(shape, first), ((shape[0], *shape[2:], shape[1]), last)]


@each_half
@pytest.mark.parametrize("kind", ["max", "avg"])
@pytest.mark.parametrize("nchw", [(2, 3, 5, 5), (2, 3, 7, 7), (1, 3, 7, 7, 7), (1, 3, 6, 7, 7)])
def test_pool_configurations(nchw, kind, dtype):
    rank = len(nchw) - 2
    windows = [
        {"kernel_size": 3, "stride": 1, "padding": padding}
        for padding in (0, 1, [1, 2, 0, 1, 2, 0][: 2 * rank], "SAME", "VALID")
    ]
    windows.append({"kernel_size": 3, "stride": 2, "padding": 1, "ceil_mode": True})
    windows.append({"kernel_size": (3, 3, 4)[-rank:], "stride": (1, 3, 2)[-rank:], "padding": 1})
    if kind == "avg":
        windows += [args | {"exclusive": False} for args in windows]
    for shape, data_format in in_both_formats(nchw):
        for args in windows:
            check_with_gradient(
                f"{kind}_pool{rank}d", shape, dtype, data_format=data_format, **args
            )
        for size in (1, 3):
            op = f"adaptive_{kind}_pool{rank}d"
            check_with_gradient(op, shape, dtype, output_size=size, data_format=data_format)


@each_half
@pytest.mark.parametrize("mode", ["constant", "reflect", "replicate", "circular"])
@pytest.mark.parametrize("ncdhw", [(2, 3, 4, 5, 6), (4, 4, 4, 4, 4)])
def test_pad3d_configurations(ncdhw, mode, dtype):
    args = {"pad": [0, 1, 2, 3, 2, 1], "mode": mode, "value": 1.3 if mode == "constant" else 0}
    for shape, data_format in in_both_formats(ncdhw):
        check_with_gradient("pad", shape, dtype, data_format=data_format, **args)


@each_half
@pytest.mark.parametrize(
    ("shape", "axis"),
    [((150,), -1), ((150,), 0), ((8, 150), -1), ((150, 8), 0), ((4, 2, 150), -1), ((150, 4, 2), 0)],
)
def test_frame_configurations(shape, axis, dtype):
    check_with_gradient("frame", shape, dtype, frame_length=50, hop_length=15, axis=axis)


@each_half
@pytest.mark.parametrize("shape", [(50, 3), (168,), (6, 8, 9, 18)])
def test_masked_select_configurations(shape, dtype):
    rng = np.random.default_rng(1)
    smaller = (1, *shape[1:])
    for x_shape, mask_shape in [(shape, shape), (smaller, shape), (shape, smaller)]:
        check_with_gradient("masked_select", x_shape, dtype, rng.random(mask_shape) < 0.5)


@each_half
def test_remaining_configurations(dtype):
    assert_exact("eye", 219, 319, dtype=dtype)
    check_with_gradient("lgamma", (5, 20), dtype)
    for op in ("isclose", "allclose"):
        for x, y in [(10.0625, 10), (10.125, 10), (np.nan, np.nan)]:
            for equal_nan in (False, True):
                assert_exact(op, np.array([x], dtype), np.array([y], dtype), 0.01, 0, equal_nan)
