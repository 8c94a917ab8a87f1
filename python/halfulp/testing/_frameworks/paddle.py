"""Paddle tensors, in eager mode and in a static graph."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import paddle

from .._oracle.formats import Array
from .base import Framework, NoGradientError, from_uint16, to_uint16

_Program: Any = paddle.static.Program  # its constructor has no annotations


class Paddle(Framework):
    array_type: Any = paddle.Tensor
    is_static = False

    def __init__(self, device: str) -> None:
        previous = paddle.device.get_device()
        self.target: Any = paddle.device.set_device(device.replace("cuda", "gpu"))
        paddle.device.set_device(previous)

    def place(self, x: Array) -> Any:
        return paddle.to_tensor(to_uint16(x.copy()), place=self.target)

    def fetch(self, array: Any) -> Array:
        return from_uint16(np.array(array.numpy()))

    def dtype(self, name: str) -> Any:
        return getattr(paddle, name)

    def device_name(self) -> str | None:
        is_gpu = isinstance(self.target, paddle.CUDAPlace)
        return str(paddle.device.cuda.get_device_name(self.target)) if is_gpu else None

    @contextmanager
    def session(self) -> Iterator[None]:
        was_static = not paddle.in_dynamic_mode()
        _set_static(self.is_static)
        try:
            yield
        except RuntimeError as error:
            if "NotFound" in str(error) and "is not registered" in str(error):
                raise NotImplementedError(str(error)) from error
            raise
        finally:
            _set_static(was_static)

    def backward(self, function: Callable[..., Any], grad_out: Any, arrays: Sequence[Any]) -> Any:
        x = arrays[0].detach()
        x.stop_gradient = False
        with paddle.enable_grad():
            result = function(x, *arrays[1:])
        if result.stop_gradient:
            raise NoGradientError
        return paddle.grad([result], [x], [grad_out])[0]


class StaticPaddle(Paddle):
    """Each call builds a program round the kernel, feeds it NumPy arrays and fetches some."""

    array_type = np.ndarray
    is_static = True
    has_strides = False
    compiles_each_shape = True

    def place(self, x: Array) -> Any:
        return x.copy()

    def fetch(self, array: Any) -> Array:
        return from_uint16(array)

    def forward(self, function: Callable[..., Any], arrays: Sequence[Any]) -> Any:
        program, named = _Program(), {f"in{i}": x for i, x in enumerate(arrays)}
        with paddle.static.program_guard(program, _Program()):
            result = function(
                *(paddle.static.data(name, x.shape, x.dtype.name) for name, x in named.items())
            )
        several = isinstance(result, tuple | list)
        fetched = paddle.static.Executor(self.target).run(
            program,
            feed={name: to_uint16(x) for name, x in named.items()},
            fetch_list=list(result) if several else [result],
        )
        return tuple(fetched) if several else fetched[0]

    def backward(self, function: Callable[..., Any], grad_out: Any, arrays: Sequence[Any]) -> Any:
        def gradient(dy: Any, x: Any, *others: Any) -> Any:
            x.stop_gradient = False
            (dx,) = paddle.static.gradients([function(x, *others)], [x], [dy])
            if dx is None:
                raise NoGradientError
            return dx

        return self.forward(gradient, [grad_out, *arrays])


def _set_static(static: bool) -> None:
    if static == paddle.in_dynamic_mode():
        (paddle.enable_static if static else paddle.disable_static)()
