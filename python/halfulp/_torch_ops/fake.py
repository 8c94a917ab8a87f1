"""The results of each op on fake and meta tensors, whose sizes may be symbolic.

The native code checks a call at its example sizes, and gives the dtypes and the order of axes. Only
the formulas for the lengths are repeated here, so that no symbol is fixed at its example.
"""

from collections.abc import Sequence
from typing import Any

import torch

from .. import _kernels as kernels
from .. import _native
from .._adapters.base import CPU
from .._kernels import Kernel
from .launch import CODES, DTYPES
from .library import as_returned, split

# The example for a size that depends on data, and is to be long enough for any window.
_UNKNOWN_SIZE = 1 << 20


def _example(value: Any) -> Any:
    if isinstance(value, (tuple, list)):
        return tuple(map(_example, value))
    if isinstance(value, torch.SymInt) and value.node.hint is None:
        node: Any = value.node
        formula, known = node.expr, node.shape_env.backed_var_to_val
        return int(formula.subs({s: known.get(s, _UNKNOWN_SIZE) for s in formula.free_symbols}))
    return value.node.hint if isinstance(value, (torch.SymInt, torch.SymFloat)) else value


def planned(
    kernel: Kernel, layouts: Sequence[tuple[Any, Any, Any]], parameters: Sequence[Any]
) -> list[tuple[Sequence[int], Sequence[int], int]]:
    """The shape, strides and dtype's number of each result at the example sizes.

    `layouts` holds each tensor's shape, strides and dtype. Raises if the call is refused.
    """
    described = [(0, CODES[dtype], shape, strides, CPU) for shape, strides, dtype in layouts]
    return kernel.native(lambda *result: (result, None), *_example((*described, *parameters)))


def _pooled_shape(shape: Sequence[Any], parameters: Sequence[Any]) -> list[Any]:
    data_format, kernels_, strides, padding, dilations, same, ceil_mode, sizes = parameters[:8]
    axes = kernels.spatial_axes(len(shape), data_format)

    def outputs(index: int, length: Any) -> Any:
        def own(values: Sequence[Any]) -> Any:
            return values[index if len(values) > 1 else 0]

        if sizes:
            return length if _example(own(sizes)) == _native.KEEP_LENGTH else own(sizes)
        stride = own(strides or kernels_)
        if same:
            return (length + stride - 1) // stride
        is_paired = len(padding) == 2 * len(axes)
        before, after = padding[2 * index :][:2] if is_paired else [own(padding or [0])] * 2
        room = length + before + after - own(dilations or [1]) * (own(kernels_) - 1) - 1
        if not ceil_mode:
            return room // stride + 1
        # The last window must start before the data ends.
        return (torch.sym_min(room + stride - 1, length + before - 1)) // stride + 1

    result = list(shape)
    for index, axis in enumerate(axes):
        result[axis] = outputs(index, shape[axis])
    return result


def _padded_shape(shape: Sequence[Any], parameters: Sequence[Any]) -> list[Any]:
    widths, _, _, data_format = parameters
    result = list(shape)
    last = -1 if data_format is None else kernels.spatial_axes(len(shape), data_format)[-1]
    for index, width in enumerate(widths):
        result[last - index // 2] += width
    return result


def _framed_shape(shape: Sequence[Any], parameters: Sequence[Any]) -> list[Any]:
    length, hop, axis = parameters
    frames = 1 + (shape[axis] - length) // hop
    position = axis % len(shape)
    pair = (length, frames) if axis < 0 else (frames, length)
    return [*shape[:position], *pair, *shape[position + 1 :]]


def _result_shape(kernel: Kernel, tensors: Sequence[Any], parameters: Sequence[Any]) -> Any:
    shape = tensors[0].shape
    if kernel.is_gradient:
        return parameters[0]
    if kernel.is_elementwise:
        return torch.broadcast_shapes(*[tensor.shape for tensor in tensors])
    match kernel.family:
        case "avg_pool" | "max_pool":
            return _pooled_shape(shape, parameters)
        case "pad":
            return _padded_shape(shape, parameters)
        case "frame":
            return _framed_shape(shape, parameters)
        case "eye":
            return parameters[:2]
    raise NotImplementedError(f"halfulp::{kernel.name} has no formula for its shape in {__name__}")


def _order_of(shape: Sequence[int], strides: Sequence[int]) -> list[int]:
    # In a dense array, an axis with nothing to step over shares its stride with the next one out.
    return sorted(range(len(shape)), key=lambda axis: (-strides[axis], shape[axis] <= 1))


def results(kernel: Kernel, *arguments: Any) -> Any:
    tensors, parameters, order = split(kernel, arguments)
    x = tensors[0]
    if any(t.device != x.device for t in tensors):  # Or a meta tensor would give made-up values.
        devices = " and ".join(str(t.device) for t in tensors)
        raise ValueError(f"{kernel.family}: the tensors must be on one device, got {devices}")
    if kernel is kernels.MASKED_SELECT:
        context = torch.library.get_ctx()
        if context is None:
            raise RuntimeError("masked_select: the size of the result needs data, which x lacks")
        return x.new_empty(context.new_dynamic_size())
    plans = planned(kernel, [(t.shape, t.stride(), t.dtype) for t in tensors], parameters)
    shape = _result_shape(kernel, tensors, parameters)
    return as_returned(
        [
            torch.empty_permuted(
                shape, order or _order_of(example, strides), dtype=DTYPES[code], device=x.device
            )
            for example, strides, code in plans
        ]
    )
