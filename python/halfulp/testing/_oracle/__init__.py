"""Every op's exact result, rounded once, from big integers and MPFR.

The functions have halfulp's names and signatures and work on NumPy arrays. They share no code with
the kernels, argument handling included, so that one mistake cannot hide in both.

Bits that arithmetic leaves open are fixed as the kernels fix them: a computed NaN is the positive
quiet one, a sum that is exactly zero is +0, and any other result keeps its sign.
"""

from . import grad
from .compare import allclose, isclose
from .convert import cast, eye
from .framing import frame
from .gamma import lgamma
from .padding import pad
from .pooling import (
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
from .select import masked_select

__all__ = [
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "adaptive_avg_pool3d",
    "adaptive_max_pool1d",
    "adaptive_max_pool2d",
    "adaptive_max_pool3d",
    "allclose",
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "cast",
    "eye",
    "frame",
    "grad",
    "isclose",
    "lgamma",
    "masked_select",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
    "pad",
]
