"""Declares `torch.ops.halfulp`: an op for each kernel, with `order` as one more parameter."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch._C._dynamo import eval_frame

from .._kernels import ALLCLOSE, KERNELS, MASKED_SELECT, Kernel

_Function = TypeVar("_Function", bound=Callable[..., Any])

LIBRARY = torch.library.Library("halfulp", "DEF")


def _define(kernel: Kernel) -> Any:
    arguments = [*(f"Tensor {name}" for name in kernel.arrays), *kernel.parameters, "int[] order"]
    tags = [torch.Tag.pt2_compliant_tag]
    if kernel is MASKED_SELECT:
        tags.append(torch.Tag.dynamic_output_shape)
    schema = f"{kernel.name}({', '.join(arguments)}) -> ({', '.join(kernel.returns)})"
    LIBRARY.define(schema, tags=tags)
    return getattr(torch.ops.halfulp, kernel.name).default


# No graph can hold an op that returns a bool.
OPS = {name: _define(kernel) for name, kernel in KERNELS.items() if kernel is not ALLCLOSE}


def dispatch(
    kernel: Kernel, tensors: Sequence[Any], parameters: Sequence[Any], order: Sequence[int] = ()
) -> tuple[Any, ...]:
    return as_tuple(OPS[kernel.name](*tensors, *parameters, order))


def split(kernel: Kernel, arguments: Sequence[Any]) -> tuple[Sequence[Any], Sequence[Any], Any]:
    """An op's tensors, parameters and order."""
    count = len(kernel.arrays)
    return arguments[:count], arguments[count:-1], arguments[-1]


def as_tuple(returned: Any) -> tuple[Any, ...]:
    return returned if isinstance(returned, tuple) else (returned,)


def as_returned(results: Sequence[Any]) -> Any:
    return results[0] if len(results) == 1 else tuple(results)


def hide_from_dynamo(function: _Function) -> _Function:
    """For what the dispatcher calls, which Dynamo would take for user code after a graph break.

    `torch.compiler.disable` does the same, but imports the compiler and slows every call.
    """
    skip = eval_frame._FrameAction.SKIP
    eval_frame.set_code_exec_strategy(function.__code__, eval_frame._FrameExecStrategy(skip, skip))
    return function
