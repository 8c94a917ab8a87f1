"""How the products' arguments are spelled, what they refuse, and how results are laid out."""

import numpy as np
import pytest

import halfulp


def numbers(*shape, dtype=np.float32):
    return np.random.default_rng(0).integers(-9, 10, shape).astype(dtype)


def test_a_gradient_for_each_array_in_turn():
    dy, x, weight, bias = numbers(3, 4), numbers(3, 5), numbers(4, 5), numbers(4)
    expected = [dy @ weight, dy.T @ x, dy.sum(0)]
    np.testing.assert_equal(halfulp.grad.linear(dy, x, weight, bias), expected)
    np.testing.assert_equal(halfulp.grad.linear(dy, x, weight), [*expected[:2], None])
    np.testing.assert_equal(halfulp.grad.matmul(dy, x, weight.T), [expected[0], expected[1].T])
    np.testing.assert_equal(
        halfulp.grad.addmm(dy, bias, x, weight.T, beta=2, alpha=np.float16(-3)),
        [2 * expected[2], -3 * expected[0], -3 * expected[1].T],
    )


@pytest.mark.parametrize(
    ("padding", "widths"),
    [
        (1, [(1, 1), (1, 1)]),
        ((1, 2), [(1, 1), (2, 2)]),
        ([0, 1, 2, 3], [(0, 1), (2, 3)]),
        ([(0, 1), (2, 3)], [(0, 1), (2, 3)]),
        ([(0, 0), (0, 0), (0, 1), (2, 3)], [(0, 1), (2, 3)]),
        ("valid", [(0, 0), (0, 0)]),
        ("SAME", [(0, 1), (1, 1)]),
    ],
    ids=str,
)
def test_each_spelling_of_padding(padding, widths):
    x, weight = numbers(2, 3, 5, 6), numbers(4, 3, 2, 3)
    windows = np.lib.stride_tricks.sliding_window_view(
        np.pad(x, [(0, 0), (0, 0), *widths]), (2, 3), (2, 3)
    )
    expected = np.einsum("nchwij,ocij->nohw", windows, weight)
    np.testing.assert_array_equal(halfulp.conv2d(x, weight, padding=padding), expected)


def test_a_result_keeps_xs_order_and_a_gradient_its_inputs():
    x, weight = numbers(2, 5, 6, 3).transpose(0, 3, 1, 2), np.asfortranarray(numbers(3, 3, 2, 2))
    for name in ("conv2d", "conv_transpose2d"):
        y = getattr(halfulp, name)(x, weight)
        assert y.transpose(0, 2, 3, 1).flags.c_contiguous
        dx, dweight, _ = getattr(halfulp.grad, name)(y.copy(), x, weight)
        assert (dx.strides, dweight.strides) == (x.strides, weight.strides)
    assert halfulp.matmul(x, x.mT).flags.c_contiguous


@pytest.mark.parametrize(
    ("name", "shapes", "named"),
    [
        ("matmul", [(2, 3), (4, 5)], [0, 1]),
        ("matmul", [(2, 1, 3), (4, 3, 5)], [0, 1]),
        ("linear", [(2, 3), (4, 5)], [0, 1]),
        ("linear", [(2, 3), (4, 3), (5,)], [2]),
        ("addmm", [(7,), (2, 3), (3, 5)], [0]),
        ("conv1d", [(2, 3, 6), (4, 2, 3)], [0, 1]),
        ("conv1d", [(2, 3, 6), (4, 3, 3), (5,)], [2]),
        ("conv_transpose1d", [(2, 3, 6), (4, 2, 3)], [0, 1]),
    ],
    ids=str,
)
def test_an_error_names_the_shapes_that_do_not_match(name, shapes, named):
    with pytest.raises(ValueError, match=f"^{name}: ") as caught:
        getattr(halfulp, name)(*[numbers(*shape) for shape in shapes])
    for i in named:
        assert str(list(shapes[i])) in str(caught.value)


@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        ("matmul", [(2, 3), (3, 4)]),
        ("linear", [(2, 3), (4, 3), (4,)]),
        ("addmm", [(4,), (2, 3), (3, 4)]),
        ("conv1d", [(3, 6), (4, 3, 3), (4,)]),
        ("conv_transpose1d", [(3, 6), (3, 4, 3), (4,)]),
    ],
)
def test_an_error_names_both_dtypes(name, shapes):
    dy = getattr(halfulp, name)(*[numbers(*shape) for shape in shapes])
    both = f"^{name}(?=.*float16)(?=.*float32)"
    for odd in range(len(shapes)):
        arrays = [numbers(*shape) for shape in shapes]
        arrays[odd] = arrays[odd].astype(np.float16)
        with pytest.raises(TypeError, match=both):
            getattr(halfulp, name)(*arrays)
        with pytest.raises(TypeError, match=both):
            getattr(halfulp.grad, name)(dy, *arrays)
