"""Gradients without a framework.

`halfulp.grad.<op>(grad_out, x, ...)` takes the op's own arguments after `grad_out`, and returns the
gradient with respect to `x`. `grad_out` has the shape of the op's result, and `x`'s dtype.
"""

from ._ops import frame, lgamma, masked_select, pad
from ._pool import (
    adaptive_avg_pool1d,
    adaptive_avg_pool2d,
    adaptive_avg_pool3d,
    adaptive_max_pool1d,
    adaptive_max_pool2d,
    adaptive_max_pool3d,
    avg_pool1d,
    avg_pool2d,
    avg_pool3d,
    max_pool1d,
    max_pool2d,
    max_pool3d,
)

__all__ = [
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "adaptive_avg_pool3d",
    "adaptive_max_pool1d",
    "adaptive_max_pool2d",
    "adaptive_max_pool3d",
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "frame",
    "lgamma",
    "masked_select",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
    "pad",
]
