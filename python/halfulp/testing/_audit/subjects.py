"""What can be audited, and how to get at its kernels."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass

from .. import _frameworks
from .._adapters import from_jax, from_onnxruntime, from_paddle, from_torch
from .._kernel import Kernel
from .._ops import OPS


@dataclass(frozen=True)
class Subject:
    """`packages` maps each module that it needs, its own first, to the name that pip knows.

    `kernel(op, device)` runs in the worker process, so it must be a module's top-level function.
    """

    name: str
    packages: dict[str, str]
    kernel: Callable[[str, str], Kernel]
    cpu_workers: int = 1  # more pay only where a call is mostly compilation, on one thread


def _torch(op: str, device: str) -> Kernel:
    return Kernel(OPS[op], _frameworks.load("torch", device), from_torch(op))


def _paddle(op: str, device: str) -> Kernel:
    return Kernel(OPS[op], _frameworks.load("paddle", device), from_paddle(op))


def _jax(op: str, device: str) -> Kernel:
    from .._adapters.jax import adapt_gradient

    return Kernel(OPS[op], _frameworks.load("jax", device), from_jax(op), adapt_gradient(op))


def _onnxruntime(op: str, device: str) -> Kernel:
    if device != "cpu":
        raise ValueError(f"onnxruntime is audited on the cpu only, not on {device!r}")
    return Kernel(OPS[op], _frameworks.load("numpy", device), from_onnxruntime(op))


def _halfulp(op: str, device: str) -> Kernel:
    halfulp = importlib.import_module("halfulp")
    fn = getattr(halfulp, op)
    if device != "cpu":
        return Kernel(OPS[op], _frameworks.load("torch", device), fn)
    grad = getattr(halfulp.grad, op, lambda grad_out, x, dtype: halfulp.cast(grad_out, x.dtype))
    return Kernel(OPS[op], _frameworks.load("numpy", device), fn, grad)


SUBJECTS = {
    subject.name: subject
    for subject in (
        Subject("torch", {"torch": "torch"}, _torch),
        Subject("paddle", {"paddle": "paddlepaddle"}, _paddle),
        Subject("jax", {"jax": "jax"}, _jax, cpu_workers=2),
        Subject("onnxruntime", {"onnxruntime": "onnxruntime", "onnx": "onnx"}, _onnxruntime),
        Subject("halfulp", {"halfulp": "halfulp"}, _halfulp),
    )
}
