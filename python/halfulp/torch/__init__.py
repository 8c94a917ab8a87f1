"""Makes PyTorch's own float16 and bfloat16 ops run on halfulp's kernels.

Importing this also registers `torch.ops.halfulp`, which a saved program with direct calls needs.
"""

import contextlib
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from .. import _arguments
from . import _hooks

__all__ = ["Counts", "counts", "disable", "enable", "enabled"]


def enable(*, cuda: bool = False) -> None:
    """From now on, halfulp computes PyTorch's half-precision ops wherever it covers the call.

    Those are the pools, `pad`, the gradient of `unfold`, `lgamma`, `masked_select`, `isclose`,
    `allclose` and `eye`, with PyTorch's arguments, errors and strides. It holds for every thread,
    so do not switch while another thread is inside PyTorch. Compiled functions are compiled again.

    Args:
        cuda: Whether to take calls on CUDA tensors too.
    """
    _hooks.set_devices(("cpu", "cuda") if _arguments.flag("enable", "cuda", cuda) else ("cpu",))


def disable() -> None:
    """Gives PyTorch its own kernels back."""
    _hooks.set_devices(())


@contextlib.contextmanager
def enabled(*, cuda: bool = False) -> Iterator[None]:
    """`enable` for the length of a `with` block. Afterwards things are as they were before it."""
    before = _hooks.devices()
    enable(cuda=cuda)
    try:
        yield
    finally:
        _hooks.set_devices(before)


class Counts(NamedTuple):
    """Calls of PyTorch's ops while halfulp was enabled."""

    taken: Counter[str]
    """By op."""
    passed_on: Counter[tuple[str, str]]
    """By op and reason."""


def counts(*, reset: bool = False) -> Counts:
    """Which calls halfulp took, and which it passed on to PyTorch and why.

    A compiled function's calls are counted while it is traced, not when it runs.

    Args:
        reset: Whether to start again from zero.
    """
    result = Counts(Counter(), Counter())
    for (op, reason), count in _hooks.tally(_arguments.flag("counts", "reset", reset)).items():
        if reason is None:
            result.taken[op] += count
        else:
            result.passed_on[op, reason] += count
    return result
