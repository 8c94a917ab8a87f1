"""Turns the arguments of the pools' public functions into the parameters of their kernels."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from .. import _arguments as arguments
from .._arguments import Integers, flag, integer, integers, refusal
from .._native import KEEP_LENGTH
from .spatial_arguments import format_number, parsed_padding

OutputSize: TypeAlias = Integers | Sequence[int | None] | None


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
    layout = format_number(op, data_format)
    padding, is_same = parsed_padding(op, padding, layout)
    return (
        layout,
        integers(op, "kernel_size", kernel_size),
        () if stride is None else integers(op, "stride", stride, True),
        padding,
        () if type(dilation) is int and dilation == 1 else integers(op, "dilation", dilation),
        is_same,
        ceil_mode is not False and flag(op, "ceil_mode", ceil_mode),
        (),
        exclusive is True or flag(op, "exclusive", exclusive),
        None if divisor_override is None else integer(op, "divisor_override", divisor_override),
    )


def adaptive_pool(op: str, output_size: Any, data_format: Any) -> tuple[Any, ...]:
    layout = format_number(op, data_format)
    sizes = []
    for size in (output_size,) if type(output_size) is int else arguments.items(output_size):
        if size is None:
            sizes.append(KEEP_LENGTH)
        else:
            size = integer(op, "output_size", size)
            # This negative size must be refused like the others, and not be taken for None.
            sizes.append(size if size != KEEP_LENGTH else size + 1)
    if not sizes:
        raise ValueError(refusal(op, "output_size", "one size or more", output_size))
    return layout, (), (), (), (), False, False, sizes, True, None
