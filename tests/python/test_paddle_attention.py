"""Attention on Paddle's tensors: masks of other dtypes, and second derivatives."""

import numpy as np
import paddle
import pytest

import halfulp
from exactness import assert_same_bits
from halfulp.testing import _oracle as oracle

SHAPES = [(1, 4, 3, 2), (1, 2, 5, 2), (1, 2, 5, 3), (3, 5)]
OPTIONS = {"is_causal": True, "enable_gqa": True, "dropout_p": 0.25, "dropout_key": 3}


def normal(shapes, dtype, seed=0):
    rng = np.random.default_rng(seed)
    return [rng.standard_normal(shape).astype(dtype) for shape in shapes]


def trained(arrays):
    return [paddle.to_tensor(it, stop_gradient=it.dtype == bool) for it in arrays]


@pytest.mark.parametrize("mask_dtype", [bool, np.float32])
def test_a_mask_of_another_dtype(mask_dtype):
    dy, *arrays = normal([(1, 4, 3, 3), *SHAPES], np.float16)
    arrays[3] = np.maximum(arrays[3], 0).astype(mask_dtype)
    tensors = trained(arrays)
    y = halfulp.scaled_dot_product_attention(*tensors, **OPTIONS)
    assert_same_bits(y.numpy(), oracle.scaled_dot_product_attention(*arrays, **OPTIONS))
    y.backward(paddle.to_tensor(dy))
    got = tuple(None if it.grad is None else it.grad.numpy() for it in tensors)
    assert_same_bits(got, oracle.grad.scaled_dot_product_attention(dy, *arrays, **OPTIONS))


def test_second_derivatives_match_differences():
    dy, *arrays = normal([(1, 4, 3, 3), *SHAPES], np.float64)
    directions, tensors = normal(SHAPES, np.float64, seed=1), trained(arrays)
    y = halfulp.scaled_dot_product_attention(*tensors, **OPTIONS)
    first = paddle.grad(y, tensors, paddle.to_tensor(dy), create_graph=True)
    second = paddle.grad(first, tensors, [paddle.to_tensor(it) for it in directions])

    def gradients_at(step):
        moved = [it + step * along for it, along in zip(arrays, directions, strict=True)]
        return halfulp.grad.scaled_dot_product_attention(dy, *moved, **OPTIONS)

    for got, after, before in zip(second, gradients_at(1e-6), gradients_at(-1e-6), strict=True):
        np.testing.assert_allclose(got.numpy(), (after - before) / 2e-6, atol=1e-7)
