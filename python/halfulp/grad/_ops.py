"""The gradients of the ops other than pooling."""

from typing import SupportsIndex

from .. import _kernels as kernels
from .. import _options as options
from .._adapters import dtype_of, run_backward
from .._arguments import Array, Integers


def pad(
    grad_out: Array,
    x: Array,
    pad: Integers,
    mode: str = "constant",
    value: float = 0.0,
    *,
    data_format: str | None = None,
) -> Array:
    """The gradient of `halfulp.pad`: the sum over the outputs that read each element."""
    parameters = options.pad(pad, mode, value, data_format, dtype_of("pad", "x", x))
    return run_backward("pad", kernels.PAD_BACKWARD, grad_out, x, (), parameters)


def frame(
    grad_out: Array,
    x: Array,
    frame_length: SupportsIndex,
    hop_length: SupportsIndex,
    axis: SupportsIndex = -1,
) -> Array:
    """The gradient of `halfulp.frame`: the overlap-add of `grad_out`."""
    parameters = options.frame(frame_length, hop_length, axis)
    return run_backward("frame", kernels.FRAME_BACKWARD, grad_out, x, (), parameters)


def lgamma(grad_out: Array, x: Array) -> Array:
    """The gradient of `halfulp.lgamma`: the real product grad_out * digamma(x), rounded once."""
    return run_backward("lgamma", kernels.LGAMMA_BACKWARD, grad_out, x, (x,), ())


def masked_select(grad_out: Array, x: Array, mask: Array) -> Array:
    """The gradient of `halfulp.masked_select`: the sum over each element's selected copies."""
    return run_backward("masked_select", kernels.MASKED_SELECT_BACKWARD, grad_out, x, (mask,), ())
