"""float16 and bfloat16 kernels whose every result is the exact one, rounded once.

Each op takes NumPy arrays, PyTorch tensors or Paddle tensors of any strides, and returns a new
array of the same kind. Gradients flow through the framework's autograd; `halfulp.grad` gives them
without one.
"""

import importlib as _importlib
from types import ModuleType as _ModuleType

from . import _native, grad
from ._ops import allclose, cast, eye, frame, isclose, lgamma, masked_select, pad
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
from ._runtime import cpu_target, cpu_targets

__version__ = _native.VERSION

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
    "cpu_target",
    "cpu_targets",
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


def __getattr__(name: str) -> _ModuleType:
    """`halfulp.torch` and `halfulp.paddle` import their framework, so they wait for first use."""
    if name in ("paddle", "torch"):
        return _importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
