"""Cases for `cast` and `eye`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.random import Generator

from .. import _oracle as oracle
from .._case import Case
from .._expectation import Expectation, as_float64, of_conversion
from .._oracle.formats import FORMATS, Array, Format, format_of
from .._values import FOR_ELEMENTS, draw_float64
from .base import Op, Setup


def _draw(kind: str, like: Array, fmt: Format, rng: Generator) -> Array:
    """Values in the dtype of `like` that are hard to round to `fmt`."""
    if kind == "wide":  # also far outside float16's range, where conversions shift by too much
        fmt = FORMATS["float16" if like.dtype.name == "float16" else "bfloat16"]
    if kind != "ties":
        return oracle.cast(draw_float64(kind, like.shape, fmt, rng), like.dtype)
    below = rng.integers(0, fmt.infinity_bits - 1, like.shape)
    ties = (as_float64(fmt.from_bits(below)) + as_float64(fmt.from_bits(below + 1))) / 2
    ties.flat[:30] = 2.0**fmt.max_exponent * (2 - 2.0**-fmt.precision)  # the edge of overflow
    nudge = rng.choice([-1, 0, 1], like.shape) * 2.0 ** (2 - format_of(like.dtype).precision)
    return oracle.cast(ties * (1 + nudge) * rng.choice([-1, 1], like.shape), like.dtype)


class Cast(Op):
    """To the checked dtype from each of the others, and back."""

    def setups(self, fmt: Format, rng: Generator, backward: bool) -> Iterator[Setup]:
        for other in FORMATS.values():
            if other is not fmt:
                for source, target in ((other, fmt), (fmt, other)):
                    args = {"dtype": target.dtype.name}
                    yield Setup((2, 3, 135), args, (*FOR_ELEMENTS, "ties"), extra=source)

    def inputs(
        self, setup: Setup, kind: str, fmt: Format, rng: Generator, backward: bool
    ) -> Sequence[Array]:
        return [_draw(kind, np.empty(setup.shape, setup.extra.dtype), fmt, rng)]

    def grad_out(self, result: Array, kind: str, fmt: Format, rng: Generator) -> Array:
        return _draw(kind, result, fmt, rng)

    def expect_result(self, case: Case) -> Expectation:
        return of_conversion(case.inputs[0], case.args["dtype"])

    def expect_gradient(self, grad_out: Array, case: Case) -> Expectation:
        return of_conversion(grad_out, case.inputs[0].dtype)


class Eye(Op):
    directions = ("forward",)
    layouts = ("contiguous",)

    def setups(self, fmt: Format, rng: Generator, backward: bool) -> Iterator[Setup]:
        # 2,051 rows pass the integers that either dtype can tell apart.
        sizes = [(1, None, 0), (7, None, 0), (3, 5, 0), (67, 35, 0), (0, 3, 0), (219, 319, 0)]
        sizes += [(2, 4, 2), (5, 3, -1), (3, 3, 9), (2051, 3, -2048), (3, 2051, 2048)]
        sizes += rng.integers([1, 1, -9], [70, 70, 9], (3, 3)).tolist()
        for rows, columns, k in sizes:
            args = {"num_rows": rows, "num_columns": columns, "k": k, "dtype": fmt.dtype.name}
            yield Setup((1,), args, ["ordinary"])

    def expect_result(self, case: Case) -> Expectation:
        return Expectation(oracle.eye(**case.args, like=case.inputs[0]))

    def call(self, fn: Callable[..., Any], arrays: Sequence[Any], args: Mapping[str, Any]) -> Any:
        return fn(**args, like=arrays[0])
