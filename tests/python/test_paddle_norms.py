"""What the norms need of Paddle beyond the other ops: state, and their composed derivatives."""

import numpy as np
import paddle
import pytest

import halfulp
import halfulp.testing._oracle.norms as oracle
from exactness import assert_same_bits

RNG = np.random.default_rng(0)
X, DY, DIRECTION = RNG.standard_normal((3, 3, 4, 4))
WEIGHT, BIAS = RNG.standard_normal((2, 4))


def leaf(array):
    return paddle.to_tensor(array, stop_gradient=False)


@pytest.mark.parametrize("way", ["eager", "recorded", "graph"])
def test_running_statistics_are_updated_in_place(way):
    x, old = X.astype(np.float16), [np.float32(WEIGHT), np.float32(BIAS)]
    expected = oracle.batch_norm(x, *old, training=True)

    class Layer(paddle.nn.Layer):
        def __init__(self):
            super().__init__()
            self.register_buffer("mean", paddle.to_tensor(old[0]))
            self.register_buffer("variance", paddle.to_tensor(old[1]))

        def forward(self, x):
            return halfulp.batch_norm(x, self.mean, self.variance, training=True)

    layer = Layer()
    function = paddle.jit.to_static(layer, full_graph=True) if way == "graph" else layer
    y = function(paddle.to_tensor(x, stop_gradient=way == "eager"))
    got = (y.numpy(), layer.mean.numpy(), layer.variance.numpy())
    assert_same_bits(got, (expected.result(), *expected.next_running()))
    assert layer.mean.stop_gradient


def test_float32_weights_in_a_half_norm():
    arrays = [X.astype(np.float16), np.float32(WEIGHT), np.float32(BIAS)]
    tensors, dy = [*map(leaf, arrays)], DY.astype(np.float16)
    got = paddle.grad(
        halfulp.layer_norm(tensors[0], 4, *tensors[1:]), tensors, paddle.to_tensor(dy)
    )
    expected = oracle.layer_norm(arrays[0], 4, *arrays[1:]).gradients(dy)
    assert_same_bits([it.numpy() for it in got], expected)


@pytest.mark.parametrize(
    "norm",
    [
        lambda x, w: halfulp.layer_norm(x, 4, w),
        lambda x, w: halfulp.group_norm(x, 2, w),
        lambda x, w: halfulp.batch_norm(x, None, None, w, training=True),
        lambda x, w: halfulp.weight_norm(x, w, 1),
    ],
    ids=["layer", "group", "batch", "weight"],
)
def test_second_derivatives_agree_with_finite_differences(norm):
    def gradients(x, **options):
        tensors = [leaf(x), leaf(WEIGHT)]
        return tensors, paddle.grad(norm(*tensors), tensors, paddle.to_tensor(DY), **options)

    tensors, (dx, _) = gradients(X, create_graph=True)
    got = paddle.grad(dx, tensors, paddle.to_tensor(DIRECTION))
    after, before = (gradients(X + step * DIRECTION)[1] for step in (1e-6, -1e-6))
    for found, high, low in zip(got, after, before, strict=True):
        np.testing.assert_allclose(found.numpy(), (high - low).numpy() / 2e-6, atol=1e-6)
