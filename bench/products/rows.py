"""The rows of the products: each workload in three dtypes and in its directions.

A workload has these keys:

    name, op, args  what the row is called, and the op with its arguments other than arrays
    shapes          the shape of each array, which holds standard normal values
    directions      "forward", and "both" for the result and then every input's gradient

It may also have these:

    layout          "last" puts the channels last in memory, in x, the weight and dy
    forms           for each array, "sliced" out of a wider one, "transposed" in memory, or ""
    is_square       the row measures the share of the peak rate, and counts in no other figure
"""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from contenders import Problem
from halfulp.testing import Case
from halfulp.testing._ops.base import Workload
from rows import Row, channels_last

HALVES = ("float16", "bfloat16")
DTYPES = (*HALVES, "float32")


def square(side: int) -> Workload:
    call = {"op": "matmul", "args": {}, "shapes": [[side, side]] * 2, "directions": ["forward"]}
    return {"name": f"square_{side}", "is_square": True, **call}


@functools.lru_cache(4)
def _normal(shape: tuple[int, ...], seed: int) -> torch.Tensor:
    """The rows of one workload share these values, which are slow to draw."""
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


@dataclass(frozen=True)
class ProductRow(Row):
    @property
    def args(self) -> dict[str, Any]:
        return self.workload["args"]

    @property
    def shapes(self) -> list[list[int]]:
        return list(self.workload["shapes"])

    @functools.cached_property
    def y_shape(self) -> list[int]:
        blanks = [np.empty(shape, np.float16) for shape in self.shapes]
        return list(self.entry.result_like(Case(blanks, self.args)).shape)

    @property
    def is_convolution(self) -> bool:
        return self.entry.rank is not None

    @property
    def has_one_row(self) -> bool:
        return not self.is_convolution and math.prod(self.shapes[0][:-1]) == 1

    @property
    def labels(self) -> list[str]:
        """For y and each input, a letter for each axis, as in einsum. A dot marks a spatial axis.

        The sums of y go over k, those of x's gradient over n, and the weight's over m and the rest.
        """
        if self.is_convolution:
            dots = "." * self.entry.rank
            weight = "kn" if self.entry.is_transposed else "nk"
            return [f"mn{dots}", f"mk{dots}", weight + dots, "n"]
        batch = "abcdef"[: len(self.shapes[0]) - 2]
        weight = "nk" if self.op == "linear" else batch[: len(self.shapes[1]) - 2] + "kn"
        return [f"{batch}mn", f"{batch}mk", weight, "n"]

    @property
    def multiply_adds(self) -> int:
        """Those of taps in the padding count too."""
        x, weight, *_ = self.shapes
        if self.is_convolution:
            count = math.prod(x if self.entry.is_transposed else self.y_shape) * math.prod(
                weight[1:]
            )
        else:
            count = math.prod(self.y_shape) * x[-1]
        return count * (3 if self.direction == "both" else 1)

    def laid_out(self, values: torch.Tensor, form: str = "") -> torch.Tensor:
        values = values.to(getattr(torch, self.dtype))
        if form == "sliced":
            return self.laid_out(torch.nn.functional.pad(values, (1, 2)))[..., 1:-2]
        if form == "transposed":
            return values.mT.contiguous().mT
        return channels_last(values) if self.layout == "last" and values.ndim > 2 else values

    def normal_values(self) -> list[torch.Tensor | None]:
        """dy, or None in a forward row, and then the inputs. They must not be changed."""
        dy = _normal(tuple(self.y_shape), 3) if self.direction == "both" else None
        return [dy, *(_normal(tuple(shape), seed) for seed, shape in enumerate(self.shapes))]

    def problem(self, values: list[torch.Tensor | None] | None = None) -> Problem:
        """`values` is like `normal_values()`, which is its default."""
        dy, *inputs = values or self.normal_values()
        forms = [*self.workload.get("forms", ()), "", "", ""]
        return Problem(
            self, list(map(self.laid_out, inputs, forms)), None if dy is None else self.laid_out(dy)
        )


def rows_of(workloads: list[Workload]) -> Iterator[ProductRow]:
    for workload in workloads:
        layout = workload.get("layout", "first")
        for direction in workload["directions"]:
            yield from (ProductRow(workload, dtype, layout, direction) for dtype in DTYPES)
