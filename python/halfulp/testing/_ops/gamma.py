"""Cases and bounds for `lgamma`."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.random import Generator

from .. import _oracle as oracle
from .._case import Case
from .._expectation import (
    FEW_FLOAT32_ULPS,
    FLOAT32_MAX,
    FLOAT32_TINY,
    Bound,
    Expectation,
    as_float64,
)
from .._oracle.formats import Array, Format
from .._values import FOR_ELEMENTS, draw
from .base import Op, Setup


def _allowance(exact: Array) -> Any:
    """Absolute near a root, where Lanczos's and the reflection formula cancel terms of about 4."""
    return FEW_FLOAT32_ULPS * np.maximum(np.abs(exact), 4)


class Lgamma(Op):
    def setups(self, fmt: Format, rng: Generator, backward: bool) -> Iterator[Setup]:
        for shape in ((7,), (5, 20), (2, 3, 5, 67)):
            yield Setup(shape, kinds=FOR_ELEMENTS)
        edges = [0.0, -0.0, 1, 2, -1, -2, np.inf, -np.inf, np.nan]
        patterns = rng.choice(1 << 16, 1 << 13) if backward else np.arange(1 << 16)
        for x in (oracle.cast(np.array(edges), fmt.dtype), fmt.from_bits(patterns)):
            yield Setup(x.shape, kinds=("negative", "wide") if backward else ["wide"], extra=x)

    def inputs(
        self, setup: Setup, kind: str, fmt: Format, rng: Generator, backward: bool
    ) -> Sequence[Array]:
        if setup.extra is not None:
            return [setup.extra]
        return [draw("ordinary" if backward else kind, setup.shape, fmt, rng)]

    def result_like(self, case: Case) -> Array:
        return case.inputs[0]

    def expect_result(self, case: Case) -> Expectation:
        (x,) = case.inputs

        def derive_bound() -> Bound:
            wide = as_float64(x)
            exact = oracle.lgamma(wide)
            # Stirling's leading term overflows float32 a little before the result does.
            overflows = np.isfinite(wide) & (wide * np.log(wide) > FLOAT32_MAX)
            return Bound(exact, _allowance(exact), overflows)

        return Expectation(oracle.lgamma(x), derive_bound)

    def expect_gradient(self, grad_out: Array, case: Case) -> Expectation:
        (x,) = case.inputs

        def derive_bound() -> Bound:
            dy, digamma = as_float64(grad_out), oracle.grad.lgamma(np.ones(x.shape), as_float64(x))
            # This takes in the pole at zero, where libraries differ between an infinity and NaN.
            overflows = np.isfinite(as_float64(x)) & (np.abs(digamma) > FLOAT32_MAX)
            return Bound(dy * digamma, np.abs(dy) * _allowance(digamma) + FLOAT32_TINY, overflows)

        return Expectation(oracle.grad.lgamma(grad_out, x), derive_bound)
