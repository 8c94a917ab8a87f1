"""`frame` and its gradient."""

import operator

import numpy as np

from .formats import Array, bits_of
from .sums import Sum, SumOp, positions, routed_sum


def frame(x: Array, frame_length: int, hop_length: int, axis: int = -1) -> Array:
    size, hop, axis = map(operator.index, (frame_length, hop_length, axis))
    if not -x.ndim <= axis < x.ndim:
        raise ValueError(f"frame: an input of rank {x.ndim} has no axis {axis}")
    if x.ndim >= 8:
        raise ValueError("frame: the result's rank would pass 8")
    if hop < 1 or not 1 <= size <= x.shape[axis]:
        raise ValueError(f"frame: no frames of {size} at hops of {hop} in {x.shape[axis]} elements")
    reads = np.add.outer(range(0, x.shape[axis] - size + 1, hop), range(size))
    return bits_of(x).take(reads.T if axis < 0 else reads, axis).view(x.dtype)


@SumOp
def frame_grad(
    grad_out: Array, x: Array, frame_length: int, hop_length: int, axis: int = -1
) -> Sum:
    return routed_sum(grad_out, x, frame(positions(x), frame_length, hop_length, axis))
