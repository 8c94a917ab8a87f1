"""Cases and bounds for `isclose` and `allclose`."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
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

_TOLERANCES: list[dict[str, Any]] = [
    {},
    {"rtol": 0, "atol": 0},
    {"rtol": 0.01, "atol": 0.001},
    {"rtol": 0.3, "atol": 0, "equal_nan": True},
    {"rtol": 0, "atol": 0.7},
    {"rtol": 1.7, "atol": 0.1},
]
# Values for y. But for "ordinary", which scatters x evenly, they put x at the tolerance's edge.
_KINDS = (*FOR_ELEMENTS, "negative")
_SPECIAL_PAIRS = np.array(list(itertools.product([np.nan, np.inf, -np.inf, 1], repeat=2)))


class IsClose(Op):
    directions = ("forward",)

    def setups(self, fmt: Format, rng: Generator, backward: bool) -> Iterator[Setup]:
        for args in _TOLERANCES:
            yield Setup((2, 3, 67), args, _KINDS)
        yield Setup((8, 1031), _TOLERANCES[2], ["ordinary"])
        yield Setup((4, 35), _TOLERANCES[3], _KINDS, extra="broadcast")

    def inputs(
        self, setup: Setup, kind: str, fmt: Format, rng: Generator, backward: bool
    ) -> Sequence[Array]:
        y = draw(kind, setup.shape[-1:] if setup.extra == "broadcast" else setup.shape, fmt, rng)
        reach = rng.choice([1, 1, 1, 0, 0.5, 2], setup.shape) * rng.choice([-1, 1], setup.shape)
        step = rng.choice([0, 0, -1, 1], setup.shape) * 2.0 ** (1 - fmt.precision)
        if kind == "ordinary":
            reach, step = rng.uniform(-2, 2, setup.shape), 0 * step
        wide = as_float64(y)
        x = oracle.cast((wide + reach * self._limit(wide, setup.args)) * (1 + step), fmt.dtype)
        if kind == "tiny":
            x.flat[:4], y.flat[:4] = fmt.from_bits(np.arange(4)), fmt.from_bits(np.zeros(4))
        if kind == "special":
            x.flat[:16], y.flat[:16] = oracle.cast(_SPECIAL_PAIRS.T, fmt.dtype)
        return [x, y]

    def expect_result(self, case: Case) -> Expectation:
        x, y = case.inputs
        close = oracle.isclose(x, y, **case.args)
        return Expectation(close, lambda: self._bound(case, close))

    def _limit(self, y: Array, args: Mapping[str, Any]) -> Any:
        args = self.parameters() | dict(args)
        return args["atol"] + args["rtol"] * np.abs(y)

    def _margin(self, case: Case) -> Any:
        """How far each pair is from the other answer, in allowances of a float32 kernel."""
        x, y = map(as_float64, case.inputs)
        distance, limit = np.abs(x - y), self._limit(y, case.args)
        margin = np.abs(distance - limit) / (FEW_FLOAT32_ULPS * limit + FLOAT32_TINY)
        return np.where(np.isfinite(margin) & (x != y), margin, np.inf)

    def _bound(self, case: Case, close: Array) -> Bound:
        x, y = map(as_float64, case.inputs)
        largest = np.maximum(np.abs(x - y), self._limit(y, case.args))
        overflows = np.isfinite(largest) & (largest > FLOAT32_MAX)
        return Bound(as_float64(close), self._margin(case) <= 1, overflows)


class AllClose(IsClose):
    """One answer a call says little, so each case is equal arrays but for one telling pair."""

    def setups(self, fmt: Format, rng: Generator, backward: bool) -> Iterator[Setup]:
        for args, (shape, place) in itertools.product(
            _TOLERANCES, [((1,), 0), ((2, 3, 67), -1), ((5, 35), int(rng.integers(175)))]
        ):
            yield Setup(shape, args, [*_KINDS, "negative"], extra=(place, None))
        for pair, equal_nan in itertools.product(_SPECIAL_PAIRS, (False, True)):
            yield Setup((5, 35), {"equal_nan": equal_nan}, ["special"], extra=(40, pair))
        for pair in ([1, 1], [1, 2]):
            yield Setup((8, 1031), {}, ["ordinary"], extra=(-1, np.array(pair, float)))

    def inputs(
        self, setup: Setup, kind: str, fmt: Format, rng: Generator, backward: bool
    ) -> Sequence[Array]:
        place, pair = setup.extra
        if pair is None:
            pairs = super().inputs(Setup((40,), setup.args), kind, fmt, rng, backward)
            margin = self._margin(Case(pairs, setup.args))
            tightest = 0 if kind == "ordinary" else np.where(margin > 1, margin, np.inf).argmin()
            pair = np.array([as_float64(side)[tightest] for side in pairs])
        x = draw("ordinary", setup.shape, fmt, rng)
        y = x.copy()
        x.flat[place], y.flat[place] = oracle.cast(pair, fmt.dtype)
        return [x, y]

    def expect_result(self, case: Case) -> Expectation:
        each = super().expect_result(case)

        def derive_bound() -> Bound:
            bound = each.bound
            # An open pair decides the answer only if no other pair is surely apart.
            may_be_true = np.all(each.rounded | bound.error)
            is_open = may_be_true and np.any(bound.error)
            overflows = np.any(bound.overflows) and np.all(each.rounded | bound.overflows)
            return Bound(np.array(float(each.rounded.all())), is_open, overflows)

        return Expectation(np.array(each.rounded.all()), derive_bound)
