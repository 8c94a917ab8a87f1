"""Derivatives of every order, in reverse and forward mode.

An op's derivative at x is a linear map, and its backward kernel is that map's transpose. So the
map gives both the op's tangent and the backward kernel's own gradient. An op is curved if its map
varies with x, as lgamma's does.
"""

import math
import threading
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd.forward_ad import _set_fwd_grad_enabled
from torch.autograd.function import _SingleLevelFunction

from .. import _kernels as kernels
from .._kernels import Kernel
from .library import OPS, as_tuple, dispatch

_AUTOGRAD = torch._C.DispatchKey.AutogradFunctionality

# Of the curved elementwise ops, in float64.
_SECOND_DERIVATIVES: dict[str, Callable[[Any], Any]] = {"lgamma": lambda x: torch.polygamma(1, x)}


class _Thread(threading.local):
    keeps_x = False  # Of the call that is on its way through the dispatcher.


thread = _Thread()


def save(
    ctx: Any, kernel: Kernel, tensors: Sequence[Any], results: Sequence[Any], keeps_x: bool = False
) -> None:
    """Saves x or None, and then what the backward kernel takes."""
    ctx.has_saved = bool(kernel.saves or keeps_x)
    if not ctx.has_saved:
        return
    x = tensors[0] if keeps_x or kernel.family == "max_pool" else None
    if kernel.saves:
        (position,) = kernel.saves
        ctx.save_for_backward(x, (*tensors, *results)[position])
    else:
        ctx.save_for_backward(x)
    ctx.set_materialize_grads(False)  # Or integer results would get tensors of zeros.


def restore(ctx: Any) -> Sequence[Any]:
    """A second backward pass may not ask for `saved_tensors`, even if there are none."""
    return ctx.saved_tensors if ctx.has_saved else (None,)


def gradient(
    run: Callable[..., Sequence[Any]], call: tuple[Any, ...], dy: Any, x: Any, saved: Sequence[Any]
) -> Any:
    """The gradient for x of a forward call: (kernel, x's shape and strides, parameters, order)."""
    kernel, layout, parameters, order = call
    backward = kernel.backward
    if dy.layout is not torch.strided:  # As from a sparse embedding.
        if kernel.is_elementwise and dy.is_sparse and dy.sparse_dim() > 0:
            return _sparse_gradient(backward, dy.coalesce(), saved, parameters)
        dy = dy.to_dense()
    if backward is kernels.MAX_POOL_BACKWARD_FROM_WINNERS and torch.is_grad_enabled():
        backward, saved = kernels.MAX_POOL_BACKWARD, (x,)  # Winners give no second derivative.
    return run(backward, (dy, *saved), (*layout, *parameters), order)[0]


def _sparse_gradient(backward: Kernel, dy: Any, saved: Sequence[Any], parameters: Any) -> Any:
    """Sparse like dy, so that a pole where dy has no element gives no NaN."""
    indices, values = dy.indices(), dy.values()
    tensors = values, *[tensor[tuple(indices)] for tensor in saved]
    (dx,) = dispatch(backward, tensors, (values.shape, values.stride(), *parameters))
    return torch.sparse_coo_tensor(indices, dx, dy.shape, is_coalesced=True, check_invariants=False)


def _is_curved(family: str) -> bool:
    return family != "max_pool" and not kernels.KERNELS[family].is_linear


def _at_maxima(direction: Any, positions: Any, parameters: Sequence[Any]) -> Any:
    """`positions` is x, or its maxima's indices."""
    if positions.is_floating_point():
        _, positions = dispatch(kernels.MAX_POOL_INDICES, (positions.detach(),), parameters)
    axes = kernels.spatial_axes(direction.ndim, parameters[0])

    def flat(tensor: Any) -> Any:  # The vmap behind `is_grads_batched` has no `flatten`.
        shape, first, end = tensor.shape, axes.start, axes.stop
        return tensor.reshape(*shape[:first], math.prod(shape[first:end]), *shape[end:])

    return flat(direction).gather(axes.start, flat(positions)).reshape(positions.shape)


def _linear_map(family: str, direction: Any, saved: Sequence[Any], parameters: Any) -> Any:
    """An op's derivative along a direction. `saved` is what its backward kernel takes after dy."""
    if family == "max_pool":
        return _at_maxima(direction, saved[0], parameters)
    forward = kernels.KERNELS[family]
    if not forward.is_linear:
        if not (forward.is_elementwise and forward.backward and forward.saves == (0,)):
            raise NotImplementedError(f"halfulp::{family} has no tangent rule in {__name__}")
        layout = saved[0].shape, saved[0].stride()  # A diagonal map is its own transpose.
        return dispatch(forward.backward, (direction, *saved), (*layout, *parameters))[0]
    if family == "pad":
        widths, mode, _, data_format = parameters
        parameters = widths, mode, 0.0, data_format
    return dispatch(forward, (direction, *saved), parameters)[0]


def _curvature(family: str, direction: Any, dy: Any, x: Any) -> Any:
    """The derivative of a curved op's gradient along a direction of x."""
    if family not in _SECOND_DERIVATIVES:
        raise NotImplementedError(f"halfulp::{family} has no second derivative in {__name__}")
    return (direction.double() * dy.double() * _SECOND_DERIVATIVES[family](x.double())).to(x.dtype)


class _Recorded(_SingleLevelFunction):
    """Works at one level of `torch.func`, as the autograd kernels of PyTorch's own ops do."""

    @staticmethod
    def _results(ctx: Any, call: tuple[Any, ...], tensors: Sequence[Any]) -> tuple[Any, ...]:
        kernel, keyset, parameters, order, (backward_is_on, forward_is_on) = call
        # `apply` has turned both modes off, but outer levels of `torch.func` still need them.
        with (
            torch.set_grad_enabled(backward_is_on),
            _set_fwd_grad_enabled(forward_is_on),
            torch._C._AutoDispatchBelowAutograd(),
        ):
            below = keyset & torch._C._after_autograd_keyset
            results = as_tuple(OPS[kernel.name].redispatch(below, *tensors, *parameters, order))
        ctx.call = kernel, (tensors[0].shape, tensors[0].stride()), parameters, order
        ctx.mark_non_differentiable(*results[1:])
        ctx.save_for_forward(*tensors)
        return results

    @staticmethod
    def _primals(ctx: Any) -> list[Any]:
        return [
            torch._unpack_dual(t, 0)[0] if t.is_floating_point() else t for t in ctx.saved_tensors
        ]


class HalfulpOp(_Recorded):
    @staticmethod
    def forward(ctx: Any, call: tuple[Any, ...], *tensors: Any) -> tuple[Any, ...]:
        results = _Recorded._results(ctx, call, tensors)
        save(ctx, call[0], tensors, results, thread.keeps_x)
        ctx.set_materialize_grads(False)
        return results

    @staticmethod
    def backward(ctx: Any, dy: Any, *_: Any) -> tuple[Any, ...]:
        dx = None
        if dy is not None:
            x, *saved = restore(ctx)
            dx = gradient(dispatch, ctx.call, dy, x, saved)
            is_cut_off = x is not None and torch.is_grad_enabled() and not dx.requires_grad
            if is_cut_off and not torch._C._are_functorch_transforms_active():
                dx = torch.where(dx.new_ones((), dtype=torch.bool), dx, x)  # As in `eager`.
        return None, dx, *[None] * (len(ctx.call[0].arrays) - 1)

    @staticmethod
    def jvp(ctx: Any, _: None, tangent: Any, *__: Any) -> tuple[Any, ...]:
        kernel, _layout, parameters, _order = ctx.call
        # Left off, it would drop the tangents of outer levels.
        with _set_fwd_grad_enabled(True):
            x, *others = _Recorded._primals(ctx)
            saved = others if kernel.is_linear else (x,)
            result = _linear_map(kernel.family, tangent.to(x.dtype), saved, parameters)
        return result, *[None] * (len(kernel.returns) - 1)


class HalfulpGradient(_Recorded):
    @staticmethod
    def forward(ctx: Any, call: tuple[Any, ...], dy: Any, *saved: Any) -> tuple[Any, ...]:
        results = _Recorded._results(ctx, call, (dy, *saved))
        ctx.save_for_backward(dy if _is_curved(call[0].family) else None, *saved)
        ctx.set_materialize_grads(False)
        return results

    @staticmethod
    def backward(ctx: Any, direction: Any) -> tuple[Any, ...]:
        kernel, _layout, parameters, _order = ctx.call
        if kernel is kernels.MAX_POOL_BACKWARD_FROM_WINNERS:
            raise NotImplementedError(f"halfulp::{kernel.name} has no derivative")
        gradients: list[Any] = [None] * len(kernel.arrays)
        if direction is None:
            return None, *gradients
        dy, *saved = ctx.saved_tensors
        if ctx.needs_input_grad[1]:
            gradients[0] = _linear_map(kernel.family, direction, saved, parameters[2:])
        if saved and ctx.needs_input_grad[2]:  # Then it is x.
            if _is_curved(kernel.family):
                gradients[1] = _curvature(kernel.family, direction, dy, saved[0])
            else:
                gradients[1] = torch.zeros_like(saved[0])
        return None, *gradients

    @staticmethod
    def jvp(ctx: Any, _: None, dy_tangent: Any, x_tangent: Any = None) -> Any:
        kernel, _layout, parameters, order = ctx.call
        with _set_fwd_grad_enabled(True):
            dy, *saved = _Recorded._primals(ctx)
            direction = torch.zeros_like(dy) if dy_tangent is None else dy_tangent.to(dy.dtype)
            (tangent,) = dispatch(kernel, (direction, *saved), parameters, order)
            if _is_curved(kernel.family) and x_tangent is not None:
                curvature = _curvature(kernel.family, x_tangent, dy, saved[0])
                # At a pole, the zeros that stand for no tangent have given NaN.
                tangent = curvature if dy_tangent is None else tangent + curvature
        return (tangent,)


def record(
    kernel: Kernel, keyset: Any, tensors: Sequence[Any], parameters: Any, order: Any
) -> Sequence[Any]:
    """Runs an op below autograd, and ties its results to its tensors.

    `torch.library.register_autograd` would drop forward-mode tangents, and `torch.func.grad`
    refuses what it makes.
    """
    modes = torch.is_grad_enabled(), torch._C._is_fwd_grad_enabled()
    function: Any = HalfulpGradient if kernel.is_gradient else HalfulpOp
    with enable_single_level_autograd_function():
        return tuple(function.apply((kernel, keyset, parameters, order, modes), *tensors))


def autograd_is_skipped() -> bool:
    """As it is in inference mode, and inside another op's kernel."""
    return torch._C._dispatch_tls_is_dispatch_key_excluded(_AUTOGRAD)


def may_have_tangent(tensor: Any) -> bool:
    """Asks the tensor, as a captured graph enters forward mode without telling `forward_ad`."""
    # These would see the question as an op of the user's.
    if torch._C._len_torch_dispatch_stack() or torch._C._are_functorch_transforms_active():
        return True
    return not autograd_is_skipped() and torch._unpack_dual(tensor, 0)[1] is not None
