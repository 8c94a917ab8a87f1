"""PyTorch tensors. Each kernel is a `torch.library` op, which carries its autograd."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from .. import _native
from .._kernels import KERNELS, MASKED_SELECT, Kernel
from .base import CPU, Adapter

_DTYPES = [getattr(torch, name) for name in _native.DTYPES]
_CODES = {dtype: code for code, dtype in enumerate(_DTYPES)}
_PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)


def _allocate(
    like: Any, shape: Sequence[int], strides: Sequence[int], code: int
) -> tuple[Any, int]:
    tensor = like.new_empty_strided(shape, strides, dtype=_DTYPES[code])
    return tensor, tensor.data_ptr()


def _launch(kernel: Kernel, tensors: Sequence[Any], parameters: Sequence[Any]) -> list[Any]:
    described = []
    for tensor in tensors:
        address = tensor.data_ptr()
        if address % tensor.itemsize:  # Misaligned elements are the one case that takes a copy.
            return _launch(kernel, [t.clone() if t is tensor else t for t in tensors], parameters)
        described.append(
            (address, _CODES[tensor.dtype], tensor.shape, tensor.stride(), tensor.get_device())
        )
    return kernel.native(partial(_allocate, tensors[0]), *described, *parameters)


def _save(ctx: Any, kernel: Kernel, tensors: Sequence[Any], parameters: Sequence[Any]) -> None:
    """`tensors` are the kernel's arrays and then its results."""
    ctx.save_for_backward(*[tensors[i] for i in kernel.saves])
    ctx.kernel = kernel
    ctx.parameters = (tensors[0].shape, tensors[0].stride(), *parameters)
    ctx.set_materialize_grads(False)  # Or integer results would get tensors of zeros.


def _gradients(ctx: Any, dy: torch.Tensor | None, *_: Any) -> tuple[Any, ...]:
    """For x, and None for each other argument."""
    others = len(ctx.needs_input_grad) - 1
    if dy is None:
        return None, *[None] * others
    return TORCH.run(ctx.kernel.backward, (dy, *ctx.saved_tensors), ctx.parameters)[0], *[
        None
    ] * others


class _Differentiable(torch.autograd.Function):
    """The registered ops' own autograd rule, without the dispatcher's tens of microseconds."""

    @staticmethod
    def forward(
        ctx: Any, x: Any, kernel: Kernel, others: Sequence[Any], parameters: Sequence[Any]
    ) -> Any:
        results = _launch(kernel, (x, *others), parameters)
        _save(ctx, kernel, (x, *others, *results), parameters)
        return tuple(results)

    backward = staticmethod(_gradients)


def _is_watched() -> bool:
    """Whether a compiler, a tracer, a mode or a function transform must see each op."""
    return (
        torch.compiler.is_compiling()
        or torch._C._len_torch_dispatch_stack() > 0
        or torch._C._is_torch_function_mode_enabled()
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_tracing()
    )


class _TorchAdapter(Adapter):
    kind = "PyTorch tensor"
    dtypes = _CODES

    def check(self, op: str, name: str, array: Any) -> None:
        if array.layout is not torch.strided or array.is_nested:
            raise TypeError(f"{op}: {name} must be a strided tensor, not a sparse or nested one")
        if not (array.is_cpu or array.is_cuda or array.is_meta):
            raise ValueError(f"{op}: {name} must be on a CPU or CUDA device, got {array.device}")
        Adapter.check(self, op, name, array)

    def strides(self, array: Any) -> Sequence[int]:
        return tuple(array.stride())

    def scalar(self, value: float, like: Any) -> Any:
        return torch.full((), value, dtype=torch.float64, device=like.device)

    def run(
        self, kernel: Kernel, arrays: Sequence[Any], parameters: Sequence[Any]
    ) -> Sequence[Any]:
        needs_grad = False
        is_plain = not _is_watched()
        for tensor in arrays:
            needs_grad = needs_grad or (tensor.requires_grad and torch.is_grad_enabled())
            is_plain = (
                is_plain and type(tensor) in _PLAIN_TYPES and tensor.is_cpu and not tensor.is_neg()
            )
        if is_plain and not needs_grad:
            return _launch(kernel, arrays, parameters)
        if needs_grad:
            kernel = kernel.for_training or kernel
        if is_plain and kernel.backward is not None:
            return tuple(_Differentiable.apply(arrays[0], kernel, arrays[1:], parameters))
        return _as_tuple(_OPS[kernel.name](*arrays, *parameters))


TORCH = _TorchAdapter()


def _as_tuple(returned: Any) -> tuple[Any, ...]:
    return returned if isinstance(returned, tuple) else (returned,)


def _as_returned(results: Sequence[Any]) -> Any:
    return results[0] if len(results) == 1 else tuple(results)


def _concrete(value: Any) -> Any:
    """The shape rules are in C++, so symbolic sizes are fixed at their current values."""
    if isinstance(value, (tuple, list)):
        return tuple(map(_concrete, value))
    return int(value) if isinstance(value, torch.SymInt) else value


def _fake_results(kernel: Kernel, *arguments: Any) -> Any:
    like = arguments[0]
    if kernel is MASKED_SELECT:
        return like.new_empty(torch.library.get_ctx().new_dynamic_size())
    if kernel is MASKED_SELECT.backward:  # Its dy has that unknown size.
        return like.new_empty(arguments[2])

    def allocate(shape: Sequence[int], strides: Sequence[int], code: int) -> tuple[Any, None]:
        return like.new_empty_strided(shape, strides, dtype=_DTYPES[code]), None

    count = len(kernel.arrays)
    described = [(0, _CODES[t.dtype], t.shape, t.stride(), CPU) for t in arguments[:count]]
    return _as_returned(kernel.native(allocate, *_concrete((*described, *arguments[count:]))))


def _refuse_second_derivative(*_: Any) -> None:
    raise NotImplementedError("halfulp: gradients cannot be differentiated again")


def _register(kernel: Kernel) -> Any:
    count = len(kernel.arrays)

    def real_results(*arguments: Any) -> Any:
        return _as_returned(_launch(kernel, arguments[:count], arguments[count:]))

    def setup_context(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        _save(ctx, kernel, (*inputs[:count], *_as_tuple(output)), inputs[count:])

    arguments = ", ".join([f"Tensor {name}" for name in kernel.arrays] + list(kernel.parameters))
    _LIBRARY.define(f"{kernel.name}({arguments}) -> ({', '.join(kernel.returns)})")
    op = getattr(torch.ops.halfulp, kernel.name).default
    _LIBRARY.impl(kernel.name, real_results, "CompositeExplicitAutograd")
    if kernel.returns[0] == "Tensor":
        torch.library.register_fake(op, partial(_fake_results, kernel), lib=_LIBRARY)
    if kernel.backward is not None:
        torch.library.register_autograd(op, _gradients, setup_context=setup_context, lib=_LIBRARY)
    elif kernel.arrays[0] == "grad_out":
        torch.library.register_autograd(op, _refuse_second_derivative, lib=_LIBRARY)
    else:
        _LIBRARY.impl(kernel.name, torch.library.fallthrough_kernel, "Autograd")
    return op


_LIBRARY = torch.library.Library("halfulp", "DEF")
_OPS = {kernel.name: _register(kernel) for kernel in KERNELS}
