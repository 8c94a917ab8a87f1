"""The typical calls of each op that has a gradient, for the tests of each framework."""

import numpy as np
import pytest

from halfulp.testing._ops import OPS
from samples import FLOATS

SHAPE = (2, 5, 9, 8)


def typical_calls(shape):
    """Yields each call's op, its `Typical`, and its arguments other than the first array."""
    for op in OPS.values():
        for call in op.typical_calls(np.ones(shape, np.float16)) if op.has_grad_function else ():
            # These tests give the first array by position, and put their own x in its place.
            if next(iter(op.signature.parameters)) != op.arrays[0]:
                continue
            yield (
                op,
                call,
                {name: value for name, value in call.args.items() if name != op.arrays[0]},
            )


each_call = pytest.mark.parametrize(
    ("op", "args"),
    [pytest.param(op.name, args, id=call.label) for op, call, args in typical_calls(SHAPE)],
)
_RESULT_OPTIONS = {name for op in OPS.values() for name in op.result_options}


def converted(args, convert):
    return {k: convert(v) if isinstance(v, np.ndarray) else v for k, v in args.items()}


def floating(args):
    """The names of the floating arrays. Beside x, those are the ones that get a gradient."""
    return [k for k, v in args.items() if isinstance(v, np.ndarray) and v.dtype in FLOATS]


def in_dtype(args, dtype):
    return args | {name: args[name].astype(dtype) for name in floating(args)}


def as_tuple(result):
    return result if isinstance(result, tuple) else (result,)


def present(gradients):
    """The gradients, without the None of an absent array."""
    return tuple(it for it in as_tuple(gradients) if it is not None)


def first(result):
    return as_tuple(result)[0]


def gradient_args(args):
    return {name: value for name, value in args.items() if name not in _RESULT_OPTIONS}
