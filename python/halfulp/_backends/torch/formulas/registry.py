"""The table of formulas, and what they share."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor

from ..internals import without_saved_tensors_hooks

_Function = TypeVar("_Function", bound=Callable[..., Any])

# By names like those in standings.py. Each gets PyTorch's results and then the op's arguments,
# mends the results, and returns whether it has covered the call.
FORMULAS: dict[str, Callable[..., bool]] = {}


def mends(*names: str) -> Callable[[_Function], _Function]:
    """Enters a function in the table as it is."""

    def enter(function: _Function) -> _Function:
        FORMULAS.update(dict.fromkeys(names, function))
        return function

    return enter


def store(results: Sequence[Tensor | None], values: Any) -> bool:
    """A value of None keeps PyTorch's result, and `NotImplemented` declines the call."""
    if values is NotImplemented:
        return False
    for result, value in zip(
        results, values if isinstance(values, tuple) else [values], strict=False
    ):
        if result is not None and value is not None and result.numel() > 0:
            # Whether float64 becomes float16 in one rounding or two depends on the processor.
            is_narrowed = value.dtype == torch.float64 and result.element_size() == 2
            result.copy_((value.float() if is_narrowed else value).reshape(result.shape))
    return True


def widened(value: Any) -> Any:
    is_half = isinstance(value, Tensor) and value.dtype in (torch.float16, torch.bfloat16)
    return value.float() if is_half else value


def formula(*names: str, widens: bool = True) -> Callable[[_Function], _Function]:
    """Enters a function of the op's arguments that returns its values, as `store` takes them.

    Half tensors reach it in float32, unless `widens` is false.
    """

    def enter(function: _Function) -> _Function:
        @mends(*names)
        def mend(results: Sequence[Tensor | None], /, *args: Any, **kwargs: Any) -> bool:
            if all(it is None or it.numel() == 0 for it in results):
                return True
            return store(results, function(*(map(widened, args) if widens else args), **kwargs))

        return function

    return enter


def differentiate(function: Callable[..., Tensor], dy: Tensor, *xs: Tensor) -> tuple[Tensor, ...]:
    """The gradients of `function(*xs)`. Leaving inference mode is what brings autograd back."""
    with torch.inference_mode(False), without_saved_tensors_hooks():
        with torch.no_grad():
            leaves = [x.clone().requires_grad_() for x in xs]
        return torch.autograd.grad(function(*leaves), leaves, dy, materialize_grads=True)
