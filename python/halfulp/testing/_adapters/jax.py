"""JAX's functions. It has no adaptive pools and no `frame`."""

import math
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .._oracle.geometry import spatial_axes
from .._oracle.windows import sliding_windows
from .arguments import Window, family_of, offered, pad_mode, pad_pairs, with_signature_of


def adapt(op: str) -> Callable[..., Any]:
    return with_signature_of(op, _run)


def adapt_gradient(op: str) -> Callable[..., Any]:
    """`jax.vjp` of the kernel, compiled as a whole: half the time of eager autograd."""

    def gradient(grad_out: Any, *args: Any, **kwargs: Any) -> Any:
        return with_signature_of(op, lambda call: _run(call, grad_out))(*args, **kwargs)

    return gradient


def _hashable(value: Any) -> Any:
    return tuple(map(_hashable, value)) if isinstance(value, list | tuple) else value


def _run(call: Any, grad_out: Any = None) -> Any:
    offered(family_of(call.op) in _TRANSLATIONS, call.op)
    arguments = vars(call)
    arrays = {name: arguments.pop(name) for name in ("x", "y", "like") if name in arguments}
    if "mask" in arguments:  # it fixes the result's shape, so it must be known when compiling
        arguments["mask"] = np.asarray(call.mask).tolist()
    return _compiled(_hashable(list(arguments.items())), arrays, grad_out)


def _translate(arguments: Any, arrays: dict[str, Any], grad_out: Any = None) -> Any:
    if grad_out is not None:
        _, pull_back = jax.vjp(lambda x: _translate(arguments, {"x": x}), arrays["x"])
        return pull_back(grad_out)[0]
    call = SimpleNamespace(**dict(arguments), **arrays)
    return _TRANSLATIONS[family_of(call.op)](call)


# One compilation a call: step by step, each primitive would take one of its own.
_compiled = jax.jit(_translate, static_argnums=0)


def _among_other_axes(call: Any, spatial: list[Any], other: Any) -> list[Any]:
    axes = spatial_axes(call.x.ndim, call.data_format)
    return [other] * axes.start + spatial + [other] * (call.x.ndim - axes.stop)


def _reduce_window(call: Any, window: Window, identity: float, combine: Any) -> Any:
    offered(not window.overhangs and not window.drops_a_window, "ceil_mode")
    kernel, stride, dilation = (
        _among_other_axes(call, window.each(name), 1) for name in ("kernel", "stride", "dilation")
    )
    padding = _among_other_axes(call, window.each("padding"), (0, 0))
    return lax.reduce_window(
        call.x, identity, combine, kernel, stride, padding, window_dilation=dilation
    )


def _max_pool(call: Any) -> Any:
    offered(not call.return_mask, "return_mask")
    return _reduce_window(call, Window.of(call), -math.inf, lax.max)


def _avg_pool(call: Any) -> Any:
    window = Window.of(call)
    total = _reduce_window(call, window, 0.0, lax.add)
    divisor: Any = call.divisor_override or math.prod(window.each("kernel"))
    if call.exclusive and not call.divisor_override:
        counts = math.prod(np.ix_(*(sliding_windows(*axis, False).taps for axis in window.axes)))
        divisor = np.reshape(counts, _among_other_axes(call, list(np.shape(counts)), 1))
    # The division is the adapter's own, so it is in float32 and adds no fault of half precision.
    return (total.astype(np.float32) / np.asarray(divisor, np.float32)).astype(total.dtype)


def _pad(call: Any) -> Any:
    offered(min(call.pad, default=0) >= 0, "cropping")
    mode = pad_mode(call)
    options = {"constant_values": call.value} if mode == "constant" else {}
    mode = {"replicate": "edge", "circular": "wrap"}.get(mode, mode)
    offered(mode != "wrap" or max(call.pad) < 100, "a long wrap, which compiles copy by copy")
    return jnp.pad(call.x, pad_pairs(call), mode, **options)


def _masked_select(call: Any) -> Any:
    shape = np.broadcast_shapes(call.x.shape, np.shape(call.mask))
    return jnp.broadcast_to(call.x, shape)[np.broadcast_to(call.mask, shape)]


_TRANSLATIONS: dict[str, Callable[[Any], Any]] = {
    "max_pool": _max_pool,
    "avg_pool": _avg_pool,
    "pad": _pad,
    "lgamma": lambda call: lax.lgamma(call.x),
    "masked_select": _masked_select,
    "isclose": lambda call: jnp.isclose(call.x, call.y, call.rtol, call.atol, call.equal_nan),
    "allclose": lambda call: jnp.allclose(call.x, call.y, call.rtol, call.atol, call.equal_nan),
    "eye": lambda call: jnp.eye(call.num_rows, call.num_columns, call.k, call.dtype),
    "cast": lambda call: call.x.astype(call.dtype),
}
