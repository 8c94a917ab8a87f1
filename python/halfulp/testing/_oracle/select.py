"""`masked_select` and its gradient."""

import numpy as np

from .formats import Array, bits_of
from .sums import Sum, SumOp, positions, routed_sum


def masked_select(x: Array, mask: Array) -> Array:
    if mask.dtype != bool:
        raise TypeError(f"masked_select: mask must be bool, not {mask.dtype}")
    bits, bytes_ = np.broadcast_arrays(bits_of(x), bits_of(mask))
    selected: Array = bits[bytes_ != 0]
    return selected.view(x.dtype)


@SumOp
def masked_select_grad(grad_out: Array, x: Array, mask: Array) -> Sum:
    return routed_sum(grad_out, x, masked_select(positions(x), mask))
