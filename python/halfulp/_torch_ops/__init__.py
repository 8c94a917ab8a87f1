"""halfulp's kernels as PyTorch ops, which direct calls and the drop-in share.

A call that nothing watches skips the dispatcher (`eager`). Any other goes through
`torch.ops.halfulp` (`library`), whose rules for shapes, derivatives and vmap are registered here.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from .._kernels import ALLCLOSE, ISCLOSE, KERNELS, Kernel
from . import batching, derivatives, fake
from .eager import is_real, run_plain
from .launch import CODES, launch
from .library import LIBRARY, OPS, as_returned, dispatch, hide_from_dynamo, split

__all__ = ["CODES", "run", "run_plain", "run_watched"]

# No window with sides up to this has more taps than 16 bits can number.
_SMALL_KERNEL = 40


def _all_close(tensors: Sequence[Any], parameters: Sequence[Any]) -> Any:
    """Through isclose, as a traced op cannot return a bool."""
    try:
        return dispatch(ISCLOSE, tensors, parameters)[0].all().item()
    except ValueError as error:
        raise ValueError(str(error).replace("isclose:", "allclose:", 1)) from None


def run_watched(
    kernel: Kernel, tensors: Sequence[Any], parameters: Sequence[Any], order: Sequence[int] = ()
) -> Sequence[Any]:
    """Runs a kernel through the dispatcher."""
    if kernel is ALLCLOSE:
        return [_all_close(tensors, parameters)]
    if kernel.for_training and tensors[0].requires_grad and torch.is_grad_enabled():
        # The dtype of the winners of other windows depends on sizes that may be symbolic.
        sizes = parameters[1]
        is_small = len(sizes) > 0 and all([size <= _SMALL_KERNEL for size in sizes])  # noqa: C419
        if is_small or is_real(tensors[0]):
            kernel = kernel.for_training
    return dispatch(kernel, tensors, parameters, order)


def run(
    kernel: Kernel,
    tensors: Sequence[Any],
    parameters: Sequence[Any],
    order: Sequence[int] = (),
    keeps_x: bool = False,
) -> Sequence[Any]:
    """Runs a kernel from inside the dispatcher. See `run_plain` for the arguments."""
    if not derivatives.may_have_tangent(tensors[0]):
        results = run_plain(kernel, tensors, parameters, order, keeps_x)
        if results is not None:
            return results
    # A checkpoint may repeat a call by the other route, so both must save the same tensors.
    derivatives.thread.keeps_x = keeps_x
    try:
        return run_watched(kernel, tensors, parameters, order)
    finally:
        derivatives.thread.keeps_x = False


@hide_from_dynamo
def _real_results(kernel: Kernel, *arguments: Any) -> Any:
    return as_returned(launch(kernel, *split(kernel, arguments)))


@hide_from_dynamo
def _autograd_results(kernel: Kernel, keyset: Any, *arguments: Any) -> Any:
    tensors, parameters, order = split(kernel, arguments)
    # As in a compiled graph, where there is nothing to record.
    if not torch.is_grad_enabled() and not any(map(derivatives.may_have_tangent, tensors)):
        results = run_plain(kernel, tensors, parameters, order)
        if results is not None:
            return as_returned(results)
    return as_returned(derivatives.record(kernel, keyset, tensors, parameters, order))


for _name, _op in OPS.items():
    _kernel = KERNELS[_name]
    LIBRARY.impl(_op, partial(_real_results, _kernel), "CompositeExplicitAutograd")
    if _kernel.backward or _kernel.is_gradient:
        LIBRARY.impl(_op, partial(_autograd_results, _kernel), "Autograd", with_keyset=True)
    else:
        LIBRARY.impl(_op, torch.library.fallthrough_kernel, "Autograd")
    torch.library.register_fake(_op, partial(fake.results, _kernel), lib=LIBRARY)
    torch.library.register_vmap(_op, partial(batching.batched, _kernel), lib=LIBRARY)
