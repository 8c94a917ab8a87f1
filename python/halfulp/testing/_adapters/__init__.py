"""Turn a framework's own functions into kernels with halfulp's signature.

An adapter only translates arguments. It declines, with `NotImplementedError`, a case that the
framework cannot express or to which it gives another meaning.
"""

import importlib
from collections.abc import Callable
from typing import Any

from .._case import require_choice
from .._ops import OPS


def from_torch(op: str, fn: Callable[..., Any] | None = None) -> Callable[..., Any]:
    """Adapts `fn`, which has PyTorch's signature for `op`; by default, PyTorch's own function."""
    return _adapt("torch", op, fn)


def from_paddle(op: str, fn: Callable[..., Any] | None = None) -> Callable[..., Any]:
    """Adapts `fn`, which has Paddle's signature for `op`; by default, Paddle's own function."""
    return _adapt("paddle", op, fn)


def from_jax(op: str) -> Callable[..., Any]:
    """JAX's own kernel for `op`. The pools are `lax.reduce_window`."""
    return _adapt("jax", op)


def from_onnxruntime(op: str) -> Callable[..., Any]:
    """ONNX Runtime's CPU kernel for `op`, on NumPy arrays."""
    return _adapt("onnxruntime", op)


def _adapt(framework: str, op: str, *fn: Callable[..., Any] | None) -> Callable[..., Any]:
    require_choice("op", op, OPS)
    if any(it is not None and not callable(it) for it in fn):
        raise TypeError(f"fn must be callable; got {fn[0]!r}")
    kernel: Callable[..., Any] = importlib.import_module(f".{framework}", __name__).adapt(op, *fn)
    return kernel
