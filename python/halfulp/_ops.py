"""The ops other than pooling."""

from collections.abc import Mapping
from typing import Any, SupportsIndex

import numpy as np

from . import _arguments as arguments
from . import _kernels as kernels
from . import _options as options
from ._adapters import adapter_of, dtype_of, dtypes_of, run
from ._arguments import Array, Integers

_DEFAULT_LIKE = np.empty((), np.float32)


def pad(
    x: Array,
    pad: Integers,
    mode: str = "constant",
    value: float = 0.0,
    *,
    data_format: str | None = None,
) -> Array:
    """Pads or crops an array of any dtype, copying its bits unchanged.

    Args:
        x: The array.
        pad: [before, after] for the last axis, then for the one before it, and so on. A negative
            width crops, and a width may exceed its axis.
        mode: "constant", "reflect", "symmetric", "replicate" (or "edge"), "circular" (or "wrap").
        value: The constant, rounded once to x's dtype. An integer dtype must hold it exactly.
        data_format: A pooling format such as "NHWC", to start `pad` at the last spatial axis.
    """
    parameters = options.pad(pad, mode, value, data_format, dtype_of("pad", "x", x))
    return run("pad", kernels.PAD, (x,), parameters)


def frame(
    x: Array, frame_length: SupportsIndex, hop_length: SupportsIndex, axis: SupportsIndex = -1
) -> Array:
    """Cuts an axis into frames that start `hop_length` apart, as a new contiguous array.

    A negative `axis` is replaced by [frame_length, frames], and any other by
    [frames, frame_length].
    """
    return run("frame", kernels.FRAME, (x,), options.frame(frame_length, hop_length, axis))


def lgamma(x: Array) -> Array:
    """log |Gamma(x)|, correctly rounded in float16 and bfloat16, as is its gradient."""
    return run("lgamma", kernels.LGAMMA, (x,))


def masked_select(x: Array, mask: Array) -> Array:
    """The elements of `x` where the bool `mask` is true, in row-major order. Both broadcast."""
    return run("masked_select", kernels.MASKED_SELECT, (x, mask))


def _compare(
    op: str, kernel: kernels.Kernel, x: Array, y: Any, rtol: float, atol: float, equal_nan: bool
) -> Any:
    if isinstance(y, (int, float, np.generic)):
        y = adapter_of(op, "x", x).scalar(arguments.real(op, "y", y), like=x)
    parameters = (
        arguments.real(op, "rtol", rtol),
        arguments.real(op, "atol", atol),
        arguments.flag(op, "equal_nan", equal_nan),
    )
    return run(op, kernel, (x, y), parameters)


def isclose(
    x: Array, y: Array | float, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Array:
    """Where |x - y| <= atol + rtol |y|, worked out in float64, as a bool array.

    An infinity is close only to itself, and NaN only to NaN and only with `equal_nan`. `x` and `y`
    broadcast and may have different floating dtypes; `y` may be a number.
    """
    return _compare("isclose", kernels.ISCLOSE, x, y, rtol, atol, equal_nan)


def allclose(
    x: Array, y: Array | float, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> bool:
    """Whether `isclose` holds everywhere. Stops early at a mismatch."""
    return bool(_compare("allclose", kernels.ALLCLOSE, x, y, rtol, atol, equal_nan))


def _dtype(op: str, dtype: Any, array: Array, dtypes: Mapping[Any, int]) -> int:
    """The number of a dtype, which is quickest to find if it is of the array's own framework."""
    if type(dtype) is type(array.dtype) and dtype in dtypes:
        return dtypes[dtype]
    return arguments.dtype(op, dtype)


def eye(
    num_rows: SupportsIndex,
    num_columns: SupportsIndex | None = None,
    *,
    k: SupportsIndex = 0,
    dtype: Any = None,
    like: Array | None = None,
) -> Array:
    """A matrix with ones where column - row == k, and zeros elsewhere.

    `like` gives the kind of array, the device and the default dtype. Without it, the result is a
    NumPy array, by default of float32.
    """
    like = _DEFAULT_LIKE if like is None else like
    dtypes = dtypes_of("eye", "like", like)
    code = dtypes[like.dtype] if dtype is None else _dtype("eye", dtype, like, dtypes)
    if code not in dtypes.values():
        adapter = adapter_of("eye", "like", like)
        allowed = f"one of {adapter.dtype_names()} for a {adapter.kind}"
        raise TypeError(arguments.refusal("eye", "dtype", allowed, dtype))
    rows = arguments.integer("eye", "num_rows", num_rows)
    parameters = (
        rows,
        rows if num_columns is None else arguments.integer("eye", "num_columns", num_columns),
        arguments.integer("eye", "k", k),
        code,
    )
    return run("eye", kernels.EYE, (like,), parameters)


def cast(x: Array, dtype: Any) -> Array:
    """Converts among float16, bfloat16, float32 and float64 with one rounding.

    `dtype` is a name, or any framework's dtype. The gradient is cast back.
    """
    dtypes = dtypes_of("cast", "x", x)
    return run("cast", kernels.CAST, (x,), (dtypes[x.dtype], _dtype("cast", dtype, x, dtypes)))
