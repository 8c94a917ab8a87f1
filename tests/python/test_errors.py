"""Each refusal has the right type, starts with the op's name, and names the argument."""

from operator import attrgetter

import numpy as np
import pytest

import halfulp
from halfulp.testing._ops.functions import POINTWISE

X = np.ones((1, 2, 4, 4), np.float16)
Y = np.ones((1, 2, 2, 2), np.float16)
ROW = X[0, 0, 0]
MASK = np.ones(4, bool)
INDICES = halfulp.max_pool2d(X, 2, return_mask=True)[1]
HUGE = np.broadcast_to(ROW[:1], (2**55,))

# The op, what its message must name, and its arguments.
TYPE_ERRORS = [
    ("max_pool2d", "x", X.tolist(), 2),
    ("max_pool2d", "x", X.astype(np.int32), 2),
    ("max_pool2d", "x", X.astype(X.dtype.newbyteorder()), 2),
    ("max_pool2d", "x", np.ma.masked_array(X), 2),
    ("max_pool2d", "kernel_size", X, 2.0),
    ("max_pool2d", "kernel_size", X, True),
    ("max_pool2d", "kernel_size", X, None),
    ("max_pool2d", "kernel_size", X, np.ones((2, 2), int)),
    ("max_pool2d", "stride", X, 2, "2"),
    ("max_pool2d", "padding", X, 2, 2, [0.5]),
    ("max_pool2d", "return_mask", X, 2, {"return_mask": "yes"}),
    ("avg_pool2d", "ceil_mode", X, 2, {"ceil_mode": None}),
    ("avg_pool2d", "divisor_override", X, 2, {"divisor_override": 1.5}),
    ("avg_pool2d", "data_format", X, 2, {"data_format": 0}),
    ("adaptive_avg_pool2d", "output_size", X, [1.0, 1]),
    ("grad.avg_pool2d", "grad_out", Y.astype(np.float32), X, 2),
    ("grad.max_pool2d", "indices", Y, X, 2, {"indices": INDICES.astype(np.int16)}),
    ("pad", "x", X.astype(np.complex64), [1, 1]),
    ("pad", "pad", X, [1.0, 1]),
    ("pad", "mode", X, [1, 1], None),
    ("pad", "value", X, [1, 1], "constant", "0"),
    ("grad.pad", "x", INDICES, INDICES, [0, 0]),
    ("frame", "hop_length", ROW, 2, 1.0),
    *((op.name, "x", x) for op in POINTWISE for x in (MASK, 1.5)),
    ("masked_select", "mask", ROW, MASK.astype(np.uint8)),
    ("masked_select", "mask", ROW, MASK.tolist()),
    ("isclose", "x", MASK, ROW),
    ("isclose", "y", ROW, MASK),
    ("allclose", "y", ROW, [1.0]),
    ("allclose", "rtol", ROW, ROW, None),
    ("eye", "num_rows", 2.0),
    ("eye", "dtype", 2, {"dtype": "float8"}),
    ("eye", "like", 2, {"like": [1]}),
    ("cast", "x", MASK, "float16"),
    ("cast", "dtype", ROW, "int32"),
    ("cast", "dtype", ROW, np.floating),
    ("cast", "dtype", ROW, None),
]

VALUE_ERRORS = [
    ("max_pool2d", "x", ROW, 2),
    ("max_pool1d", "x", X, 2),
    ("max_pool2d", "x", X[:, :, :0], 2),
    ("max_pool2d", "kernel_size", X, 0),
    ("max_pool2d", "kernel_size", X, 2**31),
    ("max_pool2d", "kernel_size", X, 10**5000),
    ("max_pool2d", "kernel_size", X, []),
    ("max_pool2d", "kernel_size", X, [2, 2, 2]),
    ("max_pool2d", "kernel_size 5", X, 5),
    ("max_pool2d", "stride", X, 2, -1),
    ("max_pool2d", "padding", X, 2, 2, -1),
    ("max_pool2d", "padding", X, 2, 2, 2**31),
    ("max_pool2d", "padding", X, 2, 2, [1, 1, 1]),
    ("max_pool2d", "padding", X, 2, 2, "FULL"),
    ("max_pool2d", "padding", X, 2, 2, [[1, 1], [0, 0], [1, 1], [1, 1]]),
    ("max_pool2d", "padding", X, 2, 2, [[1, 1], [1]]),
    ("max_pool2d", "tap in the data", X, 2, 2, 2),
    ("max_pool2d", "tap in the data", X, 2, 1, "SAME", {"dilation": 9}),
    ("max_pool2d", "dilation", X, 2, {"dilation": 0}),
    ("avg_pool2d", "divisor_override", X, 2, {"divisor_override": -1}),
    ("avg_pool2d", "divisor_override", X, 2, {"divisor_override": 2**31}),
    ("avg_pool2d", "data_format", X, 2, {"data_format": "NCL"}),
    ("adaptive_max_pool2d", "output_size", X, 0),
    ("adaptive_max_pool2d", "output_size", X, -(2**63)),
    ("adaptive_max_pool2d", "output_size", X, []),
    ("adaptive_max_pool2d", "output_size", X, [1, 1, 1]),
    ("adaptive_avg_pool2d", "64 bits", X, 2**40),
    ("grad.avg_pool2d", "grad_out", X, X, 2),
    ("grad.max_pool2d", "indices", Y, X, 2, {"indices": INDICES[0]}),
    ("grad.max_pool2d", "indices", Y, X, 2, {"indices": INDICES + 2}),
    ("grad.max_pool2d", "indices", Y, X, 2, {"indices": INDICES - 16}),
    ("pad", "x", np.ones([1] * 9), [1, 1]),
    ("pad", "pad", X, [1]),
    ("pad", "pad", ROW, [1, 1, 1, 1]),
    ("pad", "pad", X, [1] * 6, {"data_format": "NHWC"}),
    ("pad", "pad", ROW, [-3, -2]),
    ("pad", "pad", ROW, [2**62, 2**62]),
    ("pad", "64 bits", X, [2**40] * 4),
    ("pad", "mode", ROW, [1, 1], "mirror"),
    ("pad", "value", ROW, [1, 1], "reflect", 1.0),
    ("pad", "empty axis", ROW[:0], [1, 1], "circular"),
    ("pad", "data_format", ROW, [1, 1], {"data_format": "NCHW"}),
    ("grad.pad", "grad_out", ROW, ROW, [1, 1]),
    ("frame", "x", ROW[0], 1, 1),
    ("frame", "x", np.ones([1] * 8), 1, 1),
    ("frame", "frame_length", ROW, 0, 1),
    ("frame", "frame_length", ROW, 5, 1),
    ("frame", "hop_length", ROW, 2, 0),
    ("frame", "axis", ROW, 2, 1, 1),
    ("frame", "64 bits", HUGE, 2**54, 1),
    ("grad.frame", "grad_out", ROW, ROW, 2, 1),
    *((f"grad.{op.name}", "grad_out", ROW[:2], ROW) for op in POINTWISE),
    ("masked_select", "mask", ROW, MASK[:3]),
    ("grad.masked_select", "grad_out", ROW[:3], ROW, MASK),
    ("isclose", "x and y", ROW, ROW[:3]),
    ("isclose", "rtol", ROW, ROW, -1e-9),
    ("allclose", "x and y", ROW, ROW[:3]),
    ("allclose", "rtol", ROW, ROW, np.nan),
    ("allclose", "atol", ROW, ROW, 0, np.inf),
    ("eye", "num_rows", -1),
    ("eye", "num_columns", 1, -1),
    ("eye", "k", 1, {"k": 2**63}),
    ("eye", "64 bits", 2**32),
]

MEMORY_ERRORS = [
    ("adaptive_avg_pool2d", "memory", X, 2**27),
    ("pad", "memory", ROW, [2**55, 0]),
    ("frame", "memory", HUGE, 1, 1),
    *((op.name, "memory", HUGE) for op in POINTWISE),
    ("masked_select", "memory", HUGE, MASK[:1]),
    ("eye", "memory", 2**27),
]

CASES = [
    pytest.param(error, *case, id=f"{error.__name__}-{case[0]}-{case[1]}")
    for error, cases in [
        (TypeError, TYPE_ERRORS),
        (ValueError, VALUE_ERRORS),
        (MemoryError, MEMORY_ERRORS),
    ]
    for case in [(op, named, args) for op, named, *args in cases]
]


@pytest.mark.parametrize(("error", "op", "named", "args"), CASES)
def test_refusal(error, op, named, args):
    args, kwargs = (args[:-1], args[-1]) if isinstance(args[-1], dict) else (args, {})
    with pytest.raises(error, match=rf"^{op.removeprefix('grad.')}: .*\b{named}\b"):
        attrgetter(op)(halfulp)(*args, **kwargs)


def test_a_message_gives_the_value_and_what_is_allowed():
    with pytest.raises(
        ValueError, match=r"^max_pool2d: stride must be from 1 to 2147483647, got -7$"
    ):
        halfulp.max_pool2d(X, 2, -7)
