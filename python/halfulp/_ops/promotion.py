"""Operands that may be numbers, or differ in dtype."""

from typing import Any

import numpy as np

from .._arguments import DTYPES, real, refusal
from .._backends import backend_of, dtypes_of
from .._backends.numpy import NUMPY

_FLOAT32, _FLOAT64 = DTYPES["float32"], DTYPES["float64"]


def operands(op: str, **given: Any) -> tuple[list[Any], int]:
    """Each operand as an array, and the number of the dtype to which PyTorch would promote them.

    A number becomes a float64 array without axes. Only the arrays with axes decide the dtype, if
    there are any, and numbers never do.
    """
    arrays = {
        name: it for name, it in given.items() if not isinstance(it, (int, float, np.generic))
    }
    name, like = next(iter((arrays or given).items()))
    if len(arrays) < len(given):
        backend = backend_of(op, name, like)
        # Beside NumPy's arrays, a scalar such as np.float32(1) is an array too.
        scalars = {name: it for name, it in given.items() if name not in arrays}
        for name, it in scalars.items():
            if (
                backend is NUMPY
                and isinstance(it, np.generic)
                and not isinstance(it, (float, np.integer))
            ):
                arrays[name] = it
            else:
                given[name] = backend.scalar(real(op, name, it), like=like)
    codes = {name: dtypes_of(op, name, it)[it.dtype] for name, it in arrays.items()}
    for name, code in codes.items():
        if code > _FLOAT64:
            allowed = "one of float16, bfloat16, float32, float64"
            raise TypeError(refusal(op, f"the dtype of {name}", allowed, str(arrays[name].dtype)))
    deciding = [code for name, code in codes.items() if arrays[name].ndim > 0] or [*codes.values()]
    widest = max(deciding, default=_FLOAT32)
    # Neither half dtype holds the other.
    return [*given.values()], widest if min(deciding, default=widest) == widest else max(
        widest, _FLOAT32
    )
