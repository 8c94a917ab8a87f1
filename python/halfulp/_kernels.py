"""The list of native kernels, from which each framework's adapter builds its autograd.

A kernel is called as `native(allocate, *arrays, *parameters)` and returns a list of results. A
backward kernel's arrays are dy and what the forward call saved, and its parameters are x's shape
and strides followed by the forward call's own.
"""

from collections.abc import Callable
from typing import Any

from . import _native

KERNELS: list["Kernel"] = []


class Kernel:
    """One native function. `parameters` and `returns` are in PyTorch's schema language."""

    def __init__(
        self,
        name: str,
        arrays: tuple[str, ...],
        parameters: tuple[str, ...] = (),
        *,
        returns: tuple[str, ...] = ("Tensor",),
        backward: "Kernel | None" = None,
        saves: tuple[int, ...] = (),
        for_training: "Kernel | None" = None,
    ) -> None:
        self.name = name
        self.native: Callable[..., list[Any]] = getattr(_native, name)
        self.arrays = arrays
        self.parameters = parameters
        self.returns = returns
        # Gives the gradient of the first result with respect to the first array.
        self.backward = backward
        # What that needs: positions in the arrays followed by the results.
        self.saves = saves
        # The same with one more result, which speeds up the backward pass.
        self.for_training = for_training
        KERNELS.append(self)


def _backward(name: str, saved: tuple[str, ...], parameters: tuple[str, ...] = ()) -> Kernel:
    return Kernel(name, ("grad_out", *saved), ("SymInt[] shape", "SymInt[] strides", *parameters))


_POOL = (
    "int data_format",
    "int[] kernel_size",
    "int[] stride",
    "int[] padding",
    "int[] dilation",
    "bool same_padding",
    "bool ceil_mode",
    "int[] output_size",
    "bool exclusive",
    "int? divisor_override",
)
_PAD = ("int[] pad", "int mode", "Scalar value", "int? data_format")
_FRAME = ("int frame_length", "int hop_length", "int axis")
_CAST = ("int x_dtype", "int dtype")
_CLOSE = ("float rtol", "float atol", "bool equal_nan")

AVG_POOL_BACKWARD = _backward("avg_pool_backward", (), _POOL)
MAX_POOL_BACKWARD = _backward("max_pool_backward", ("x",), _POOL)
MAX_POOL_BACKWARD_FROM_INDICES = _backward("max_pool_backward_from_indices", ("indices",), _POOL)
_FROM_WINNERS = _backward("max_pool_backward_from_winners", ("winners",), _POOL)
PAD_BACKWARD = _backward("pad_backward", (), _PAD)
FRAME_BACKWARD = _backward("frame_backward", (), _FRAME)
LGAMMA_BACKWARD = _backward("lgamma_backward", ("x",))
MASKED_SELECT_BACKWARD = _backward("masked_select_backward", ("mask",))


def _max_pool(name: str, results: int, backward: Kernel, saved: int) -> Kernel:
    returns = ("Tensor",) * results
    with_winners = Kernel(
        f"{name}_winners",
        ("x",),
        _POOL,
        returns=(*returns, "Tensor"),
        backward=_FROM_WINNERS,
        saves=(-1,),
    )
    return Kernel(
        name,
        ("x",),
        _POOL,
        returns=returns,
        backward=backward,
        saves=(saved,),
        for_training=with_winners,
    )


AVG_POOL = Kernel("avg_pool", ("x",), _POOL, backward=AVG_POOL_BACKWARD)
MAX_POOL = _max_pool("max_pool", 1, MAX_POOL_BACKWARD, saved=0)
MAX_POOL_INDICES = _max_pool("max_pool_indices", 2, MAX_POOL_BACKWARD_FROM_INDICES, saved=-1)
PAD = Kernel("pad", ("x",), _PAD, backward=PAD_BACKWARD)
FRAME = Kernel("frame", ("x",), _FRAME, backward=FRAME_BACKWARD)
LGAMMA = Kernel("lgamma", ("x",), backward=LGAMMA_BACKWARD, saves=(0,))
MASKED_SELECT = Kernel("masked_select", ("x", "mask"), backward=MASKED_SELECT_BACKWARD, saves=(1,))
ISCLOSE = Kernel("isclose", ("x", "y"), _CLOSE)
ALLCLOSE = Kernel("allclose", ("x", "y"), _CLOSE, returns=("bool",))
EYE = Kernel("eye", ("like",), ("int num_rows", "int num_columns", "int k", "int dtype"))
CAST = Kernel("cast", ("x",), _CAST, backward=_backward("cast_backward", (), _CAST))
