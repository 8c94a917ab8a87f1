"""Cases for the twelve pools."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.random import Generator

from .. import _oracle as oracle
from .._case import Case
from .._expectation import Expectation, as_float64, of_sum
from .._oracle.formats import Array, Format
from .._oracle.geometry import CHANNELS_LAST
from .._values import FOR_LONG_SUMS, FOR_MAXIMA, FOR_SUMS, FOR_VARIATIONS, draw
from .base import RANDOM, Op, Setup

# Spatial shapes by rank.
_SMALL = {1: (14,), 2: (7, 8), 3: (5, 5, 6)}
_LONG_ROWS = {1: (263,), 2: (4, 135), 3: (3, 3, 71)}  # several vectors of any width, and a tail
_LARGE = {1: (1500,), 2: (41, 37), 3: (11, 12, 13)}
_HUGE = {1: (4500,), 2: (66, 70), 3: (16, 17, 18)}  # a sum of ones stalls in either dtype
_MANY_CHANNELS = 35


class Pool(Op):
    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.rank = int(name[-2])
        self.is_max = "max" in name

    def setups(self, fmt: Format, rng: Generator, backward: bool) -> Iterator[Setup]:
        setups = self._adaptive(rng) if self.name.startswith("adaptive") else self._sliding(rng)
        for setup in setups:
            if self.is_max and not backward and setup.kinds is FOR_SUMS:
                yield replace(setup, kinds=FOR_MAXIMA)
                yield replace(
                    setup,
                    args={**setup.args, "return_mask": True},
                    kinds=("ties", "special", "masked"),
                )
            else:
                yield setup

    def inputs(
        self, setup: Setup, kind: str, fmt: Format, rng: Generator, backward: bool
    ) -> Sequence[Array]:
        # Where a gradient goes in a window without a finite maximum is a convention, not checked.
        if backward and not (self.is_max and kind in ("ties", "tiny")):
            kind = "ordinary"
        x = draw(kind, setup.shape, fmt, rng)
        if setup.args.get("return_mask"):
            # So is which of several NaNs an index names: leave one in each channel.
            nan = np.isnan(as_float64(x)).reshape(*x.shape[: -self.rank], -1)
            x[(nan & (nan.cumsum(-1) > 1)).reshape(x.shape)] = 0
        return [x]

    def expect_result(self, case: Case) -> Expectation:
        op = getattr(oracle, self.name)
        if not self.is_max:
            return of_sum(op.describe(*case.inputs, **case.args))
        result = op(*case.inputs, **case.args)
        if case.args.get("return_mask"):
            return Expectation(result[0], indices=result[1])
        return Expectation(result)

    def _sliding(self, rng: Generator) -> Iterator[Setup]:
        n = self.rank
        small, last = (1, 2, *_SMALL[n]), {"data_format": CHANNELS_LAST[n - 1]}
        overlap = {"kernel_size": 3, "stride": 1, "padding": 1}
        halving = {"kernel_size": 3, "stride": 2, "padding": 1}
        variations: list[dict[str, Any]] = [
            {"kernel_size": 2},
            {"kernel_size": 3, "stride": 1},
            overlap,
            {**halving, "ceil_mode": True},
            {**halving, **last},
            {"kernel_size": [2, 3, 4][-n:], "stride": [1, 2, 3][-n:]},
            {"kernel_size": 2, "stride": 1, "dilation": 2},
            {"kernel_size": 3, "stride": 2, "padding": [0, 1, 2, 1, 1, 0][: 2 * n]},
            {"kernel_size": 4, "stride": 1, "padding": "SAME"},
        ]
        if not self.is_max:
            variations += [
                {**overlap, "exclusive": False},
                {**halving, "exclusive": False, "ceil_mode": True},
                {"kernel_size": 2, "stride": 1, "divisor_override": 3},
            ]
        yield from (Setup(small, args) for args in variations)

        crowded = (2, _MANY_CHANNELS, *[3] * n)
        past_the_data = {"kernel_size": 3, "stride": 3, "padding": 1, "ceil_mode": True}
        yield Setup((1, 1, *[5] * n), past_the_data, FOR_VARIATIONS)
        yield Setup(small[1:], {"kernel_size": 2, "stride": 3, "padding": "VALID"}, FOR_VARIATIONS)
        yield Setup((2, 3, *_LONG_ROWS[n]), halving, FOR_VARIATIONS)
        yield Setup(crowded, overlap, FOR_VARIATIONS)
        yield Setup(crowded, {**overlap, **last}, FOR_VARIATIONS)
        yield Setup((2, 4, *_LARGE[n]), overlap, ["ordinary"])
        wide = {1: 601, 2: 31, 3: 9}[n]
        wide_overlap = {"kernel_size": wide, "stride": 1, "padding": wide // 2}
        yield Setup((1, 1, *_LARGE[n]), wide_overlap, FOR_LONG_SUMS)
        yield Setup((1, 2, *_HUGE[n]), {"kernel_size": list(_HUGE[n])}, FOR_LONG_SUMS)
        yield from (self._random_sliding(rng) for _ in range(5))

    def _random_sliding(self, rng: Generator) -> Setup:
        n = self.rank
        kernel = rng.integers(1, 6, n)
        args = {
            "kernel_size": kernel.tolist(),
            "stride": rng.integers(1, 4, n).tolist(),
            "padding": rng.integers(0, kernel // 2 + 1).tolist(),
            "ceil_mode": bool(rng.random() < 0.5),
            "return_mask" if self.is_max else "exclusive": bool(rng.random() < 0.5),
        }
        if rng.random() < 0.3:
            args["dilation"] = rng.integers(1, 3, n).tolist()
        return Setup(self._random_shape(rng), args, ("ordinary", "wide"), RANDOM)

    def _random_shape(self, rng: Generator) -> tuple[int, ...]:
        longest = {1: 70, 2: 18, 3: 9}[self.rank]
        return (*rng.integers(1, 4, 2).tolist(), *rng.integers(5, longest, self.rank).tolist())

    def _adaptive(self, rng: Generator) -> Iterator[Setup]:
        n = self.rank
        small, last = (1, 2, *_SMALL[n]), {"data_format": CHANNELS_LAST[n - 1]}
        for size in (1, 4, [2, 3, 5][-n:], [length + 2 for length in _SMALL[n]]):
            yield Setup(small, {"output_size": size})
        yield Setup(small, {"output_size": 4, **last})
        yield Setup((1, 2, *[6] * n), {"output_size": 3})
        yield Setup((2, 4, *[2] * n), {"output_size": [2, 2, 9][-n:]})

        crowded = (2, _MANY_CHANNELS, *[3] * n)
        yield Setup(small[1:], {"output_size": [None, None, 3][-n:]}, FOR_VARIATIONS)
        yield Setup((2, 3, *_LONG_ROWS[n]), {"output_size": [2, 2, 67][-n:]}, FOR_VARIATIONS)
        for args in ({"output_size": 1}, {"output_size": 2}, {"output_size": 2, **last}):
            yield Setup(crowded, args, FOR_VARIATIONS)
        yield Setup((2, 4, *_LARGE[n]), {"output_size": 7}, ["ordinary"])
        for size in (1, 2):
            yield Setup((1, 2, *_HUGE[n]), {"output_size": size}, FOR_LONG_SUMS)
        yield Setup((1, 2, *[1] * n), {"output_size": list(_HUGE[n])}, FOR_LONG_SUMS)
        for _ in range(4):
            args = {"output_size": rng.integers(1, 10, n).tolist()}
            yield Setup(self._random_shape(rng), args, ("ordinary", "wide"))
