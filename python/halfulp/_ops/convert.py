"""`cast` and `eye`, whose arguments name the result's dtype."""

from collections.abc import Collection, Mapping
from typing import Any, SupportsIndex

import numpy as np

from .. import _arguments as arguments
from .._arguments import Array, integer
from .._backends import dtypes_of
from .._declaration import Aten, Call, Gradient, Op
from .._derivatives import linear
from .._public import Request, public

__all__ = ["cast", "eye"]

_DEFAULT_LIKE = np.empty((), np.float32)
_FLOATING = [arguments.DTYPES[name] for name in ("float16", "bfloat16", "float32", "float64")]


def _batch_eye(call: Call, mapped: Any) -> Any:
    return call.run(order=()).expand(call.like.shape[0], -1, -1)


CAST = Op(
    "cast(Tensor x, int x_dtype, int dtype)",
    is_elementwise=True,
    gradients=[Gradient("cast_backward")],
    tangent=linear,
)
EYE = Op(
    "eye(Tensor like, SymInt num_rows, SymInt num_columns, SymInt k, int dtype)",
    shape=lambda call: [(call.num_rows, call.num_columns)],
    batch=_batch_eye,
    replaces=[Aten("eye.out", "eye"), Aten("eye.m_out", "eye")],  # Every `torch.eye` ends here.
)


def _dtype(
    op: str, dtype: Any, array: Array, dtypes: Mapping[Any, int], allowed: Collection[int]
) -> int:
    """The number of a dtype, which is quickest to find if it is of the array's own framework."""
    if type(dtype) is type(array.dtype) and dtype in dtypes and dtypes[dtype] in allowed:
        return dtypes[dtype]
    return arguments.dtype(op, dtype, allowed)


def floating_dtype(op: str, dtype: Any, x: Array) -> int:
    """The number of the floating dtype that an op on x is asked to give."""
    return _dtype(op, dtype, x, dtypes_of(op, "x", x), _FLOATING)


def floating_result(op: str, dtype: Any, like: Array | None) -> tuple[Array, int]:
    """For an op without inputs, the array that its result is like, and the number of its dtype."""
    like = _DEFAULT_LIKE if like is None else like
    dtypes = dtypes_of(op, "like", like)
    return like, _dtype(op, like.dtype if dtype is None else dtype, like, dtypes, _FLOATING)


@public
def eye(
    num_rows: SupportsIndex,
    num_columns: SupportsIndex | None = None,
    *,
    k: SupportsIndex = 0,
    dtype: Any = None,
    like: Array | None = None,
) -> Request:
    """A matrix with ones where column - row == k, and zeros elsewhere.

    `like` gives the kind of array, the device and the default dtype. Without it, the result is a
    NumPy array, by default of float32.
    """
    like = _DEFAULT_LIKE if like is None else like
    dtypes = dtypes_of("eye", "like", like)
    if dtype is None:
        code = dtypes[like.dtype]
    else:
        code = _dtype("eye", dtype, like, dtypes, list(dtypes.values()))
    rows = integer("eye", "num_rows", num_rows)
    columns = rows if num_columns is None else integer("eye", "num_columns", num_columns)
    return EYE, (like,), (rows, columns, integer("eye", "k", k), code)


@public
def cast(x: Array, dtype: Any) -> Request:
    """Converts among float16, bfloat16, float32 and float64 with one rounding.

    `dtype` is a name, or any framework's dtype. The gradient is cast back.
    """
    dtypes = dtypes_of("cast", "x", x)
    return CAST, (x,), (dtypes[x.dtype], _dtype("cast", dtype, x, dtypes, _FLOATING))
