"""The benchmark's rows: each workload in both dtypes, both directions and its layouts."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

DTYPES = {"float16": torch.float16, "bfloat16": torch.bfloat16}
WITHOUT_GRADIENT = ("isclose", "allclose", "eye")
# What a workload may ask of its "x" or its "dy": a part of a wider array; the one value that the
# gradient of `.sum()` is; the other layout.
FORMS = ("sliced", "broadcast", "transposed")

Workload = dict[str, Any]
# Makes an array from its shape and dtype, and the name of the data that the workload asks for.
Filler = Callable[[list[int], torch.dtype, str], torch.Tensor]


def ordinary(shape: list[int], dtype: torch.dtype, data: str) -> torch.Tensor:
    values = torch.randn(shape)
    return {"normal": values, "relu": values.relu(), "positive": values.exp()}[data].to(dtype)


def _any_finite_bits(shape: list[int], dtype: torch.dtype, _: str) -> torch.Tensor:
    return torch.randint(-(2**15), 2**15, shape, dtype=torch.int16).view(dtype).nan_to_num(0, 0, 0)


def _cancelling_pairs(shape: list[int], dtype: torch.dtype, data: str) -> torch.Tensor:
    """Each element of any size is followed by its negative."""
    values = _any_finite_bits(shape, dtype, data)
    values[..., 1::2] = -values[..., : shape[-1] - 1 : 2]
    return values


def _ties(shape: list[int], dtype: torch.dtype, _: str) -> torch.Tensor:
    """Neighbouring numbers in turn, whose mean lies halfway between them."""
    steps = torch.arange(shape[-1]) % 2
    return (1 + steps * torch.finfo(dtype).eps).to(dtype).expand(shape).contiguous()


FILLERS: dict[str, Filler] = {
    "ordinary": ordinary,
    "bits": _any_finite_bits,
    "cancelling": _cancelling_pairs,
    "ties": _ties,
    "nan": lambda shape, dtype, _: torch.full(shape, torch.nan, dtype=dtype),
}


def channels_last(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.movedim(1, -1).contiguous().movedim(-1, 1)


@dataclass(frozen=True)
class Row:
    workload: Workload
    dtype: str
    layout: str  # "first" or "last": where the channels are in memory.
    direction: str  # "forward", "backward", or "training": forward, with a gradient needed.

    @property
    def op(self) -> str:
        return self.workload["op"]

    @property
    def args(self) -> dict[str, Any]:
        return {"dtype": self.dtype} if "x_dtype" in self.workload else self.workload["args"]

    @property
    def key(self) -> dict[str, str]:
        fields = {"dtype": self.dtype, "layout": self.layout, "direction": self.direction}
        return {"name": self.workload["name"], **fields}

    def __str__(self) -> str:
        return " ".join(self.key.values())

    def array(self, shape: list[int], data: str, fill: Filler, form: str = "") -> torch.Tensor:
        """`form` is one of FORMS, or empty for a dense array in the row's layout."""
        if form == "broadcast":
            return fill([1], DTYPES[self.dtype], data).expand(shape)
        if form == "sliced":
            return self.array([*shape[:-1], shape[-1] + 3], data, fill)[..., 1:-2]
        values = fill(shape, DTYPES[self.dtype], data)
        is_last = (self.layout == "last") != (form == "transposed")
        return channels_last(values) if is_last and len(shape) > 2 else values

    def inputs(self, fill: Filler = ordinary) -> list[torch.Tensor]:
        """The op's arrays. For eye, that is only a model of the dtype."""
        torch.manual_seed(0)
        if self.op == "eye":
            return [torch.empty(0, dtype=DTYPES[self.dtype])]
        x = self.array(*map(self.workload.get, ("shape", "data")), fill, self.workload.get("x", ""))
        if "x_dtype" in self.workload:  # A cast to the row's dtype.
            return [x.to(getattr(torch, self.workload["x_dtype"])) * 1.0001]
        if self.op == "masked_select":
            mask = self.workload["mask"]
            return [x, torch.rand(mask["shape"]) < mask["density"]]
        return [x, 1.004 * x] if self.op in ("isclose", "allclose") else [x]


def rows_of(workloads: list[Workload]) -> Iterator[Row]:
    for workload in workloads:
        for layout in ("first", "last") if workload.get("layouts") else ("first",):
            for direction in workload.get("directions", ("forward", "backward")):
                if direction == "forward" or workload["op"] not in WITHOUT_GRADIENT:
                    yield from (Row(workload, dtype, layout, direction) for dtype in DTYPES)


def named_workloads() -> list[Workload]:
    return json.loads(Path(__file__).with_name("workloads.json").read_text())
