"""Runs a function of Paddle tensors on NumPy arrays, in each of Paddle's modes."""

import functools
from contextlib import contextmanager

import numpy as np
import paddle
from paddle.jit.dy2static.pir_partial_program import RunnableProgram

from samples import BFLOAT16

_values_left_in_a_cycle = RunnableProgram._get_program_all_values


def _all_values(program):
    """Paddle 3.3 leaves this list in a reference cycle, where it outlives the graph that it points
    into. pybind11 may then give a later graph one of its values, and `to_static` crashes."""
    left = _values_left_in_a_cycle(program)
    values = left.copy()
    left.clear()
    return values


RunnableProgram._get_program_all_values = staticmethod(_all_values)


def _for_paddle(array):
    return array.view(np.uint16) if array.dtype == BFLOAT16 else array


def _from_paddle(array):
    return array.view(BFLOAT16) if array.dtype == np.uint16 else array


def _listed(results):
    return list(results) if isinstance(results, (tuple, list)) else [results]


def to_paddle(array):
    """Keeps the order of axes in memory."""
    order = np.argsort(array.strides, kind="stable")[::-1]
    tensor = paddle.to_tensor(_for_paddle(np.array(array.transpose(order), order="C")))
    return tensor.transpose(np.argsort(order).tolist()) if array.ndim > 1 else tensor


def to_numpy(tensor):
    if tensor is None:
        return None
    if isinstance(tensor, tuple):
        return tuple(map(to_numpy, tensor))
    return _from_paddle(tensor.numpy())


@contextmanager
def _static_program():
    paddle.enable_static()
    try:
        with paddle.static.program_guard(paddle.static.Program(), paddle.static.Program()):
            yield
    finally:
        paddle.disable_static()


# Each of these returns the function's results and then, given dy, its first argument's gradient.


def eager(function, *arrays, dy=None):
    tensors = [paddle.to_tensor(_for_paddle(array)) for array in arrays]
    if dy is None:
        return to_numpy(tuple(_listed(function(*tensors))))
    tensors[0].stop_gradient = False
    results = _listed(function(*tensors))
    results[0].backward(paddle.to_tensor(_for_paddle(dy)))
    return to_numpy((*results, tensors[0].grad))


def static(function, *arrays, dy=None):
    feed = {f"in{i}": _for_paddle(a) for i, a in enumerate((*arrays, dy)) if a is not None}
    with _static_program():
        values = [paddle.static.data(name, a.shape, a.dtype) for name, a in feed.items()]
        if dy is None:
            results = _listed(function(*values))
        else:
            values[0].stop_gradient = False
            results = _listed(function(*values[:-1]))
            results += paddle.static.gradients(results[:1], values[:1], values[-1:])
        fetched = paddle.static.Executor(paddle.CPUPlace()).run(feed=feed, fetch_list=results)
    return tuple(map(_from_paddle, fetched))


def to_static(function, *arrays, dy=None, full_graph=True):
    def model(tensors):
        return function(*tensors)

    compiled = paddle.jit.to_static(model, full_graph=full_graph)
    return eager(lambda *tensors: compiled(list(tensors)), *arrays, dy=dy)


MODES = {
    "eager": eager,
    "static": static,
    "to_static": to_static,
    "to_static_from_bytecode": functools.partial(to_static, full_graph=False),
}
