"""Each op's declaration, beside its public function. There is one module for each family."""

from .._declaration import OPS
from .._public import GRADIENTS
from . import (
    activations,
    attention,
    compare,
    conv,
    convert,
    indexed,
    losses,
    matmul,
    movement,
    norm,
    pointwise,
    pool,
    power,
    ranges,
    reduce,
    resampling,
    softmax,
    updates,
)

__all__ = [
    "GRADIENTS",
    "OPS",
    "activations",
    "attention",
    "compare",
    "conv",
    "convert",
    "indexed",
    "losses",
    "matmul",
    "movement",
    "norm",
    "pointwise",
    "pool",
    "power",
    "ranges",
    "reduce",
    "resampling",
    "softmax",
    "updates",
]
