"""Formulas for ops that have no kernel in halfulp, and whose kernels in PyTorch are not exact.

A formula calls only ops that halfulp takes and single IEEE operations. So its bits are the same
everywhere, although it may round more than once. It runs below autograd, after PyTorch's own kernel
has checked the call and laid out the results, and writes its values over those.
"""

from . import (  # noqa: F401
    borrowed,
    ctc,
    draws,
    gradients,
    indexed,
    pointwise,
    reductions,
    resizing,
    ties,
)
from .complex_numbers import COMPLEX_FORMULAS
from .registry import FORMULAS

__all__ = ["COMPLEX_FORMULAS", "FORMULAS"]
