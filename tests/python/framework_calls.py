"""One call of each differentiable op, for the tests of each framework's adapter."""

import numpy as np
import pytest

SHAPE = (2, 5, 9, 8)
MASK = np.random.default_rng(0).random((3, 1, 1, 9, 8)) < 0.5

each_call = pytest.mark.parametrize(
    ("op", "args"),
    [
        ("max_pool2d", {"kernel_size": 3, "stride": 1, "padding": 1}),
        ("max_pool2d", {"kernel_size": 3, "stride": 2, "return_mask": True}),
        ("avg_pool3d", {"kernel_size": 3, "stride": 2, "padding": 1}),
        ("adaptive_max_pool2d", {"output_size": (None, 3)}),
        ("adaptive_avg_pool2d", {"output_size": 4, "data_format": "NHWC"}),
        ("pad", {"pad": (2, 3, -1, 4), "mode": "reflect"}),
        ("pad", {"pad": (1, 1), "value": 0.1}),
        ("frame", {"frame_length": 4, "hop_length": 2}),
        ("lgamma", {}),
        ("masked_select", {"mask": MASK}),
    ],
)


def converted(args, convert):
    return {k: convert(v) if isinstance(v, np.ndarray) else v for k, v in args.items()}


def first(result):
    return result[0] if isinstance(result, tuple) else result


def gradient_args(args):
    return {name: value for name, value in args.items() if name != "return_mask"}
