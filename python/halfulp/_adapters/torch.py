"""PyTorch tensors. Each kernel is a `torch.library` op, which carries its autograd."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from .. import _native
from .._kernels import KERNELS, MASKED_SELECT, Kernel
from .base import CPU, Adapter, Description

_DTYPES = [getattr(torch, name) for name in _native.DTYPES]
_CODES = {dtype: code for code, dtype in enumerate(_DTYPES)}
_PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)


def _describe(tensor: torch.Tensor) -> Description:
    return (
        tensor.data_ptr(),
        _CODES[tensor.dtype],
        tensor.shape,
        tensor.stride(),
        tensor.get_device(),
    )


def _launch(
    kernel: Kernel, tensors: Sequence[torch.Tensor], parameters: Sequence[Any]
) -> list[Any]:
    device = tensors[0].device

    def allocate(shape: Sequence[int], strides: Sequence[int], code: int) -> tuple[Any, int]:
        tensor = torch.empty_strided(shape, strides, dtype=_DTYPES[code], device=device)
        return tensor, tensor.data_ptr()

    # Misaligned elements are the one case that takes a copy.
    tensors = [t.clone() if t.data_ptr() % t.itemsize else t for t in tensors]
    return kernel.native(allocate, *map(_describe, tensors), *parameters)


def _as_returned(results: Sequence[Any]) -> Any:
    return results[0] if len(results) == 1 else tuple(results)


def _real_results(kernel: Kernel, *arguments: Any) -> Any:
    count = len(kernel.arrays)
    return _as_returned(_launch(kernel, arguments[:count], arguments[count:]))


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


def _register_autograd(kernel: Kernel, backward: Kernel) -> None:
    count = len(kernel.arrays)

    def setup_context(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        tensors = (*inputs[:count], *(output if isinstance(output, tuple) else (output,)))
        ctx.save_for_backward(*[tensors[i] for i in kernel.saves])
        ctx.parameters = (inputs[0].shape, inputs[0].stride(), *inputs[count:])
        ctx.set_materialize_grads(False)  # Or integer results would get tensors of zeros.

    def gradient(ctx: Any, dy: torch.Tensor | None, *_: Any) -> tuple[Any, ...]:
        dx = (
            None if dy is None else TORCH.run(backward, (dy, *ctx.saved_tensors), ctx.parameters)[0]
        )
        return dx, *[None] * (count + len(kernel.parameters) - 1)

    torch.library.register_autograd(
        _OPS[kernel.name], gradient, setup_context=setup_context, lib=_LIBRARY
    )


def _refuse_second_derivative(*_: Any) -> None:
    raise NotImplementedError("halfulp: gradients cannot be differentiated again")


def _register(kernel: Kernel) -> None:
    arguments = ", ".join([f"Tensor {name}" for name in kernel.arrays] + list(kernel.parameters))
    _LIBRARY.define(f"{kernel.name}({arguments}) -> ({', '.join(kernel.returns)})")
    op = _OPS[kernel.name] = getattr(torch.ops.halfulp, kernel.name).default
    _LIBRARY.impl(kernel.name, partial(_real_results, kernel), "CompositeExplicitAutograd")
    if kernel.returns[0] == "Tensor":
        torch.library.register_fake(op, partial(_fake_results, kernel), lib=_LIBRARY)
    if kernel.backward is not None:
        _register_autograd(kernel, kernel.backward)
    elif kernel.arrays[0] == "grad_out":
        torch.library.register_autograd(op, _refuse_second_derivative, lib=_LIBRARY)
    else:
        _LIBRARY.impl(kernel.name, torch.library.fallthrough_kernel, "Autograd")


def _is_watched() -> bool:
    """Whether a compiler, a tracer, a mode or a function transform must see each op."""
    return (
        torch.compiler.is_compiling()
        or torch._C._len_torch_dispatch_stack() > 0
        or torch._C._is_torch_function_mode_enabled()
        or torch._C._are_functorch_transforms_active()
        or torch._C._get_tracing_state() is not None
    )


class _TorchAdapter(Adapter):
    kind = "PyTorch tensor"
    dtypes = _CODES

    def check(self, op: str, name: str, array: Any) -> None:
        if array.layout is not torch.strided or array.is_nested:
            raise TypeError(f"{op}: {name} must be a strided tensor, not a sparse or nested one")
        if not (array.is_cpu or array.is_cuda or array.is_meta):
            raise ValueError(f"{op}: {name} must be on a CPU or CUDA device, got {array.device}")
        super().check(op, name, array)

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
            needs_grad |= tensor.requires_grad
            is_plain = (
                is_plain and type(tensor) in _PLAIN_TYPES and tensor.is_cpu and not tensor.is_neg()
            )
        if needs_grad and torch.is_grad_enabled():
            kernel = kernel.for_training or kernel
        elif is_plain:  # The dispatcher would add nothing but microseconds.
            return _launch(kernel, arrays, parameters)
        results = _OPS[kernel.name](*arrays, *parameters)
        return results if isinstance(results, tuple) else (results,)


TORCH = _TorchAdapter()

_LIBRARY = torch.library.Library("halfulp", "DEF")
_OPS: dict[str, Any] = {}
for _kernel in KERNELS:
    _register(_kernel)
