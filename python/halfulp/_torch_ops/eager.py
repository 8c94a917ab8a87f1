"""Calls on plain tensors that nothing watches, without the dispatcher's tens of microseconds."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import is_grad_enabled
from torch._C import (
    _are_functorch_transforms_active,
    _is_torch_function_mode_enabled,
    _is_tracing,
    _len_torch_dispatch_stack,
)
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling

from .._kernels import Kernel
from .._native import MAX_RANK
from . import derivatives
from .launch import allocator, describe
from .library import dispatch

_PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)


def is_real(tensor: Any) -> bool:
    """Whether it is certain that its sizes are not symbolic."""
    return type(tensor) in _PLAIN_TYPES and not (
        is_dynamo_compiling() or _are_functorch_transforms_active()
    )


def run_plain(
    kernel: Kernel,
    tensors: Sequence[Any],
    parameters: Sequence[Any],
    order: Sequence[int] = (),
    keeps_x: bool = False,
) -> Sequence[Any] | None:
    """The results, or None if the call needs the dispatcher or the tensors need checking.

    `order` gives the axes of the results and of x's gradient from the outermost in memory, in place
    of the kernel's own rule. `keeps_x` saves x even if the gradient does not need it.
    """
    if (
        is_dynamo_compiling()
        or _len_torch_dispatch_stack()
        or _is_torch_function_mode_enabled()
        or _are_functorch_transforms_active()
        or _is_tracing()
        or forward_ad._current_level >= 0
    ):
        return None
    described = []
    needs_grad = False
    for tensor in tensors:
        if type(tensor) not in _PLAIN_TYPES or not (tensor.is_cpu or tensor.is_cuda):
            return None
        try:
            description = describe(tensor)
        except (KeyError, RuntimeError):  # Another dtype or layout, or a wrapper with no memory.
            return None
        address = description[0]  # Zero for a lazy tensor of zeros.
        if not address or address % tensor.itemsize or tensor.is_neg():
            return None
        if len(description[2]) > MAX_RANK:
            return None
        described.append(description)
        needs_grad = needs_grad or tensor.requires_grad
    x = tensors[0]
    if needs_grad and is_grad_enabled():
        if kernel.is_gradient:
            return None
        if kernel.backward is not None:
            call = kernel.for_training or kernel, tensors, described, parameters, order, keeps_x
            results: Sequence[Any] = Halfulp.apply(x, call)
            return results
    return kernel.native(allocator(x, order), *described, *parameters)


def _run(
    kernel: Kernel, tensors: Sequence[Any], parameters: Sequence[Any], order: Sequence[int]
) -> Sequence[Any]:
    results = run_plain(kernel, tensors, parameters, order)
    return dispatch(kernel, tensors, parameters, order) if results is None else results


class Halfulp(torch.autograd.Function):
    """Its name shows in a result's `grad_fn`."""

    @staticmethod
    def forward(ctx: Any, x: Any, call: tuple[Any, ...]) -> tuple[Any, ...]:
        kernel, tensors, described, parameters, order, keeps_x = call
        results = kernel.native(allocator(x, order), *described, *parameters)
        ctx.call = kernel, described[0][2:4], parameters, order
        derivatives.save(ctx, kernel, tensors, results, keeps_x)
        return tuple(results[: kernel.visible])

    @staticmethod
    def backward(ctx: Any, dy: Any, *_: Any) -> tuple[Any, None]:
        if dy is None:
            return None, None
        x, *saved = derivatives.restore(ctx)
        dx = derivatives.gradient(_run, ctx.call, dy, x, saved)
        if is_grad_enabled() and not dx.requires_grad:
            # PyTorch's own gradients depend on x in form, so their derivative is zero and not an
            # error. An x that was not saved is at hand only if it is a leaf.
            x = getattr(ctx.next_functions[0][0], "variable", None) if x is None else x
            if x is not None:
                dx = torch.where(dx.new_ones((), dtype=torch.bool), dx, x)
        return dx, None
