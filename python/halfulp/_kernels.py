"""The list of native kernels, from which each framework's adapter builds its autograd.

A kernel is called as `native(allocate, *arrays, *parameters)` and returns a list of results. A
backward kernel's arrays are dy and what the forward call saved, and its parameters are x's shape
and strides followed by the forward call's own.
"""

from collections.abc import Callable
from typing import Any

from . import _native

KERNELS: dict[str, "Kernel"] = {}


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
        is_linear: bool = False,
        is_elementwise: bool = False,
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
        # In its first array, which makes it its own derivative.
        self.is_linear = is_linear
        # The arrays broadcast, and each result depends on their elements at its own place.
        self.is_elementwise = is_elementwise
        # How many of the results are the caller's.
        self.visible = len(returns)
        if for_training:
            for_training.visible = self.visible
        self.is_gradient = arrays[0] == "grad_out"
        # The name of the op's plainest forward kernel.
        self.family = "max_pool" if name.startswith("max_pool") else name.removesuffix("_backward")
        KERNELS[name] = self


def spatial_axes(rank: int, data_format: int) -> range:
    """Of an array of this rank, for a data format by its number in C++."""
    count, is_channels_last = data_format // 2 + 1, data_format % 2
    return range(rank - count - is_channels_last, rank - is_channels_last)


def _backward(name: str, saved: tuple[str, ...], parameters: tuple[str, ...] = ()) -> Kernel:
    return Kernel(name, ("grad_out", *saved), ("SymInt[] shape", "SymInt[] strides", *parameters))


_POOL = (
    "int data_format",
    "SymInt[] kernel_size",
    "SymInt[] stride",
    "SymInt[] padding",
    "int[] dilation",
    "bool same_padding",
    "bool ceil_mode",
    "SymInt[] output_size",
    "bool exclusive",
    "int? divisor_override",
)
_PAD = ("SymInt[] pad", "int mode", "Scalar value", "int? data_format")
_FRAME = ("SymInt frame_length", "SymInt hop_length", "int axis")
_CAST = ("int x_dtype", "int dtype")
_CLOSE = ("float rtol", "float atol", "bool equal_nan")

AVG_POOL_BACKWARD = _backward("avg_pool_backward", (), _POOL)
MAX_POOL_BACKWARD = _backward("max_pool_backward", ("x",), _POOL)
MAX_POOL_BACKWARD_FROM_INDICES = _backward("max_pool_backward_from_indices", ("indices",), _POOL)
MAX_POOL_BACKWARD_FROM_WINNERS = _backward("max_pool_backward_from_winners", ("winners",), _POOL)
PAD_BACKWARD = _backward("pad_backward", (), _PAD)
FRAME_BACKWARD = _backward("frame_backward", (), _FRAME)
LGAMMA_BACKWARD = _backward("lgamma_backward", ("x",))
MASKED_SELECT_BACKWARD = _backward("masked_select_backward", ("mask",))
CAST_BACKWARD = _backward("cast_backward", (), _CAST)


def _max_pool(name: str, results: int, backward: Kernel, saved: int) -> Kernel:
    returns = ("Tensor",) * results
    with_winners = Kernel(
        f"{name}_winners",
        ("x",),
        _POOL,
        returns=(*returns, "Tensor"),
        backward=MAX_POOL_BACKWARD_FROM_WINNERS,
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


AVG_POOL = Kernel("avg_pool", ("x",), _POOL, backward=AVG_POOL_BACKWARD, is_linear=True)
MAX_POOL = _max_pool("max_pool", 1, MAX_POOL_BACKWARD, saved=0)
MAX_POOL_INDICES = _max_pool("max_pool_indices", 2, MAX_POOL_BACKWARD_FROM_INDICES, saved=-1)
PAD = Kernel("pad", ("x",), _PAD, backward=PAD_BACKWARD, is_linear=True)
FRAME = Kernel("frame", ("x",), _FRAME, backward=FRAME_BACKWARD, is_linear=True)
LGAMMA = Kernel("lgamma", ("x",), backward=LGAMMA_BACKWARD, saves=(0,), is_elementwise=True)
MASKED_SELECT = Kernel(
    "masked_select", ("x", "mask"), backward=MASKED_SELECT_BACKWARD, saves=(1,), is_linear=True
)
ISCLOSE = Kernel("isclose", ("x", "y"), _CLOSE, is_elementwise=True)
ALLCLOSE = Kernel("allclose", ("x", "y"), _CLOSE, returns=("bool",))
EYE = Kernel("eye", ("like",), ("SymInt num_rows", "SymInt num_columns", "SymInt k", "int dtype"))
CAST = Kernel("cast", ("x",), _CAST, backward=CAST_BACKWARD, is_linear=True, is_elementwise=True)
