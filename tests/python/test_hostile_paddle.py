"""Paddle tensors that hold no plain values, and extreme numbers through Paddle's own API."""

import contextlib
import functools
import itertools

import numpy as np
import paddle
import pytest
from paddle.nn import functional

import halfulp.paddle
import hostile
from paddle_modes import to_paddle


def cleared(t):
    """As a sharded parameter is between its uses."""
    t._clear_data()
    return t


def unallocated(t):
    with paddle.LazyGuard():
        return paddle.nn.Layer().create_parameter(t.shape, dtype="float32")


UNREADABLE = {
    "sparse": lambda t: t.astype("float32").to_sparse_coo(t.ndim),
    "cleared": cleared,
    "a lazy parameter": unallocated,
    "complex": lambda t: t.astype("complex64"),
    "of rank 9": lambda t: t.reshape([1] * (9 - t.ndim) + list(t.shape)),
}


@pytest.mark.parametrize("kind", UNREADABLE)
def test_an_unreadable_tensor_is_refused(kind):
    def trial(op, args, name):
        tensors = {n: to_paddle(a) for n, a in args.items() if isinstance(a, np.ndarray)}
        try:
            result = hostile.outcome(op, args | tensors | {name: UNREADABLE[kind](tensors[name])})
        except RuntimeError as error:
            if "Tensor not initialized" not in str(error):  # Paddle's own refusal.
                raise
            return
        if not isinstance(result, Exception):
            assert not hostile.is_read(op, args, name), "it was read"

    assert not hostile.faults(
        (f"{op} with {name}", functools.partial(trial, op, args, name))
        for op, args in hostile.valid_calls([2])
        for name in args
        if isinstance(args[name], np.ndarray)
    )


def test_extreme_numbers_through_paddles_api():
    """Paddle works out the shapes, in 32 bits at times, and the kernels must not trust them."""
    halfulp.paddle.enable()
    numbers = [0, 1, 3, -1, -5, 2**30, 2**31 - 1, -(2**31)]
    calls = {
        "avg_pool1d": lambda x, a, b, c: functional.avg_pool1d(x, a, b, c, ceil_mode=True),
        "max_pool1d": lambda x, a, b, c: functional.max_pool1d(x, a, b, [c, 1]),
        "max_pool1d with a mask": lambda x, a, b, c: functional.max_pool1d(x, a, b, c, True)[0],
        "adaptive_max_pool2d": lambda x, a, b, c: functional.adaptive_max_pool2d(x[None], [a, b]),
        "pad": lambda x, a, b, c: functional.pad(x, [a, b, c, 0]),
        "pad3d": lambda x, a, b, c: functional.pad(x[None], [a, b, c, 0], "circular"),
        "frame": lambda x, a, b, c: paddle.signal.frame(x, a, b),
    }

    def trial(call, arguments):
        x = paddle.ones([1, 2, 5], "bfloat16")
        x.stop_gradient = False
        with contextlib.suppress(ValueError, MemoryError, RuntimeError):
            y = call(x, *arguments)
            assert paddle.grad(y, x, y)[0].shape == x.shape

    assert not hostile.faults(
        (f"{name}{arguments}", functools.partial(trial, call, arguments))
        for name, call in calls.items()
        for arguments in itertools.product(numbers, repeat=3)
    )
