"""From a pool's arguments to its windows."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .formats import Array
from .windows import Windows, adaptive_windows, sliding_windows

CHANNELS_FIRST = ("NCL", "NCHW", "NCDHW")
CHANNELS_LAST = ("NLC", "NHWC", "NDHWC")
_INT32_MAX = 2**31 - 1


class AxisArguments(NamedTuple):
    """A sliding pool's arguments for one spatial axis."""

    length: int
    kernel: int
    stride: int
    dilation: int
    padding: tuple[int, int]


@dataclass(frozen=True)
class Geometry:
    """The windows of each spatial axis, by axis number, of an input of `shape`."""

    shape: tuple[int, ...]
    windows: dict[int, Windows]

    @property
    def output_shape(self) -> tuple[int, ...]:
        return tuple(
            len(self.windows[axis].first) if axis in self.windows else length
            for axis, length in enumerate(self.shape)
        )

    def apply(self, method: Callable[[Windows, Array], Array], x: Array) -> Array:
        """Runs a method of `Windows` along each spatial axis in turn."""
        for axis, windows in self.windows.items():
            x = np.moveaxis(method(windows, np.moveaxis(x, axis, 0)), 0, axis)
        return x

    def along(self, axis: int, values: Array) -> Array:
        """A 1-D array, shaped to broadcast along `axis`."""
        return values.reshape(-1, *[1] * (len(self.shape) - 1 - axis))


def spatial_axes(rank: int, data_format: str) -> range:
    name = data_format.upper()
    if name not in CHANNELS_FIRST + CHANNELS_LAST:
        raise ValueError(f"unknown data_format {data_format!r}")
    if rank not in (len(name), len(name) - 1):
        raise ValueError(f"an input of rank {rank} does not fit data_format {data_format!r}")
    end = rank - (name in CHANNELS_LAST)
    return range(end - (len(name) - 2), end)


def bounded(name: str, value: Any, least: int = 1) -> int:
    number = operator.index(value)
    if not least <= number <= _INT32_MAX:
        raise ValueError(f"{name} must be in [{least}, {_INT32_MAX}], not {number}")
    return number


def per_axis(name: str, value: Any, count: int) -> list[Any]:
    values = list(value) if np.ndim(value) else [value]
    if len(values) not in (1, count):
        raise ValueError(f"{name} must have 1 or {count} entries, not {value}")
    return values * (count // len(values))


def _pooled_axes(shape: tuple[int, ...], count: int, data_format: str) -> range:
    axes = spatial_axes(len(shape), data_format)
    if len(axes) != count:
        raise ValueError(f"data_format {data_format!r} does not have {count} spatial axes")
    if any(shape[axis] == 0 for axis in axes):
        raise ValueError(f"x has an empty spatial axis: {shape}")
    return axes


def _explicit_padding(padding: Any, count: int, data_format: str) -> list[tuple[int, int]]:
    table = np.asarray(padding, object)
    if table.shape == (count + 2, 2):
        spatial = list(spatial_axes(count + 2, data_format))
        if np.delete(table, spatial, axis=0).any():
            raise ValueError(f"padding must be zero for the batch and the channels: {padding}")
        table = table[spatial]
    elif table.shape in ((), (1,), (count,)):
        table = np.broadcast_to(table.reshape(-1, 1), (count, 2))
    elif table.shape not in ((2 * count,), (count, 2)):
        raise ValueError(f"padding {padding} does not fit {count} spatial axes")
    return [
        (bounded("padding", low, 0), bounded("padding", high, 0))
        for low, high in table.reshape(count, 2)
    ]


def _named_padding(
    name: str, length: int, kernel: int, stride: int, dilation: int
) -> tuple[int, int]:
    if name.upper() == "VALID":
        return 0, 0
    if name.upper() != "SAME":
        raise ValueError(f"unknown padding {name!r}")
    total = max((-(-length // stride) - 1) * stride + dilation * (kernel - 1) + 1 - length, 0)
    return total // 2, total - total // 2


def axis_arguments(
    shape: tuple[int, ...],
    count: int,
    kernel_size: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    data_format: str,
) -> dict[int, AxisArguments]:
    if stride is None or np.size(stride) == 0:
        stride = kernel_size
    named = {"kernel_size": kernel_size, "stride": stride, "dilation": dilation}
    kernels, strides, dilations = (
        [bounded(name, entry) for entry in per_axis(name, value, count)]
        for name, value in named.items()
    )
    arguments = {}
    for i, axis in enumerate(_pooled_axes(shape, count, data_format)):
        sizes = (shape[axis], kernels[i], strides[i], dilations[i])
        if isinstance(padding, str):
            pair = _named_padding(padding, *sizes)
        else:
            pair = _explicit_padding(padding, count, data_format)[i]
        arguments[axis] = AxisArguments(*sizes, pair)
    return arguments


def sliding(
    x: Array, count: int, window: tuple[Any, Any, Any, Any], ceil_mode: bool, data_format: str
) -> Geometry:
    """`window` is the kernel size, stride, padding and dilation, as the caller wrote them."""
    axes = axis_arguments(x.shape, count, *window, data_format)
    return Geometry(x.shape, {axis: sliding_windows(*axes[axis], ceil_mode) for axis in axes})


def adaptive(x: Array, count: int, output_size: Any, data_format: str) -> Geometry:
    axes = _pooled_axes(x.shape, count, data_format)
    windows = {}
    for axis, size in zip(axes, per_axis("output_size", output_size, count), strict=True):
        outputs = x.shape[axis] if size is None else operator.index(size)
        if outputs < 1:
            raise ValueError(f"output_size must be positive, not {output_size}")
        windows[axis] = adaptive_windows(x.shape[axis], outputs)
    return Geometry(x.shape, windows)
