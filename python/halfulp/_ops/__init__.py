"""Each op's declaration, beside its public function. There is one module for each family."""

from .._declaration import OPS
from .._public import GRADIENTS
from . import (
    compare,
    conv,
    convert,
    losses,
    matmul,
    movement,
    pointwise,
    pool,
    reduce,
    resampling,
    softmax,
)

__all__ = [
    "GRADIENTS",
    "OPS",
    "compare",
    "conv",
    "convert",
    "losses",
    "matmul",
    "movement",
    "pointwise",
    "pool",
    "reduce",
    "resampling",
    "softmax",
]
