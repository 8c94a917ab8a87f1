"""The second derivatives of softmax and the losses on Paddle's tensors."""

import numpy as np
import paddle
import pytest

import halfulp

CLASSES = [2, -100, 0]
CALLS = {
    "softmax": lambda x, w: halfulp.softmax(x * w),
    "log_softmax": lambda x, w: halfulp.log_softmax(x * w, 0),
    "classes": lambda x, w: halfulp.cross_entropy(
        x, paddle.to_tensor(CLASSES), w, label_smoothing=0.2
    ),
    "probabilities": lambda x, w: halfulp.cross_entropy(x, x * x, w, reduction="none"),
    "nll_loss": lambda x, w: halfulp.nll_loss(x, paddle.to_tensor(CLASSES), w),
    "mse_loss": halfulp.mse_loss,
}


@pytest.mark.parametrize("function", CALLS.values(), ids=CALLS)
def test_a_second_derivative_agrees_with_finite_differences(function):
    rng, step = np.random.default_rng(0), 1e-6
    point, direction = ([rng.random(shape) + 0.5 for shape in [(3, 4), (4,)]] for _ in range(2))

    def gradients(shift):
        moved = [it + shift * along for it, along in zip(point, direction, strict=True)]
        leaves = [paddle.to_tensor(it, stop_gradient=False) for it in moved]
        y = function(*leaves)
        return leaves, paddle.grad((y * y).sum(), leaves, create_graph=True)

    leaves, first = gradients(0)
    second = paddle.grad(first, leaves, [paddle.to_tensor(it) for it in direction])
    for got, above, below in zip(second, gradients(step)[1], gradients(-step)[1], strict=True):
        np.testing.assert_allclose(got.numpy(), (above - below).numpy() / (2 * step), 1e-6, 1e-8)
