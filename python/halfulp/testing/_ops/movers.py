"""Cases for `pad`, `frame` and `masked_select`, which copy forward and add backward."""

from collections.abc import Iterator, Sequence

from numpy.random import Generator

from .. import _oracle as oracle
from .._case import Case
from .._expectation import Expectation, as_float64, of_conversion
from .._oracle.formats import Array, Format
from .._values import FOR_LONG_SUMS, FOR_SUMS, FOR_VARIATIONS
from .base import Op, Setup


class Pad(Op):
    def setups(self, fmt: Format, rng: Generator, backward: bool) -> Iterator[Setup]:
        for mode in ("constant", "reflect", "symmetric", "replicate", "circular"):
            yield Setup((1, 2, 4, 5), {"pad": [3, 4, 2, 3], "mode": mode})
            variations = {
                (2, 3, 135): {"pad": rng.integers(1, 70, 2).tolist()},
                (1, 2, 3, 4, 5): {"pad": [1, 2, 3, 0, 2, 1]},
                (2, 35, 4, 3): {"pad": [2, 1, 1, 3], "data_format": "NHWC"},
                (1, 2, 6): {"pad": [-2, 3]},
                (2, 3): {"pad": [7, 4, 3, 2]},
            }
            for shape, args in variations.items():
                yield Setup(shape, {**args, "mode": mode}, FOR_VARIATIONS)
        for mode in ("replicate", "circular"):
            yield Setup((1, 2, 2), {"pad": [3, 4500], "mode": mode}, FOR_LONG_SUMS)
        yield Setup((2, 8, 33, 35), {"pad": [3, 3, 3, 3], "mode": "reflect"}, ["ordinary"])

        just_above_a_tie = 1 + 2.0**-fmt.precision + 2.0**-40
        for value in (-1.5, 0.7, 0.1, just_above_a_tie, 2.0 ** (fmt.min_exponent - 2)):
            yield Setup((1, 2, 3), {"pad": [1, 2], "value": value}, ["ones"])
            yield Setup((2, 3), {"pad": [0, 1, 1, 0], "value": value}, ["ones"])

    def expect_result(self, case: Case) -> Expectation:
        (x,) = case.inputs
        return of_conversion(oracle.pad(as_float64(x), **case.args), x.dtype)


class Frame(Op):
    def setups(self, fmt: Format, rng: Generator, backward: bool) -> Iterator[Setup]:
        rows = [
            ((23,), 6, 1, -1, FOR_SUMS),
            ((2, 31), 8, 3, -1, FOR_SUMS),
            ((29, 3), 9, 2, 0, FOR_SUMS),
            ((2, 19), 3, 5, -1, FOR_VARIATIONS),
            ((3, 7), 7, 2, -1, FOR_VARIATIONS),
            ((2, 17, 35), 5, 2, 1, FOR_VARIATIONS),
            ((2, 17, 3), 5, 1, -2, FOR_VARIATIONS),
            ((4, 2, 150), 50, 15, -1, FOR_VARIATIONS),
            ((2, 1000), 135, 33, -1, ["ordinary"]),
            ((519,), 260, 1, -1, ["ones"]),
        ]
        for _ in range(4):
            length, hop = int(rng.integers(2, 40)), int(rng.integers(1, 12))
            shape = tuple((length + rng.integers(0, 30, 1)).tolist())
            rows.append((shape, length, hop, int(rng.integers(-1, 1)), ("ordinary", "wide")))
        for shape, length, hop, axis, kinds in rows:
            yield Setup(shape, {"frame_length": length, "hop_length": hop, "axis": axis}, kinds)


class MaskedSelect(Op):
    def setups(self, fmt: Format, rng: Generator, backward: bool) -> Iterator[Setup]:
        rows = [
            ((5, 7), (5, 7), 0.5, FOR_SUMS),
            ((2, 3, 7), (7,), 0.6, FOR_SUMS),
            ((9,), (12, 9), 0.6, FOR_SUMS),
            ((2, 4, 1), (4, 11), 0.6, FOR_SUMS),
            ((263,), (263,), 1.0, FOR_VARIATIONS),
            ((263,), (263,), 0.05, FOR_VARIATIONS),
            ((3, 5), (3, 5), 0.0, FOR_VARIATIONS),
            ((6, 8, 9, 37), (6, 8, 9, 37), 0.5, ["ordinary"]),
            ((1, 2), (5000, 2), 0.9, FOR_LONG_SUMS),
        ]
        for shape, mask_shape, share, kinds in rows:
            yield Setup(shape, {}, kinds, extra=rng.random(mask_shape) < share)

    def inputs(
        self, setup: Setup, kind: str, fmt: Format, rng: Generator, backward: bool
    ) -> Sequence[Array]:
        return [*super().inputs(setup, kind, fmt, rng, backward), setup.extra]
