"""The orders of axes in memory that PyTorch gives its results, outermost first."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import _prims_common

from .._native import MAX_RANK
from .._torch_ops.launch import dense_strides

# By rank.
CONTIGUOUS = [tuple(range(rank)) for rank in range(MAX_RANK + 1)]
_CHANNELS_LAST = {4: (0, 2, 3, 1), 5: (0, 2, 3, 4, 1)}


def suggested(x: Any) -> Sequence[int]:
    """Channels-last if PyTorch would take x for that, and otherwise contiguous."""
    strides = x.stride()
    order = _CHANNELS_LAST.get(len(strides))
    if order is None or strides[1] > strides[-1]:
        return CONTIGUOUS[len(strides)]
    # The usual case is told apart here, as PyTorch's rule takes tens of microseconds in Python.
    is_concrete = type(count := x.numel()) is type(strides[0]) is int
    if is_concrete and count and strides[-1] > 1 and strides == dense_strides(x.shape, order):
        return order
    is_contiguous = _prims_common.suggest_memory_format(x) is torch.contiguous_format
    return CONTIGUOUS[len(strides)] if is_contiguous else order


def elementwise(*tensors: Any) -> Sequence[int]:
    """For the result of an elementwise op on one tensor, or on two that broadcast."""
    x, y = tensors[0], tensors[-1]
    rank: int = max(x.ndim, y.ndim)
    if rank <= 1 or (x.shape == y.shape and x.is_contiguous() and y.is_contiguous()):
        return CONTIGUOUS[rank]
    sizes = [[1] * (rank - t.ndim) + list(t.shape) for t in (x, y)]
    shape = [b if a == 1 else a for a, b in zip(*sizes, strict=True)]
    steps = [[0] * (rank - t.ndim) + list(t.stride()) for t in (x, y)]

    def is_outside(a: int, b: int) -> bool | None:
        """The first tensor that steps along both axes decides. None if none does."""
        for size, step in zip(sizes, steps, strict=True):
            if all(step[axis] != 0 and size[axis] == shape[axis] for axis in (a, b)):
                if step[a] != step[b]:
                    return bool(step[a] > step[b])
                if shape[a] > shape[b]:
                    return True
        return None

    # That is no total order, so the result depends on sorting as PyTorch does: by insertion.
    order = list(range(rank))
    for start in reversed(range(rank - 1)):
        moving = start
        for place in range(start + 1, rank):
            verdict = is_outside(order[place], order[moving])
            if verdict is False:
                break
            if verdict:
                order[place], order[moving] = order[moving], order[place]
                moving = place
    return tuple(order)
