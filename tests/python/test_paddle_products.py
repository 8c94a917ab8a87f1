"""Products on Paddle's tensors. Paddle's own float64 sums of whole numbers are exact."""

import itertools

import numpy as np
import paddle
import paddle.nn.functional as F
import pytest

import halfulp

# halfulp's function, the same in Paddle, and the shapes of their tensors.
CALLS = {
    "matmul": (
        halfulp.matmul,
        lambda a, b: (a.unsqueeze(-1) * b.unsqueeze(-3)).sum(-2),
        [(2, 1, 3, 9), (4, 9, 2)],
    ),
    "vectors": (halfulp.matmul, lambda a, b: (a * b).sum(), [(9,), (9,)]),
    "linear": (halfulp.linear, lambda x, w, b: x @ w.T + b, [(2, 3, 9), (4, 9), (4,)]),
    "no bias": (halfulp.linear, lambda x, w: x @ w.T, [(3, 9), (4, 9)]),
    "addmm": (
        lambda *x: halfulp.addmm(*x, beta=3, alpha=-0.5),
        lambda x, a, b: 3 * x - 0.5 * (a @ b),
        [(), (3, 9), (9, 4)],
    ),
    "conv": (
        lambda *x: halfulp.conv2d(*x, 2, "same", groups=2, data_format="NHWC"),
        lambda *x: F.conv2d(*x, 2, "same", groups=2, data_format="NHWC"),
        [(2, 5, 6, 4), (6, 2, 3, 3), (6,)],
    ),
    "transposed": (
        lambda *x: halfulp.conv_transpose2d(*x, 2, 1),
        lambda *x: F.conv2d_transpose(*x, 2, 1),
        [(2, 3, 4, 5), (3, 2, 3, 3), (2,)],
    ),
}
each_call = pytest.mark.parametrize(("ours", "theirs", "shapes"), CALLS.values(), ids=CALLS)


def whole_numbers(shapes, dtype, seed=0, most=50):
    rng = np.random.default_rng(seed)
    arrays = [np.array(rng.integers(-most, most, shape), float) for shape in shapes]
    tensors = [paddle.to_tensor(array).astype(dtype) for array in arrays]
    for tensor in tensors:
        tensor.stop_gradient = False
    return tensors


def assert_rounded(got, exact):
    """The sums stay below 2^24, so going by way of float32 rounds them only once."""
    for y, wide in zip(got, exact, strict=True):
        assert y.shape == wide.shape
        expected = wide.astype(y.dtype).astype("float64").numpy()
        np.testing.assert_array_equal(y.astype("float64").numpy(), expected)


def with_gradients(function, tensors):
    y = function(*tensors)
    (dy,) = whole_numbers([y.shape], y.dtype, seed=1)
    return [y, *paddle.grad(y, [x for x in tensors if not x.stop_gradient], dy)]


@each_call
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_each_wanted_gradient_is_rounded_once(ours, theirs, shapes, dtype):
    y, *gradients = with_gradients(theirs, whole_numbers(shapes, "float64"))
    for wanted in [*itertools.product([False, True], repeat=len(shapes))][1:]:
        tensors = whole_numbers(shapes, dtype)
        for tensor, is_wanted in zip(tensors, wanted, strict=True):
            tensor.stop_gradient = not is_wanted
        assert_rounded(with_gradients(ours, tensors), [y, *itertools.compress(gradients, wanted)])


@each_call
@pytest.mark.parametrize("unknown", [slice(0), slice(1), slice(None)], ids=["none", "first", "all"])
def test_a_graph_whose_first_tensor_has_unknown_lengths(ours, theirs, shapes, unknown):
    specs = [list(shape) for shape in shapes]
    specs[0][unknown] = [None] * len(specs[0][unknown])
    if len(shapes[1]) == 4:
        channels = shapes[0].index(4 if shapes[1][0] == 6 else 3)
        specs[0][channels] = shapes[0][channels]  # As in Paddle, these must be known.
    specs = [paddle.static.InputSpec(shape, "float16", stop_gradient=False) for shape in specs]

    def function(tensors):
        return paddle.jit.not_to_static(ours)(*tensors)

    graph = paddle.jit.to_static(function, [specs], full_graph=True)
    exact = with_gradients(theirs, whole_numbers(shapes, "float64"))
    assert_rounded(with_gradients(lambda *x: graph([*x]), whole_numbers(shapes, "float16")), exact)


@each_call
@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_second_derivatives(ours, theirs, shapes, dtype):
    """The numbers are so small that nothing rounds. An op is linear in each array, so a central
    difference of Paddle's own results or gradients is their exact derivative."""
    tensors, wide = whole_numbers(shapes, dtype, most=2), whole_numbers(shapes, "float64", most=2)
    y = ours(*tensors)
    (dy,) = whole_numbers([y.shape], dtype, seed=1, most=2)
    gradients = paddle.grad(y, tensors, dy, create_graph=True)
    directions = whole_numbers(shapes, dtype, seed=2, most=2)
    got = paddle.grad(gradients, [dy, *tensors], directions, allow_unused=True)

    def moved(step):
        inputs = [x + step * it.astype("float64") for x, it in zip(wide, directions, strict=True)]
        y = theirs(*inputs)
        return [y, *paddle.grad(y, inputs, dy.astype("float64"))]

    for found, after, before in zip(got, moved(1), moved(-1), strict=True):
        exact = (after - before) / 2
        assert_rounded([paddle.zeros_like(exact) if found is None else found], [exact])


def test_a_result_keeps_xs_order_and_the_weights_gradient_its_own():
    image, weight = whole_numbers([(2, 5, 6, 3), (4, 3, 3, 3)], "float32")
    y, _, gradient = with_gradients(halfulp.conv2d, [image.transpose([0, 3, 1, 2]), weight])
    assert y.strides[1] == 1
    assert gradient.is_contiguous()
