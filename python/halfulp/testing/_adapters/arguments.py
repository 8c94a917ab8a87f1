"""halfulp's arguments, spelled out for the adapters."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from .. import _oracle as oracle
from .._oracle.geometry import AxisArguments, axis_arguments, per_axis, spatial_axes


def offered(condition: Any, what: str) -> None:
    if not condition:
        raise NotImplementedError(f"not offered: {what}")


def with_signature_of(op: str, translate: Callable[[Any], Any]) -> Callable[..., Any]:
    """A kernel that hands `translate` all the op's arguments, defaults too, as attributes."""
    signature = inspect.signature(getattr(oracle, op))

    def kernel(*args: Any, **kwargs: Any) -> Any:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        return translate(SimpleNamespace(op=op, **bound.arguments))

    return kernel


def family_of(op: str) -> str:
    """`avg_pool` for `avg_pool2d`, and `adaptive_pool` for all six adaptive ones."""
    if "pool" not in op:
        return op
    return "adaptive_pool" if op.startswith("adaptive") else op[:-2]


def is_channels_first(call: Any) -> bool:
    return not str(call.data_format).upper().endswith("C")


def is_batched(call: Any) -> bool:
    return len(call.x.shape) == len(call.data_format)


@dataclass(frozen=True)
class Window:
    """A sliding pool's arguments, with one entry a spatial axis."""

    axes: list[AxisArguments]
    ceil_mode: bool

    @classmethod
    def of(cls, call: Any) -> "Window":
        window = (call.kernel_size, call.stride, call.padding, call.dilation)
        axes = axis_arguments(tuple(call.x.shape), int(call.op[-2]), *window, call.data_format)
        return cls(list(axes.values()), call.ceil_mode)

    def each(self, name: str) -> list[Any]:
        return [getattr(axis, name) for axis in self.axes]

    @property
    def low(self) -> list[int]:
        return [axis.padding[0] for axis in self.axes]

    @property
    def high(self) -> list[int]:
        return [axis.padding[1] for axis in self.axes]

    @property
    def is_dilated(self) -> bool:
        return any(axis.dilation > 1 for axis in self.axes)

    @property
    def overhangs(self) -> bool:
        """Whether `ceil_mode` asks for a window that reaches past the padding."""
        return self.ceil_mode and any(_room(axis) % axis.stride for axis in self.axes)

    @property
    def drops_a_window(self) -> bool:
        """Whether `ceil_mode` would start a window past the data."""
        return self.ceil_mode and any(
            -(-_room(axis) // axis.stride) * axis.stride >= axis.length + axis.padding[0]
            for axis in self.axes
        )


def _room(axis: AxisArguments) -> int:
    return axis.length + sum(axis.padding) - axis.dilation * (axis.kernel - 1) - 1


def output_sizes(call: Any) -> list[int]:
    lengths = [call.x.shape[axis] for axis in spatial_axes(len(call.x.shape), call.data_format)]
    sizes = per_axis("output_size", call.output_size, len(lengths))
    return [size or length for size, length in zip(sizes, lengths, strict=True)]


def pad_mode(call: Any) -> str:
    mode: str = call.mode.lower()
    return {"edge": "replicate", "wrap": "circular"}.get(mode, mode)


def pad_pairs(call: Any) -> list[tuple[int, int]]:
    """The widths of every axis, from the first."""
    pairs = [] if is_channels_first(call) else [(0, 0)]
    pairs += zip(call.pad[::2], call.pad[1::2], strict=True)
    return [(0, 0)] * (len(call.x.shape) - len(pairs)) + pairs[::-1]


def pad_repeats(call: Any) -> bool:
    """Whether a mirrored or wrapped border is wider than one copy of the axis."""
    spare = {"reflect": 1, "circular": 0}.get(pad_mode(call))
    pairs = zip(pad_pairs(call), call.x.shape, strict=True)
    return spare is not None and any(max(pair) > length - spare for pair, length in pairs)
