"""The rules for `torch.vmap`: each op runs once, with the mapped axis first."""

from collections.abc import Sequence
from typing import Any

import torch

from .. import _kernels as kernels
from .. import _native
from .._kernels import Kernel
from . import fake
from .library import as_returned, dispatch, split

# Their arguments name axes.
_WITH_AXES = ("avg_pool", "max_pool", "pad", "frame")


def _widened(shape: Sequence[Any], rank: int) -> list[Any]:
    """A mapped shape with axes of length 1 after the first, as broadcasting would add them."""
    return [shape[0], *[1] * (rank - len(shape)), *shape[1:]]


def _check_one_sample(kernel: Kernel, shape: Sequence[Any], parameters: Sequence[Any]) -> None:
    """With one more axis, arguments that name too many would pass."""
    if kernel.family in _WITH_AXES:
        layout = shape[1:], [0] * len(shape[1:]), torch.float32
        fake.planned(kernels.KERNELS[kernel.family], [layout], parameters)


def _one_by_one(kernel: Kernel, tensors: Sequence[Any], parameters: Any, order: Any) -> list[Any]:
    samples = [dispatch(kernel, sample, parameters, order) for sample in zip(*tensors, strict=True)]
    return [torch.stack(results) for results in zip(*samples, strict=True)]


def _all_at_once(kernel: Kernel, tensors: Sequence[Any], parameters: Any, order: Any) -> Any:
    """None if the mapped axis would be one too many, or there is no rule for the op."""
    broadcasts = kernels.KERNELS[kernel.family].is_elementwise or kernel.family == "masked_select"
    if not broadcasts and kernel.family not in _WITH_AXES:
        return None
    size = tensors[0].shape[0]
    x_shape = [size, *parameters[0]] if kernel.is_gradient else list(tensors[0].shape)
    parameters = list(parameters[2:] if kernel.is_gradient else parameters)
    _check_one_sample(kernel, x_shape, parameters)
    rank = max(len(x_shape), *[tensor.ndim for tensor in tensors])
    if rank + (kernel is kernels.FRAME) > _native.MAX_RANK:
        return None

    def run(tensors: Sequence[Any], shape: Sequence[Any], order: Any) -> tuple[Any, ...]:
        layout = (shape, [0] * len(shape)) if kernel.is_gradient else ()
        return dispatch(kernel, tensors, (*layout, *parameters), order)

    data_format = None
    if kernel.family in ("avg_pool", "max_pool", "pad"):
        data_format = parameters[3 if kernel.family == "pad" else 0]
    if data_format is not None and rank == len(kernels.spatial_axes(rank, data_format)) + 3:
        # The samples have a batch axis of their own, and the format allows only one.
        results = run([t.flatten(0, 1) for t in tensors], [size * x_shape[1], *x_shape[2:]], order)
        return [result.unflatten(0, x_shape[:2]) for result in results]

    order = order and [0, *[axis + 1 for axis in order]]
    if kernel.family == "frame" and parameters[2] >= 0:
        parameters[2] += 1
    if kernel is kernels.MASKED_SELECT_BACKWARD:
        dy, mask = tensors
        wide = [dy.flatten(), mask.reshape(_widened(mask.shape, rank))]
        return [run(wide, _widened(x_shape, rank), ())[0].reshape(x_shape)]
    if broadcasts:
        tensors = [tensor.reshape(_widened(tensor.shape, rank)) for tensor in tensors]
    if kernel is kernels.MASKED_SELECT:
        (selected,) = run(tensors, x_shape, ())
        return [selected.view(size, selected.numel() // size if size else 0)]
    return run(tensors, x_shape, order)


def batched(kernel: Kernel, info: Any, axes: Sequence[Any], *arguments: Any) -> tuple[Any, Any]:
    """The results and their mapped axes."""
    tensors, parameters, order = split(kernel, arguments)
    if kernel is kernels.EYE:
        return dispatch(kernel, tensors, parameters, order)[0], None
    if kernel is kernels.MASKED_SELECT and axes[1] is not None:
        raise ValueError("masked_select: vmap cannot map mask, since the results' sizes may differ")
    tensors = [
        tensor.expand(info.batch_size, *tensor.shape) if axis is None else tensor.movedim(axis, 0)
        for tensor, axis in zip(tensors, axes, strict=False)
    ]
    results = _all_at_once(kernel, tensors, parameters, order)
    if results is None:
        results = _one_by_one(kernel, tensors, parameters, order)
    return as_returned(results), 0
