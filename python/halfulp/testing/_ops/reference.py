"""Ops that the user defines by a float64 function."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from numpy.random import Generator

from .. import _oracle as oracle
from .._case import Case, arrays_of
from .._expectation import FLOAT32_TINY, FLOAT32_UNIT, Bound, Expectation, as_float64
from .._oracle.formats import FORMATS, Array, Format
from .._values import FOR_SUMS, draw_float64
from .base import Op, Setup, Shape

_DEFAULT_SHAPES = ((3, 7), (2, 3, 67), (4, 1031))
_PROBES = 8
_FLOAT64_TO_FLOAT32 = 2.0**-29  # the ratio of their rounding errors


@dataclass(frozen=True)
class Reference:
    """An op that halfulp does not have, to pass to `check` in place of a name.

    Attributes:
        function: `function(*inputs)` gives the one result, on float64 NumPy arrays.
        grad: `grad(grad_out, *inputs)` gives the first input's gradient, likewise. Without it,
            only the result is checked.
        shapes: the inputs to try. An entry is one shape, or a list with a shape for each input.
        domain: `(low, high)`, the range of the inputs. Without it, they include infinities and NaN.
    """

    function: Callable[..., Array]
    _: KW_ONLY
    grad: Callable[..., Array] | None = None
    shapes: Sequence[Shape | Sequence[Shape]] | None = None
    domain: tuple[float, float] | None = None


def _input_shapes(entry: Any) -> list[Shape]:
    several = np.iterable(entry) and any(map(np.iterable, entry))
    return [np.broadcast_shapes(shape) for shape in (entry if several else [entry])]


class ReferenceOp(Op):
    def __init__(self, reference: Reference) -> None:
        super().__init__(getattr(reference.function, "__name__", "reference"))
        if reference.domain and not reference.domain[0] < reference.domain[1]:
            raise ValueError(f"domain must be (low, high) with low < high; got {reference.domain}")
        self.reference = reference
        self.directions = Op.directions if reference.grad else ("forward",)
        entries = _DEFAULT_SHAPES if reference.shapes is None else reference.shapes
        self.shapes = [_input_shapes(entry) for entry in entries]

    def parameters(self) -> dict[str, Any]:
        return {}

    def setups(self, fmt: Format, rng: Generator, backward: bool) -> Iterator[Setup]:
        kinds = [kind for kind in FOR_SUMS if kind != "special" or not self.reference.domain]
        return (Setup(shapes[0], {}, kinds, extra=shapes) for shapes in self.shapes)

    def inputs(
        self, setup: Setup, kind: str, fmt: Format, rng: Generator, backward: bool
    ) -> Sequence[Array]:
        return [self._within_domain(_draw(kind, shape, fmt, rng)) for shape in setup.extra]

    def grad_out(self, result: Array, kind: str, fmt: Format, rng: Generator) -> Array:
        return _draw("ordinary" if kind == "special" else kind, result.shape, fmt, rng)

    def allows(self, case: Case) -> bool:
        shapes_fit = self.reference.shapes is None or [x.shape for x in case.inputs] in self.shapes
        if not shapes_fit or any(self._outside(as_float64(x)).any() for x in case.inputs):
            return False
        try:
            self.reference.function(*map(as_float64, case.inputs))
        except Exception:  # the user's function may refuse a shrunken input in any way
            return False
        return True

    def expect_result(self, case: Case) -> Expectation:
        return _expect(self.reference.function, case.inputs)

    def expect_gradient(self, grad_out: Array, case: Case) -> Expectation:
        assert self.reference.grad is not None
        return _expect(self.reference.grad, arrays_of(case))

    def _outside(self, x: Array) -> Array:
        low, high = self.reference.domain or (-math.inf, math.inf)
        return np.asarray((x < low) | (x > high))

    def _within_domain(self, x: Array) -> Array:
        """Mirrors what is outside the domain, and failing that wraps it in from a finite end."""
        if not self.reference.domain:
            return x
        (low, high), wide = self.reference.domain, as_float64(x)
        wide = np.where(self._outside(wide), -wide, wide)
        offset = np.abs(wide) % (high - low)
        wrapped = low + offset if math.isfinite(low) else high - offset
        x = oracle.cast(np.where(self._outside(wide), wrapped, wide), x.dtype)
        strays = self._outside(as_float64(x))  # rounding can cross an end
        if strays.any():
            every = as_float64(np.arange(1 << 16, dtype=np.uint16).view(x.dtype))
            inside = every[(low <= every) & (every <= high)]
            if not inside.size:
                raise ValueError(f"domain {self.reference.domain} holds no {x.dtype} value")
            x[strays] = inside[0]
        return x


def _draw(kind: str, shape: Shape, fmt: Format, rng: Generator) -> Array:
    # In float16's range a product of a few inputs neither overflows nor underflows float32.
    return oracle.cast(draw_float64(kind, shape, FORMATS["float16"], rng), fmt.dtype)


def _expect(function: Callable[..., Array], arrays: Sequence[Array]) -> Expectation:
    """The terms of the result are unknown, so its sensitivity to the inputs stands in for them."""

    def evaluate(noise: float) -> Array:
        noisy = (as_float64(x) * (1 + rng.uniform(-noise, noise, x.shape)) for x in arrays)
        result = np.asarray(function(*map(np.asarray, noisy)))
        if result.dtype != np.float64:
            raise TypeError(f"the reference must return float64, not {result.dtype}")
        return result

    rng = np.random.default_rng(0)
    exact = evaluate(0)
    shifts = [np.abs(evaluate(FLOAT32_UNIT) - exact) for _ in range(_PROBES)]
    one_rounding = np.fmax.reduce([*shifts, FLOAT32_UNIT * np.abs(exact)]) + FLOAT32_TINY
    longest = max(length for x in arrays for length in (4, *x.shape))
    error = 8 * math.sqrt(longest) * one_rounding
    return Expectation(
        oracle.cast(exact, arrays[0].dtype),
        lambda: Bound(exact, error),
        doubt=Bound(exact, error * _FLOAT64_TO_FLOAT32),
    )
