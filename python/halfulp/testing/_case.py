"""One call of a kernel, and the words that describe a check."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ._oracle.formats import Array

DTYPES = ("float16", "bfloat16")
LEVELS = ("rounded", "fp32")
LAYOUTS = ("contiguous", "channels_last", "strided")


@dataclass(frozen=True, eq=False)
class Case:
    """One call of a kernel, in NumPy arrays.

    Attributes:
        inputs: the op's array arguments, in order. For `eye` that is `like`.
        args: its other arguments, by name.
        grad_out: if given, the case checks the gradient of the first input, not the result.
        layout: how the arrays lie in memory when the kernel gets them.
    """

    inputs: Sequence[Array]
    args: Mapping[str, Any] = field(default_factory=dict)
    grad_out: Array | None = None
    layout: str = "contiguous"


def arrays_of(case: Case) -> list[Array]:
    """The case's arrays in the order that a gradient function takes them."""
    return [*case.inputs] if case.grad_out is None else [case.grad_out, *case.inputs]


def direction_of(case: Case) -> str:
    return "forward" if case.grad_out is None else "backward"


def size_of(case: Case) -> int:
    return sum(array.size for array in arrays_of(case))


def gradient_args(args: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in args.items() if name != "return_mask"}


def require_choice(name: str, value: Any, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}; got {value!r}")
