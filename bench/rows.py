"""The benchmark's rows: each workload in both dtypes, both directions and its layouts."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

DTYPES = {"float16": torch.float16, "bfloat16": torch.bfloat16}
WITHOUT_GRADIENT = ("isclose", "allclose", "eye")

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
    direction: str

    @property
    def op(self) -> str:
        return self.workload["op"]

    @property
    def args(self) -> dict[str, Any]:
        return self.workload["args"]

    @property
    def key(self) -> dict[str, str]:
        fields = {"dtype": self.dtype, "layout": self.layout, "direction": self.direction}
        return {"name": self.workload["name"], **fields}

    def __str__(self) -> str:
        return " ".join(self.key.values())

    def array(self, shape: list[int], data: str, fill: Filler) -> torch.Tensor:
        values = fill(shape, DTYPES[self.dtype], data)
        return channels_last(values) if self.layout == "last" else values

    def inputs(self, fill: Filler = ordinary) -> list[torch.Tensor]:
        """The op's arrays. For eye, that is only a model of the dtype."""
        torch.manual_seed(0)
        if self.op == "eye":
            return [torch.empty(0, dtype=DTYPES[self.dtype])]
        x = self.array(self.workload["shape"], self.workload["data"], fill)
        if self.op == "masked_select":
            mask = self.workload["mask"]
            return [x, torch.rand(mask["shape"]) < mask["density"]]
        return [x, 1.004 * x] if self.op in ("isclose", "allclose") else [x]


def rows_of(workloads: list[Workload]) -> Iterator[Row]:
    for workload in workloads:
        for layout in ("first", "last") if workload.get("layouts") else ("first",):
            for direction in ("forward", "backward"):
                if direction == "forward" or workload["op"] not in WITHOUT_GRADIENT:
                    yield from (Row(workload, dtype, layout, direction) for dtype in DTYPES)


def named_workloads() -> list[Workload]:
    return json.loads(Path(__file__).with_name("workloads.json").read_text())
