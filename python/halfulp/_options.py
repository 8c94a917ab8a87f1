"""The parameters of the kernels, from the arguments that an op and its gradient share."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from . import _arguments as arguments
from . import _native
from ._arguments import Integers, refusal

Padding: TypeAlias = Integers | Sequence[Integers] | str
OutputSize: TypeAlias = Integers | Sequence[int | None] | None

_RANKS = {"1": 1, "2": 2, "3": 3}  # By the digit in an op's name.
_POOL_FORMATS = {
    rank: {name: code for name, code in arguments.DATA_FORMATS.items() if len(name) == rank + 2}
    for rank in (1, 2, 3)
}
_SAME_PADDING = {"valid": 0, "same": 1}
# By their numbers in C++.
_PAD_MODES = {
    "constant": 0,
    "reflect": 1,
    "symmetric": 2,
    "replicate": 3,
    "edge": 3,
    "circular": 4,
    "wrap": 4,
}


def _padding_widths(op: str, padding: Any, rank: int, channels_last: bool) -> list[int]:
    if type(padding) is int:
        return arguments.integers(op, "padding", padding)
    entries = [arguments.unwrapped(entry) for entry in arguments.items(padding)]
    if not any(isinstance(entry, (tuple, list)) for entry in entries):
        return arguments.integers(op, "padding", entries)
    pairs = [arguments.integers(op, "padding", entry) for entry in entries]
    if len(pairs) == rank + 2 and pairs[0] == pairs[-1 if channels_last else 1] == [0, 0]:
        pairs = pairs[1:-1] if channels_last else pairs[2:]
    if len(pairs) != rank or any(len(pair) != 2 for pair in pairs):
        allowed = f"{rank} pairs, or {rank + 2} with zeros for the batch and the channels"
        raise ValueError(refusal(op, "padding", allowed, padding))
    return [width for pair in pairs for width in pair]


def fixed_pool(
    op: str,
    kernel_size: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    ceil_mode: Any,
    data_format: Any,
    exclusive: Any = True,
    divisor_override: Any = None,
) -> tuple[Any, ...]:
    rank = _RANKS[op[-2]]
    layout = arguments.choice(op, "data_format", data_format, _POOL_FORMATS[rank], upper=True)
    is_named = isinstance(padding, str)
    if divisor_override is not None:
        divisor_override = arguments.integer(op, "divisor_override", divisor_override)
    return (
        layout,
        arguments.integers(op, "kernel_size", kernel_size),
        [] if stride is None else arguments.integers(op, "stride", stride, may_be_empty=True),
        [] if is_named else _padding_widths(op, padding, rank, layout % 2 == 1),
        arguments.integers(op, "dilation", dilation),
        is_named and bool(arguments.choice(op, "padding", padding, _SAME_PADDING, upper=True)),
        arguments.flag(op, "ceil_mode", ceil_mode),
        [],
        arguments.flag(op, "exclusive", exclusive),
        divisor_override,
    )


def adaptive_pool(op: str, output_size: Any, data_format: Any) -> tuple[Any, ...]:
    layout = arguments.choice(
        op, "data_format", data_format, _POOL_FORMATS[_RANKS[op[-2]]], upper=True
    )
    keep = _native.KEEP_LENGTH
    sizes = [
        keep if size is None else max(arguments.integer(op, "output_size", size), keep + 1)
        for size in arguments.items(output_size)
    ]
    if not sizes:
        raise ValueError(refusal(op, "output_size", "one size or more", output_size))
    return layout, [], [], [], [], False, False, sizes, True, None


def _pad_value(value: Any, dtype: int) -> int | float:
    number = arguments.number("pad", "value", value)
    if isinstance(number, float) or -(2**63) <= number < 2**64:
        return number
    if dtype != arguments.DTYPES["float64"]:
        # Rounding to odd first makes the kernel's rounding as good as the only one.
        dropped = number.bit_length() - 52
        number = (number >> dropped | (number % (1 << dropped) != 0)) << dropped
    return arguments.real("pad", "value", number)


def pad(widths: Any, mode: Any, value: Any, data_format: Any, dtype: int) -> tuple[Any, ...]:
    if data_format is not None:
        formats = arguments.DATA_FORMATS
        data_format = arguments.choice("pad", "data_format", data_format, formats, upper=True)
    return (
        arguments.integers("pad", "pad", widths, may_be_empty=True),
        arguments.choice("pad", "mode", mode, _PAD_MODES, upper=False),
        _pad_value(value, dtype),
        data_format,
    )


def frame(frame_length: Any, hop_length: Any, axis: Any) -> tuple[int, int, int]:
    return (
        arguments.integer("frame", "frame_length", frame_length),
        arguments.integer("frame", "hop_length", hop_length),
        arguments.integer("frame", "axis", axis),
    )
