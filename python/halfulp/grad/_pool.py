"""The gradients of the twelve pooling ops."""

from typing import Any, SupportsIndex

from .. import _kernels as kernels
from .._adapters import run_backward
from .._arguments import Array, Integers
from .._options import OutputSize, Padding, adaptive_pool, fixed_pool


def _avg_pool(op: str, grad_out: Any, x: Array, options: tuple[Any, ...]) -> Array:
    return run_backward(op, kernels.AVG_POOL_BACKWARD, grad_out, x, (), options)


def _max_pool(op: str, grad_out: Any, x: Array, indices: Any, options: tuple[Any, ...]) -> Array:
    if indices is None:
        return run_backward(op, kernels.MAX_POOL_BACKWARD, grad_out, x, (x,), options)
    return run_backward(
        op, kernels.MAX_POOL_BACKWARD_FROM_INDICES, grad_out, x, (indices,), options
    )


def max_pool1d(
    grad_out: Array,
    x: Array,
    kernel_size: Integers,
    stride: Integers | None = None,
    padding: Padding = 0,
    *,
    dilation: Integers = 1,
    ceil_mode: bool = False,
    data_format: str = "NCL",
    indices: Any = None,
) -> Array:
    """The gradient of `halfulp.max_pool1d`, from `indices` if they are given."""
    op = "max_pool1d"
    options = fixed_pool(op, kernel_size, stride, padding, dilation, ceil_mode, data_format)
    return _max_pool(op, grad_out, x, indices, options)


def max_pool2d(
    grad_out: Array,
    x: Array,
    kernel_size: Integers,
    stride: Integers | None = None,
    padding: Padding = 0,
    *,
    dilation: Integers = 1,
    ceil_mode: bool = False,
    data_format: str = "NCHW",
    indices: Any = None,
) -> Array:
    """The gradient of `halfulp.max_pool2d`, from `indices` if they are given."""
    op = "max_pool2d"
    options = fixed_pool(op, kernel_size, stride, padding, dilation, ceil_mode, data_format)
    return _max_pool(op, grad_out, x, indices, options)


def max_pool3d(
    grad_out: Array,
    x: Array,
    kernel_size: Integers,
    stride: Integers | None = None,
    padding: Padding = 0,
    *,
    dilation: Integers = 1,
    ceil_mode: bool = False,
    data_format: str = "NCDHW",
    indices: Any = None,
) -> Array:
    """The gradient of `halfulp.max_pool3d`, from `indices` if they are given."""
    op = "max_pool3d"
    options = fixed_pool(op, kernel_size, stride, padding, dilation, ceil_mode, data_format)
    return _max_pool(op, grad_out, x, indices, options)


def avg_pool1d(
    grad_out: Array,
    x: Array,
    kernel_size: Integers,
    stride: Integers | None = None,
    padding: Padding = 0,
    *,
    dilation: Integers = 1,
    ceil_mode: bool = False,
    exclusive: bool = True,
    divisor_override: SupportsIndex | None = None,
    data_format: str = "NCL",
) -> Array:
    """The gradient of `halfulp.avg_pool1d`."""
    op = "avg_pool1d"
    options = fixed_pool(
        op,
        kernel_size,
        stride,
        padding,
        dilation,
        ceil_mode,
        data_format,
        exclusive,
        divisor_override,
    )
    return _avg_pool(op, grad_out, x, options)


def avg_pool2d(
    grad_out: Array,
    x: Array,
    kernel_size: Integers,
    stride: Integers | None = None,
    padding: Padding = 0,
    *,
    dilation: Integers = 1,
    ceil_mode: bool = False,
    exclusive: bool = True,
    divisor_override: SupportsIndex | None = None,
    data_format: str = "NCHW",
) -> Array:
    """The gradient of `halfulp.avg_pool2d`."""
    op = "avg_pool2d"
    options = fixed_pool(
        op,
        kernel_size,
        stride,
        padding,
        dilation,
        ceil_mode,
        data_format,
        exclusive,
        divisor_override,
    )
    return _avg_pool(op, grad_out, x, options)


def avg_pool3d(
    grad_out: Array,
    x: Array,
    kernel_size: Integers,
    stride: Integers | None = None,
    padding: Padding = 0,
    *,
    dilation: Integers = 1,
    ceil_mode: bool = False,
    exclusive: bool = True,
    divisor_override: SupportsIndex | None = None,
    data_format: str = "NCDHW",
) -> Array:
    """The gradient of `halfulp.avg_pool3d`."""
    op = "avg_pool3d"
    options = fixed_pool(
        op,
        kernel_size,
        stride,
        padding,
        dilation,
        ceil_mode,
        data_format,
        exclusive,
        divisor_override,
    )
    return _avg_pool(op, grad_out, x, options)


def adaptive_max_pool1d(
    grad_out: Array,
    x: Array,
    output_size: OutputSize,
    *,
    data_format: str = "NCL",
    indices: Any = None,
) -> Array:
    """The gradient of `halfulp.adaptive_max_pool1d`, from `indices` if they are given."""
    op = "adaptive_max_pool1d"
    options = adaptive_pool(op, output_size, data_format)
    return _max_pool(op, grad_out, x, indices, options)


def adaptive_max_pool2d(
    grad_out: Array,
    x: Array,
    output_size: OutputSize,
    *,
    data_format: str = "NCHW",
    indices: Any = None,
) -> Array:
    """The gradient of `halfulp.adaptive_max_pool2d`, from `indices` if they are given."""
    op = "adaptive_max_pool2d"
    options = adaptive_pool(op, output_size, data_format)
    return _max_pool(op, grad_out, x, indices, options)


def adaptive_max_pool3d(
    grad_out: Array,
    x: Array,
    output_size: OutputSize,
    *,
    data_format: str = "NCDHW",
    indices: Any = None,
) -> Array:
    """The gradient of `halfulp.adaptive_max_pool3d`, from `indices` if they are given."""
    op = "adaptive_max_pool3d"
    options = adaptive_pool(op, output_size, data_format)
    return _max_pool(op, grad_out, x, indices, options)


def adaptive_avg_pool1d(
    grad_out: Array,
    x: Array,
    output_size: OutputSize,
    *,
    data_format: str = "NCL",
) -> Array:
    """The gradient of `halfulp.adaptive_avg_pool1d`."""
    op = "adaptive_avg_pool1d"
    options = adaptive_pool(op, output_size, data_format)
    return _avg_pool(op, grad_out, x, options)


def adaptive_avg_pool2d(
    grad_out: Array,
    x: Array,
    output_size: OutputSize,
    *,
    data_format: str = "NCHW",
) -> Array:
    """The gradient of `halfulp.adaptive_avg_pool2d`."""
    op = "adaptive_avg_pool2d"
    options = adaptive_pool(op, output_size, data_format)
    return _avg_pool(op, grad_out, x, options)


def adaptive_avg_pool3d(
    grad_out: Array,
    x: Array,
    output_size: OutputSize,
    *,
    data_format: str = "NCDHW",
) -> Array:
    """The gradient of `halfulp.adaptive_avg_pool3d`."""
    op = "adaptive_avg_pool3d"
    options = adaptive_pool(op, output_size, data_format)
    return _avg_pool(op, grad_out, x, options)
