import numpy as np
import paddle

import halfulp


def test_dropout_draws_its_key_from_paddles_generator():
    x = paddle.ones([200], "float32")
    x.stop_gradient = False
    paddle.seed(0)
    first, second = halfulp.dropout(x), halfulp.dropout(x)
    paddle.seed(0)
    assert np.array_equal(halfulp.dropout(x).numpy(), first.numpy())
    assert not np.array_equal(first.numpy(), second.numpy())
    assert np.array_equal(paddle.grad(first, x)[0].numpy(), first.numpy())


def test_a_graph_draws_a_key_each_time_that_it_runs():
    def drop(x):
        return halfulp.dropout(x)

    x, static = paddle.ones([200], "float32"), paddle.jit.to_static(drop, full_graph=True)
    assert not np.array_equal(static(x).numpy(), static(x).numpy())
