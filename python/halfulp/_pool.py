"""The twelve pooling ops."""

from typing import Any, SupportsIndex

from . import _kernels as kernels
from ._adapters import run
from ._arguments import Array, Integers, flag
from ._options import OutputSize, Padding, adaptive_pool, fixed_pool


def _max_pool(op: str, x: Any, options: tuple[Any, ...], return_mask: bool) -> Any:
    with_indices = return_mask is not False and flag(op, "return_mask", return_mask)
    return run(op, kernels.MAX_POOL_INDICES if with_indices else kernels.MAX_POOL, (x,), options)


def max_pool1d(
    x: Array,
    kernel_size: Integers,
    stride: Integers | None = None,
    padding: Padding = 0,
    *,
    dilation: Integers = 1,
    ceil_mode: bool = False,
    return_mask: bool = False,
    data_format: str = "NCL",
) -> Any:
    """Like `max_pool2d`, over one axis. `data_format` is "NCL" or "NLC"."""
    op = "max_pool1d"
    options = fixed_pool(op, kernel_size, stride, padding, dilation, ceil_mode, data_format)
    return _max_pool(op, x, options, return_mask)


def max_pool2d(
    x: Array,
    kernel_size: Integers,
    stride: Integers | None = None,
    padding: Padding = 0,
    *,
    dilation: Integers = 1,
    ceil_mode: bool = False,
    return_mask: bool = False,
    data_format: str = "NCHW",
) -> Any:
    """The maximum of each window. Padding never wins, NaN always does, and +0 is above -0.

    Args:
        x: An array of a floating dtype, with or without its batch axis.
        kernel_size: The taps in a window: one number for all spatial axes, or one for each.
        stride: The step from one window to the next. None means the kernel size.
        padding: One width; one for each axis; [before, after] for each, flat or as pairs;
            "VALID" for none; or "SAME" for ceil(length / stride) outputs.
        dilation: The step from one tap to the next.
        ceil_mode: Whether to keep a last window that runs past the padding.
        return_mask: Whether to return (values, indices). An index is int64, counts row-major
            within one channel, and names the window's first NaN or else its first maximum.
        data_format: "NCHW" or "NHWC": the order of the axes in the shape, not in memory.
    """
    op = "max_pool2d"
    options = fixed_pool(op, kernel_size, stride, padding, dilation, ceil_mode, data_format)
    return _max_pool(op, x, options, return_mask)


def max_pool3d(
    x: Array,
    kernel_size: Integers,
    stride: Integers | None = None,
    padding: Padding = 0,
    *,
    dilation: Integers = 1,
    ceil_mode: bool = False,
    return_mask: bool = False,
    data_format: str = "NCDHW",
) -> Any:
    """Like `max_pool2d`, over three axes. `data_format` is "NCDHW" or "NDHWC"."""
    op = "max_pool3d"
    options = fixed_pool(op, kernel_size, stride, padding, dilation, ceil_mode, data_format)
    return _max_pool(op, x, options, return_mask)


def avg_pool1d(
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
    """Like `avg_pool2d`, over one axis. `data_format` is "NCL" or "NLC"."""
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
    return run(op, kernels.AVG_POOL, (x,), options)


def avg_pool2d(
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
    """The mean of each window: in float16 and bfloat16, the exact one rounded once.

    Args:
        x: An array of a floating dtype, with or without its batch axis.
        kernel_size: The taps in a window: one number for all spatial axes, or one for each.
        stride: The step from one window to the next. None means the kernel size.
        padding: One width; one for each axis; [before, after] for each, flat or as pairs;
            "VALID" for none; or "SAME" for ceil(length / stride) outputs.
        dilation: The step from one tap to the next.
        ceil_mode: Whether to keep a last window that runs past the padding.
        exclusive: Whether the divisor leaves out the taps in the padding.
        divisor_override: The divisor of every window.
        data_format: "NCHW" or "NHWC": the order of the axes in the shape, not in memory.
    """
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
    return run(op, kernels.AVG_POOL, (x,), options)


def avg_pool3d(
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
    """Like `avg_pool2d`, over three axes. `data_format` is "NCDHW" or "NDHWC"."""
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
    return run(op, kernels.AVG_POOL, (x,), options)


def adaptive_max_pool1d(
    x: Array,
    output_size: OutputSize,
    *,
    return_mask: bool = False,
    data_format: str = "NCL",
) -> Any:
    """Like `adaptive_max_pool2d`, over one axis. `data_format` is "NCL" or "NLC"."""
    op = "adaptive_max_pool1d"
    options = adaptive_pool(op, output_size, data_format)
    return _max_pool(op, x, options, return_mask)


def adaptive_max_pool2d(
    x: Array,
    output_size: OutputSize,
    *,
    return_mask: bool = False,
    data_format: str = "NCHW",
) -> Any:
    """The maximum of each of a given number of windows, as in `max_pool2d`.

    Window i of O along a length L is [floor(i L / O), ceil((i + 1) L / O)).

    Args:
        x: An array of a floating dtype, with or without its batch axis.
        output_size: One length for all spatial axes, or one for each. None keeps an axis's.
        return_mask: Whether to return (values, indices). An index is int64, counts row-major
            within one channel, and names the window's first NaN or else its first maximum.
        data_format: "NCHW" or "NHWC": the order of the axes in the shape, not in memory.
    """
    op = "adaptive_max_pool2d"
    options = adaptive_pool(op, output_size, data_format)
    return _max_pool(op, x, options, return_mask)


def adaptive_max_pool3d(
    x: Array,
    output_size: OutputSize,
    *,
    return_mask: bool = False,
    data_format: str = "NCDHW",
) -> Any:
    """Like `adaptive_max_pool2d`, over three axes. `data_format` is "NCDHW" or "NDHWC"."""
    op = "adaptive_max_pool3d"
    options = adaptive_pool(op, output_size, data_format)
    return _max_pool(op, x, options, return_mask)


def adaptive_avg_pool1d(
    x: Array,
    output_size: OutputSize,
    *,
    data_format: str = "NCL",
) -> Array:
    """Like `adaptive_avg_pool2d`, over one axis. `data_format` is "NCL" or "NLC"."""
    op = "adaptive_avg_pool1d"
    options = adaptive_pool(op, output_size, data_format)
    return run(op, kernels.AVG_POOL, (x,), options)


def adaptive_avg_pool2d(
    x: Array,
    output_size: OutputSize,
    *,
    data_format: str = "NCHW",
) -> Array:
    """The mean of each of a given number of windows, as in `avg_pool2d`.

    Window i of O along a length L is [floor(i L / O), ceil((i + 1) L / O)).

    Args:
        x: An array of a floating dtype, with or without its batch axis.
        output_size: One length for all spatial axes, or one for each. None keeps an axis's.
        data_format: "NCHW" or "NHWC": the order of the axes in the shape, not in memory.
    """
    op = "adaptive_avg_pool2d"
    options = adaptive_pool(op, output_size, data_format)
    return run(op, kernels.AVG_POOL, (x,), options)


def adaptive_avg_pool3d(
    x: Array,
    output_size: OutputSize,
    *,
    data_format: str = "NCDHW",
) -> Array:
    """Like `adaptive_avg_pool2d`, over three axes. `data_format` is "NCDHW" or "NDHWC"."""
    op = "adaptive_avg_pool3d"
    options = adaptive_pool(op, output_size, data_format)
    return run(op, kernels.AVG_POOL, (x,), options)
