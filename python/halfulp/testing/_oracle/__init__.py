"""Every op's exact result, rounded once, from big integers and MPFR.

`_oracle.f` and `_oracle.grad.f` have the signatures of `halfulp.f` and `halfulp.grad.f`, and work
on NumPy arrays. The modules here hold the arithmetic, and each op's entry in `_ops` names its
functions. They share no code with the kernels, argument handling included, so that one mistake
cannot hide in both.

Where arithmetic leaves bits open, they follow halfulp's documented rules: a computed NaN is the
positive quiet one, a sum that is exactly zero is +0, and any other result keeps its sign. Every
zero from a matrix product or a convolution is +0.
"""

from collections.abc import Callable
from typing import Any

from . import grad as grad


def __getattr__(name: str) -> Callable[..., Any]:
    from .._ops import OPS  # The entries import this package's modules.

    if name not in OPS:
        raise AttributeError(f"the oracle has no op {name!r}")
    return OPS[name].exact
