"""Convolutions and transposed convolutions. Each factory takes the default `data_format`."""

import functools
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from .bilinear import Product, ProductSum, linear_map, require_one_dtype
from .formats import Array
from .geometry import CHANNELS_LAST, AxisArguments, axis_arguments, bounded, per_axis
from .sums import SumOp, check_grad_out

Shape = tuple[int, ...]


def _places(axis: AxisArguments, tap: int, windows: int, length: int) -> tuple[slice, slice]:
    """The windows in which a tap lies in data of this length, and the elements that it meets."""
    offset = tap * axis.dilation - axis.padding[0]
    first = max(-(offset // axis.stride), 0)
    end = min((length - 1 - offset) // axis.stride + 1, windows)
    if end <= first:
        return slice(0), slice(0)
    start, last = (window * axis.stride + offset for window in (first, end - 1))
    return slice(first, end), slice(start, last + 1, axis.stride)


@dataclass(frozen=True)
class Convolution:
    """A call's checked geometry, and its result and gradients on arrays of any numeric dtype.

    An ordinary convolution goes from an image to its windows, and a transposed one the other way.
    The einsums name the batch n, the group g, the image's channel i and the windows' channel w.
    """

    x_shape: Shape
    weight_shape: Shape
    axes: list[AxisArguments]
    groups: int
    is_last: bool
    # None, unless the convolution is transposed.
    output_padding: list[int] | None

    @classmethod
    def of(
        cls,
        x_shape: Shape,
        weight_shape: Shape,
        rank: int,
        window: tuple[Any, Any, Any],
        groups: Any,
        data_format: str,
        output_padding: Any = None,
    ) -> "Convolution":
        """`window` is the stride, padding and dilation, as the caller wrote them."""
        if len(weight_shape) != rank + 2:
            raise ValueError(f"the weight's shape {weight_shape} does not have {rank + 2} axes")
        axes = list(axis_arguments(x_shape, rank, weight_shape[2:], *window, data_format).values())
        if output_padding is not None:
            entries = per_axis("output_padding", output_padding, rank)
            output_padding = [bounded("output_padding", entry, 0) for entry in entries]
            pairs = zip(output_padding, axes, strict=True)
            if any(more >= max(axis.stride, axis.dilation) for more, axis in pairs):
                raise ValueError(f"output_padding {output_padding} is too large")
            if str(window[1]).upper() == "SAME":
                raise ValueError("a transposed convolution has no same padding")
        is_last = data_format.upper() in CHANNELS_LAST
        self = cls(x_shape, weight_shape, axes, bounded("groups", groups), is_last, output_padding)
        channels = x_shape[-1 if is_last else -1 - rank]
        if weight_shape[0] % self.groups or channels != self.channels[0]:
            raise ValueError(
                f"x {x_shape} does not fit the weight {weight_shape} in {groups} groups"
            )
        if min(self.lengths) < 1:
            raise ValueError(f"the result's spatial axes would be {self.lengths}")
        return self

    @property
    def is_transposed(self) -> bool:
        return self.output_padding is not None

    @property
    def channels(self) -> tuple[int, int]:
        """Those of x, and those of the result."""
        image, windows = self.weight_shape[1] * self.groups, self.weight_shape[0]
        return (windows, image) if self.is_transposed else (image, windows)

    @property
    def lengths(self) -> list[int]:
        """The result's spatial axes."""
        lengths = []
        for i, (length, kernel, stride, dilation, padding) in enumerate(self.axes):
            reach = dilation * (kernel - 1) + 1 - sum(padding)
            if self.output_padding is None:
                lengths.append((length - reach) // stride + 1)
            else:
                lengths.append((length - 1) * stride + reach + self.output_padding[i])
        return lengths

    @property
    def y_shape(self) -> Shape:
        batch, channels = self.x_shape[: -1 - len(self.axes)], self.channels[1]
        return (*batch, *([*self.lengths, channels] if self.is_last else [channels, *self.lengths]))

    def _grouped(self, array: Array) -> Array:
        """A view of x or y whose axes are the batch, the groups, their channels, and the rest."""
        if array.ndim == len(self.axes) + 1:
            array = array[None]
        if self.is_last:
            array = np.moveaxis(array, -1, 1)
        batch, channels, *lengths = array.shape
        return array.reshape(batch, self.groups, channels // self.groups, *lengths)

    def _taps(self, x: Array, weight: Array, y: Array) -> Iterator[tuple[Array, Array, Array]]:
        """For each tap, views of the elements of x, the weight and y that it ties together."""
        x, y = self._grouped(x), self._grouped(y)
        image, windows = (y, x) if self.is_transposed else (x, y)
        weight = weight.reshape(self.groups, len(weight) // self.groups, *weight.shape[1:])
        by_axis = [
            [(tap, *_places(axis, tap, *lengths)) for tap in range(axis.kernel)]
            for axis, *lengths in zip(self.axes, windows.shape[3:], image.shape[3:], strict=True)
        ]
        for places in itertools.product(*by_axis):
            tap, in_windows, in_image = ((..., *it) for it in zip(*places, strict=True))
            in_x, in_y = (in_windows, in_image) if self.is_transposed else (in_image, in_windows)
            yield x[in_x], weight[tap], y[in_y]

    def _fill(self, wanted: int, arrays: list[Array]) -> Array:
        """Adds to one of x, the weight and y the sums of the products of the other two."""
        spatial = "xyz"[: len(self.axes)]
        labels = [f"ngi{spatial}", "gwi", f"ngw{spatial}"][:: -1 if self.is_transposed else 1]
        result = labels.pop(wanted)
        for views in map(list, self._taps(*arrays)):
            total = views.pop(wanted)
            if all(view.size for view in views):
                total += np.einsum(f"{','.join(labels)}->{result}", *views)
        return arrays[wanted]

    def y(self, x: Array, weight: Array) -> Array:
        return self._fill(2, [x, weight, np.zeros(self.y_shape, x.dtype)])

    def dx(self, dy: Array, weight: Array) -> Array:
        return self._fill(0, [np.zeros(self.x_shape, dy.dtype), weight, dy])

    def dweight(self, dy: Array, x: Array) -> Array:
        return self._fill(1, [x, np.zeros(self.weight_shape, dy.dtype), dy])

    def spread_bias(self, bias: Array) -> Array:
        trailing = 0 if self.is_last else len(self.axes)
        return np.broadcast_to(bias.reshape(len(bias), *[1] * trailing), self.y_shape)

    def dbias(self, dy: Array) -> Array:
        grouped = self._grouped(dy)
        total: Array = grouped.sum((0, *range(3, grouped.ndim)))
        return total.reshape(math.prod(total.shape))


def _check_arrays(geometry: Convolution, x: Array, weight: Array, bias: Array | None) -> None:
    require_one_dtype(x, weight, bias)
    if bias is not None and bias.shape != geometry.channels[1:]:
        raise ValueError(f"the bias has the shape {bias.shape}, not {geometry.channels[1:]}")


def _result(geometry: Convolution, x: Array, weight: Array, bias: Array | None) -> ProductSum:
    _check_arrays(geometry, x, weight, bias)
    more = () if bias is None else (linear_map(bias, geometry.spread_bias),)
    return ProductSum(geometry.y_shape, (Product(x, weight, geometry.y), *more))


def _gradients(
    geometry: Convolution, dy: Array, x: Array, weight: Array, bias: Array | None
) -> tuple[ProductSum | None, ...]:
    _check_arrays(geometry, x, weight, bias)
    check_grad_out(dy, x, geometry.y_shape)
    return (
        ProductSum(x.shape, (Product(dy, weight, geometry.dx),)),
        ProductSum(weight.shape, (Product(dy, x, geometry.dweight),)),
        None if bias is None else ProductSum(bias.shape, (linear_map(dy, geometry.dbias),)),
    )


def convolution(layout: str) -> tuple[SumOp[...], SumOp[...]]:
    """The op and its gradient."""

    def geometry(
        x: Array,
        weight: Array,
        bias: Array | None = None,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        data_format: str = layout,
    ) -> tuple[Convolution, Array, Array, Array | None]:
        shapes, window = (x.shape, weight.shape), (stride, padding, dilation)
        found = Convolution.of(*shapes, len(layout) - 2, window, groups, data_format)
        return found, x, weight, bias

    return _with_gradient(geometry)


def transposed_convolution(layout: str) -> tuple[SumOp[...], SumOp[...]]:
    """The op and its gradient."""

    def geometry(
        x: Array,
        weight: Array,
        bias: Array | None = None,
        stride: Any = 1,
        padding: Any = 0,
        output_padding: Any = 0,
        groups: int = 1,
        dilation: Any = 1,
        data_format: str = layout,
    ) -> tuple[Convolution, Array, Array, Array | None]:
        shapes, window = (x.shape, weight.shape), (stride, padding, dilation)
        rank = len(layout) - 2
        found = Convolution.of(*shapes, rank, window, groups, data_format, output_padding)
        return found, x, weight, bias

    return _with_gradient(geometry)


def _with_gradient(geometry: Any) -> tuple[SumOp[...], SumOp[...]]:
    """`geometry` has the op's signature, and gives the `Convolution` and the three arrays."""

    @functools.wraps(geometry)
    def op(*positional: Any, **named: Any) -> ProductSum:
        return _result(*geometry(*positional, **named))

    def gradient(grad_out: Array, *positional: Any, **named: Any) -> tuple[ProductSum | None, ...]:
        found, *arrays = geometry(*positional, **named)
        return _gradients(found, grad_out, *arrays)

    return SumOp(op), SumOp(gradient)
