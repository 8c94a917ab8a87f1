"""Each layer's rows, with their arrays, their rivals and the check of their results."""

import functools
import importlib
import pkgutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch

import layers
from contenders import Call
from layers.layer import Data, Layer
from products.rows import DTYPES
from rows import channels_last
from scaling import FACTOR

# A layer, and the name of the module that defines it.
Listed = tuple[str, Layer]


def all_layers() -> list[Listed]:
    names = [module.name for module in pkgutil.iter_modules(layers.__path__)]
    modules = {name: importlib.import_module(f"layers.{name}") for name in names}
    return [(name, it) for name in names for it in getattr(modules[name], "LAYERS", ())]


@functools.lru_cache(1)
def _drawn(layer: Layer) -> list[torch.Tensor]:
    """The rows of one layer share these values, which are slow to draw."""
    torch.manual_seed(0)
    return [it() if callable(it) else torch.randn(list(it)) for it in layer.inputs]


@functools.lru_cache(2)
def _normal_dy(shape: torch.Size) -> torch.Tensor:
    return torch.randn(shape, generator=torch.Generator().manual_seed(1))


def _cast(array: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    return array.to(dtype) if array.is_floating_point() else array


@dataclass(frozen=True)
class LayerRow:
    family: str
    layer: Layer
    dtype: str
    direction: str  # "forward", or "both" for the result and then the gradients.
    data: str = ""  # A key of the layer's `data`. Without one, the data is normal.
    is_enlarged: bool = False

    @property
    def key(self) -> dict[str, str]:
        key = {"family": self.family, "name": self.layer.name, "dtype": self.dtype}
        return key | {"direction": self.direction} | ({"data": self.data} if self.data else {})

    def __str__(self) -> str:
        return " ".join(self.key.values())

    @property
    def changes(self) -> Data:
        return self.layer.data[self.data] if self.data else Data()

    def _laid_out(self, array: torch.Tensor) -> torch.Tensor:
        is_dense = array.ndim >= 4 and 0 not in array.stride()
        return channels_last(array) if self.layer.channels_last and is_dense else array

    def _inputs(self) -> list[torch.Tensor]:
        dtype, changes = getattr(torch, self.dtype), self.changes
        inputs = [_cast(it, dtype) for it in _drawn(self.layer)]
        if changes.inputs:
            inputs = list(changes.inputs(*inputs))
        if changes.x:
            inputs[0] = changes.x(inputs[0])
        if self.is_enlarged:
            alike = [i for i, it in enumerate(inputs) if it.shape[:1] == inputs[0].shape[:1]]
            for i in alike if self.layer.grows is None else self.layer.grows:
                inputs[i] = torch.cat([inputs[i]] * FACTOR)
        return [self._laid_out(_cast(it, dtype)) for it in inputs]

    def problem(self) -> "LayerProblem":
        inputs = self._inputs()
        if self.direction == "forward":
            return LayerProblem(self, inputs, None)
        y = self.layer.ours(*inputs)
        dy = _normal_dy(y.shape).to(y.dtype)
        dy = self.changes.dy(dy).to(y.dtype) if self.changes.dy else dy
        return LayerProblem(self, inputs, self._laid_out(dy))


@dataclass(frozen=True)
class LayerProblem:
    row: LayerRow
    inputs: list[torch.Tensor]
    dy: torch.Tensor | None

    def widened(self, dtype: torch.dtype) -> "LayerProblem":
        dy = None if self.dy is None else self.dy.to(dtype)
        return LayerProblem(self.row, [_cast(it, dtype) for it in self.inputs], dy)

    def call(self, op: Callable[..., Any]) -> Call:
        """The call gives a tuple of the result and any gradients."""
        if self.dy is None:
            return lambda: (op(*self.inputs),)
        inputs = [
            x.detach().requires_grad_(x.is_floating_point() and i not in self.row.layer.constants)
            for i, x in enumerate(self.inputs)
        ]
        leaves = [x for x in inputs if x.requires_grad]
        return lambda: (y := op(*inputs), *torch.autograd.grad(y, leaves, self.dy))


def rows_of(listed: list[Listed]) -> Iterator[LayerRow]:
    for family, layer in listed:
        for direction in ("forward", "both") if layer.backward else ("forward",):
            yield from (LayerRow(family, layer, dtype, direction) for dtype in DTYPES)


def rows_on_other_data(listed: list[Listed]) -> Iterator[LayerRow]:
    for row in rows_of(listed):
        for name, data in row.layer.data.items():
            if data.x or data.inputs or row.direction == "both":
                yield replace(row, data=name)


def enlarged_rows(listed: list[Listed]) -> Iterator[LayerRow]:
    return (replace(row, is_enlarged=True) for row in rows_of(listed) if row.dtype == "bfloat16")


def with_halfulp(problem: LayerProblem) -> Call:
    return problem.call(problem.row.layer.ours)


def with_pytorch(problem: LayerProblem) -> Call | None:
    """None where PyTorch has no kernel for the dtype."""
    call = problem.call(problem.row.layer.theirs)
    try:
        call()
    except NotImplementedError:
        return None
    return call


def with_pytorch_in_float32(problem: LayerProblem) -> Call | None:
    """No cast is timed. A float32 row has this rival already."""
    return None if problem.row.dtype == "float32" else with_pytorch(problem.widened(torch.float32))


def as_usual(problem: LayerProblem) -> Call:
    """halfulp on normal data of the usual size."""
    return with_halfulp(replace(problem.row, data="", is_enlarged=False).problem())


def verify(problem: LayerProblem) -> None:
    """Each output is within half an ulp of PyTorch's in float64, plus room for that one's error.

    This shows that both are given the same job. It is the tests that judge the last bit.
    """
    row = problem.row
    if row.data or row.is_enlarged or not row.layer.is_comparable:
        return
    wide = problem.widened(torch.float64).call(row.layer.theirs)()
    for ours, theirs in zip(with_halfulp(problem)(), wide, strict=True):
        info, size = torch.finfo(ours.dtype), theirs.abs()
        room = 2**-36 * size.nan_to_num(0, 0, 0).max().clamp(min=1)
        is_near = (ours - theirs).abs() <= size.clamp(min=info.tiny) * info.eps / 2 + room
        if ours.shape != theirs.shape or not (is_near | (ours == theirs.to(ours.dtype))).all():
            raise SystemExit(f"{row}: halfulp's result differs from PyTorch's in float64")
