import numpy as np
import paddle
import pytest

import halfulp
from exactness import assert_same_bits
from framework_calls import (
    SHAPE,
    converted,
    each_call,
    first,
    floating,
    gradient_args,
    in_dtype,
    present,
)
from halfulp.testing import _oracle as oracle
from paddle_modes import to_numpy, to_paddle
from samples import FLOAT16, channels_last, each_half, hurtful


@each_half
@each_call
@pytest.mark.parametrize("layout", [np.asarray, channels_last])
def test_values_and_gradients(layout, op, args, dtype):
    rng, args = np.random.default_rng(0), in_dtype(args, dtype)
    x = layout(hurtful(rng, SHAPE, dtype, "special"))
    expected = getattr(oracle, op)(x, **args)
    dy = hurtful(rng, first(expected).shape, dtype, "normal")
    function, tensor_args = getattr(halfulp, op), converted(args, to_paddle)
    assert_same_bits(to_numpy(function(to_paddle(x), **tensor_args)), expected)

    leaf = to_paddle(x)
    others = {name: to_paddle(args[name]) for name in floating(args)}
    leaves = [leaf, *others.values()]
    for tensor in leaves:
        tensor.stop_gradient = False
    y = function(leaf, **tensor_args | others)
    assert_same_bits(to_numpy(y), expected)
    assert [2 * s for s in first(y).strides] == list(first(function(x, **args)).strides)
    first(y).backward(to_paddle(dy))
    expected_dx = getattr(oracle.grad, op)(dy, x, **gradient_args(args))
    assert_same_bits(tuple(to_numpy(it.grad) for it in leaves), present(expected_dx))
    dx = getattr(halfulp.grad, op)(to_paddle(dy), leaf.detach(), **gradient_args(tensor_args))
    assert_same_bits(to_numpy(dx), expected_dx)


def test_gradients_flow_through_a_chain():
    x = hurtful(np.random.default_rng(0), SHAPE, np.dtype(np.float32), "normal")
    leaf = paddle.to_tensor(x, stop_gradient=False)
    pooled = halfulp.avg_pool2d(halfulp.cast(2 * leaf, paddle.bfloat16), 2)
    halfulp.cast(pooled, "float32").sum().backward()
    expected = oracle.grad.avg_pool2d(np.full(pooled.shape, 2, np.float32), x, 2)
    assert_same_bits(leaf.grad.numpy(), expected)


def test_views_are_read_in_place():
    x = hurtful(np.random.default_rng(0), SHAPE, FLOAT16, "normal")
    view = paddle.to_tensor(x)[1:, 1:4, ::2, 3:]
    assert not view.is_contiguous()
    assert_same_bits(halfulp.lgamma(view).numpy(), oracle.lgamma(x[1:, 1:4, ::2, 3:]))


def test_ops_without_a_gradient():
    x = paddle.to_tensor([1.0, 2.0], "float16", stop_gradient=False)
    assert halfulp.isclose(x, 2).tolist() == [False, True]
    assert halfulp.allclose(x, x) is True
    assert halfulp.eye(2, like=x).dtype == paddle.float16
    with paddle.no_grad():
        assert halfulp.lgamma(x).stop_gradient


@pytest.mark.parametrize("name", ["bool", "int8", "int16", "int32", "int64", "uint8"])
def test_integers_and_bool(name):
    identity = halfulp.eye(2, dtype=getattr(paddle, name), like=paddle.zeros([]))
    padded = halfulp.pad(identity, [0, 1], value=1)
    assert_same_bits(padded.numpy(), np.array([[1, 0, 1], [0, 1, 1]], name))


def test_empty_and_0d_tensors():
    empty = paddle.zeros([0, 4, 4, 3], "float16").transpose([0, 3, 1, 2])
    assert halfulp.max_pool2d(empty, 2).shape == [0, 3, 2, 2]
    assert halfulp.masked_select(paddle.ones([2]), paddle.zeros([2], "bool")).shape == [0]
    assert halfulp.lgamma(paddle.to_tensor(1.0)).tolist() == 0


def test_refusals():
    x = paddle.ones([1, 1, 4, 4])
    with pytest.raises(TypeError, match=r"^masked_select: mask must be a Paddle tensor like x"):
        halfulp.masked_select(x, np.ones(4, bool))
    with pytest.raises(TypeError, match=r"^lgamma: x must be a dense tensor"):
        halfulp.lgamma(x.to_sparse_coo(4))
    with pytest.raises(TypeError, match=r"^eye: dtype must be .* int64, uint8, got 'uint16'"):
        halfulp.eye(2, dtype="uint16", like=x)
    x.stop_gradient = False
    with pytest.raises(ValueError, match=r"^max_pool2d: stride"):
        halfulp.max_pool2d(x, 2, 0)
