"""The arguments that pools and convolutions share. `op` is a name such as "avg_pool2d"."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from .. import _arguments as arguments
from .._arguments import Integers, integers, refusal

Padding: TypeAlias = Integers | Sequence[Integers] | str

_RANKS = {"1": 1, "2": 2, "3": 3}  # The keys are the digits in the ops' names.
_FORMATS = {
    rank: {name: code for name, code in arguments.DATA_FORMATS.items() if len(name) == rank + 2}
    for rank in (1, 2, 3)
}
# The formats as the docs spell them, which most calls use, for each digit in an op's name.
_USUAL_FORMATS = {
    str(rank): {name.upper(): code for name, code in formats.items()}
    for rank, formats in _FORMATS.items()
}
_SAME_PADDING = {"valid": 0, "same": 1}


def format_number(op: str, data_format: Any) -> int:
    if type(data_format) is str and (code := _USUAL_FORMATS[op[-2]].get(data_format)) is not None:
        return code
    return arguments.choice(op, "data_format", data_format, _FORMATS[_RANKS[op[-2]]], upper=True)


def parsed_padding(op: str, padding: Any, layout: int) -> tuple[tuple[int, ...], bool]:
    """The widths, and whether the padding is "SAME". `layout` is the format's number."""
    if type(padding) is int:
        return () if padding == 0 else integers(op, "padding", padding), False
    if isinstance(padding, str):
        return (), bool(arguments.choice(op, "padding", padding, _SAME_PADDING, upper=True))
    return _padding_widths(op, padding, layout), False


def _padding_widths(op: str, padding: Any, layout: int) -> tuple[int, ...]:
    if type(padding) in (tuple, list) and padding and type(padding[0]) is type(padding[-1]) is int:
        return integers(op, "padding", padding)
    rank, channels_last = _RANKS[op[-2]], layout % 2 == 1
    entries = [arguments.unwrapped(entry) for entry in arguments.items(padding)]
    if not any(isinstance(entry, (tuple, list)) for entry in entries):
        return integers(op, "padding", entries)
    pairs = [integers(op, "padding", entry) for entry in entries]
    if len(pairs) == rank + 2 and pairs[0] == pairs[-1 if channels_last else 1] == (0, 0):
        pairs = pairs[1:-1] if channels_last else pairs[2:]
    if len(pairs) != rank or any(len(pair) != 2 for pair in pairs):
        allowed = f"{rank} pairs, or {rank + 2} with zeros for the batch and the channels"
        raise ValueError(refusal(op, "padding", allowed, padding))
    return tuple([width for pair in pairs for width in pair])
