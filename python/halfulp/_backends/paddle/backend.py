"""Runs ops on Paddle's tensors: directly if nothing is recorded, and otherwise as operators."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import paddle

from ..._declaration import Op
from ..base import Backend, run_described
from ..wiring import roles_of
from .arrays import CODES, allocate, describe
from .operators import run_operator


def _is_in_graph(array: Any) -> bool:
    return isinstance(array, paddle.base.libpaddle.pir.Value)


def _needs_gradient(op: Op, arrays: Sequence[Any]) -> bool:
    trained = [
        name
        for name, it in zip(op.arrays, arrays, strict=True)
        if it is not None and not it.stop_gradient
    ]
    return (
        bool(trained)
        and paddle.is_grad_enabled()
        and not {*trained}.isdisjoint(roles_of(op).arrays)
    )


class _PaddleBackend(Backend):
    kind = "Paddle tensor"
    dtypes = CODES

    def check(self, op: str, name: str, array: Any) -> None:
        if not (array.is_dense_tensor_type() if _is_in_graph(array) else array.is_dense()):
            raise TypeError(f"{op}: {name} must be a dense tensor, not a sparse or distributed one")
        if not _is_in_graph(array):
            self._check_memory(op, name, array)
        super().check(op, name, array)

    def _check_memory(self, op: str, name: str, array: Any) -> None:
        if not array._is_dense_tensor_hold_allocation():
            raise ValueError(f"{op}: {name} must have data, but it is cleared or not yet allocated")
        if not (array.place.is_cpu_place() or array.place.is_gpu_place()):
            raise ValueError(f"{op}: {name} must be on a CPU or CUDA device, got {array.place}")
        # Autotuning transposes an image, and then reports its old shape with its new strides.
        if array.ndim == 4 and list(array.shape) != array.get_tensor().shape():
            raise ValueError(
                f"{op}: {name} has been transposed by Paddle's layout autotuning. Turn that off "
                "with paddle.incubate.autotune.set_config({'layout': {'enable': False}})"
            )

    def strides(self, array: Any) -> Sequence[int]:
        return [0] * array.ndim if _is_in_graph(array) else tuple(array.strides)

    def scalar(self, value: float, like: Any) -> Any:
        if _is_in_graph(like):
            return paddle.full([], value, "float64")
        return paddle.to_tensor(value, paddle.float64, like.place)

    def key(self, value: int, like: Any) -> Any:
        return paddle.to_tensor([value], paddle.int64, None if _is_in_graph(like) else like.place)

    def random_key(self, like: Any) -> Any:
        words = paddle.randint(0, 2**31 - 1, [2])  # Its bounds have only 32 bits.
        key = words[:1] * 2**31 + words[1:]
        return key if _is_in_graph(like) else key.to(like.place)

    def is_writable(self, array: Any) -> bool:
        return _is_in_graph(array) or super().is_writable(array)

    def assign(self, array: Any, values: Any) -> None:
        with paddle.no_grad():
            paddle.assign(values, output=array)

    def truth(self, answer: Any) -> Any:
        return answer if _is_in_graph(answer) else super().truth(answer)

    def run(
        self, op: Op, arrays: Sequence[Any], parameters: Sequence[Any], order: Sequence[int] = ()
    ) -> Any:
        if not paddle.in_dynamic_mode() or _needs_gradient(op, arrays):
            return run_operator(self, op, arrays, parameters)
        place = next(array.place for array in arrays if array is not None)
        return run_described(op, partial(allocate, place), describe, arrays, parameters)

    @staticmethod
    def zeros(shape: Sequence[int], like: Any) -> Any:
        return paddle.zeros(shape, like.dtype, device=like.place)

    @staticmethod
    def zeros_like(array: Any) -> Any:
        return paddle.zeros_like(array)

    @staticmethod
    def as_int64(array: Any) -> Any:
        return array.astype("int64")

    @staticmethod
    def arange(length: int, like: Any) -> Any:
        return paddle.arange(length, device=like.place)

    @staticmethod
    def take(array: Any, indices: Any, axis: int) -> Any:
        # On a CPU, Paddle has this kernel in no half dtype. Widening changes no value.
        return array.astype("float64").take_along_axis(indices, axis).astype(array.dtype)


PADDLE = _PaddleBackend()
