"""Rules about axes that several families share."""

import itertools
from typing import Any

from .._declaration import Call, Shape, as_tuple


def spatial_axes(rank: int, data_format: int) -> range:
    """The spatial axes of an array of this rank. `data_format` is its number in C++."""
    count, is_channels_last = data_format // 2 + 1, data_format % 2
    return range(rank - count - is_channels_last, rank - is_channels_last)


def _broadcast_length(first: Any, second: Any) -> Any:
    """A plain number settles it without a comparison, which would put a guard on a symbol."""
    if type(second) is int:
        return first if second == 1 else second
    return second if first == 1 else first


def broadcast_shape(first: Shape, second: Shape) -> list[Any]:
    """The common shape of two that the kernel has found to broadcast."""
    pairs = itertools.zip_longest(first[::-1], second[::-1], fillvalue=1)
    return [_broadcast_length(*pair) for pair in pairs][::-1]


def widened(shape: Shape, rank: int) -> list[Any]:
    """A mapped shape with axes of length 1 after the first, where broadcasting would add them."""
    return [shape[0], *[1] * (rank - len(shape)), *shape[1:]]


def batch_images(call: Call, shared: Any) -> Any:
    """The `batch` rule of an op that works on the spatial axes of its `data_format`, if any."""
    arrays = call.arrays()
    shape = next(iter(arrays.values())).shape
    if call.data_format is None or len(shape) == len(spatial_axes(0, call.data_format)) + 2:
        return call.run()
    # The samples have a batch axis of their own and a format allows only one, so the two merge.
    merged: dict[str, Any] = {name: array.flatten(0, 1) for name, array in arrays.items()}
    for name, own in call.input_shapes().items():
        merged |= {name: [own[0] * own[1], *own[2:]], "strides": [0] * (len(own) - 1)}
    results = call.run(**merged, order=[axis - 1 for axis in call.order[1:]])
    return tuple(result.unflatten(0, shape[:2]) for result in as_tuple(results))
