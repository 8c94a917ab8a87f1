"""Paddle tensors, in eager mode."""

from collections.abc import Sequence
from typing import Any

import paddle

from .. import _native
from .._kernels import Kernel
from .base import CPU, Adapter

# Paddle names these, but cannot allocate them; for uint16 it would give bfloat16.
_MISSING = ("uint16", "uint32", "uint64")
_DTYPES = {
    code: getattr(paddle, name) for code, name in enumerate(_native.DTYPES) if name not in _MISSING
}
_CODES = {dtype: code for code, dtype in _DTYPES.items()}


def _describe(tensor: Any) -> tuple[Any, ...]:
    array = tensor.data_ptr() or 0, _CODES[tensor.dtype], tensor.shape, tensor.strides
    if tensor.place.is_cpu_place():
        return *array, CPU
    device = tensor.place.gpu_device_id()
    stream: Any = paddle.device.current_stream(f"gpu:{device}").stream_base
    return *array, device, stream.cuda_stream


def _launch(kernel: Kernel, tensors: Sequence[Any], parameters: Sequence[Any]) -> list[Any]:
    place = tensors[0].place

    def allocate(shape: Sequence[int], strides: Sequence[int], code: int) -> tuple[Any, int]:
        order = sorted(range(len(shape)), key=lambda axis: (-strides[axis], shape[axis] == 1))
        tensor = paddle.empty([shape[axis] for axis in order], _DTYPES[code], device=place)
        if order != sorted(order) and 0 not in shape:
            tensor = tensor.as_strided(shape, strides)
        elif order != sorted(order):
            tensor = paddle.empty(shape, _DTYPES[code], device=place)
        return tensor, tensor.data_ptr() or 0

    return kernel.native(allocate, *map(_describe, tensors), *parameters)


class _Differentiable(paddle.autograd.PyLayer):
    @staticmethod
    def forward(ctx: Any, kernel: Kernel, parameters: Sequence[Any], *tensors: Any) -> Any:
        results = _launch(kernel, tensors, parameters)
        ctx.save_for_backward(*[(*tensors, *results)[i] for i in kernel.saves])
        ctx.mark_non_differentiable(*results[1:])
        ctx.set_materialize_grads(False)  # Or integer results would get tensors of zeros.
        ctx.kernel = kernel
        ctx.parameters = (tensors[0].shape, tensors[0].strides, *parameters)
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, dy: Any, *_: Any) -> Any:
        saved = ctx.saved_tensor() if ctx.kernel.saves else ()
        (dx,) = _launch(ctx.kernel.backward, (dy, *saved), ctx.parameters)
        return dx, *[None] * (len(ctx.kernel.arrays) - 1)


class _PaddleAdapter(Adapter):
    kind = "Paddle tensor"
    dtypes = _CODES

    def check(self, op: str, name: str, array: Any) -> None:
        if not array.is_dense():
            raise TypeError(f"{op}: {name} must be a dense tensor, not a sparse or distributed one")
        if not array._is_dense_tensor_hold_allocation():
            raise ValueError(f"{op}: {name} must have data, but it is cleared or not yet allocated")
        if not (array.place.is_cpu_place() or array.place.is_gpu_place()):
            raise ValueError(f"{op}: {name} must be on a CPU or CUDA device, got {array.place}")
        super().check(op, name, array)

    def strides(self, array: Any) -> Sequence[int]:
        return tuple(array.strides)

    def scalar(self, value: float, like: Any) -> Any:
        return paddle.to_tensor(value, paddle.float64, like.place)

    def run(
        self, kernel: Kernel, arrays: Sequence[Any], parameters: Sequence[Any]
    ) -> Sequence[Any]:
        if kernel.backward is None or arrays[0].stop_gradient or not paddle.is_grad_enabled():
            return _launch(kernel, arrays, parameters)
        layer: Any = _Differentiable  # Paddle leaves `apply` untyped.
        return tuple(layer.apply(kernel.for_training or kernel, parameters, *arrays))


PADDLE = _PaddleAdapter()
