"""One call of each differentiable op, in halfulp's words and in PyTorch's, with exact answers."""

from typing import Any, NamedTuple

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import halfulp
from exactness import assert_same_bits
from halfulp.testing import _oracle as oracle
from samples import BFLOAT16, hurtful


def to_torch(array):
    if array.dtype == BFLOAT16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def to_numpy(tensor):
    if isinstance(tensor, tuple):
        return tuple(map(to_numpy, tensor))
    if tensor.dtype == torch.bfloat16:
        return tensor.detach().view(torch.int16).numpy().view(BFLOAT16)
    return tensor.detach().numpy()


def sample(shape, seed=0):
    return to_torch(hurtful(np.random.default_rng(seed), tuple(shape), BFLOAT16, "normal"))


SHAPE = (2, 5, 7, 8)
# Broadcasts with any x of four axes, and selects each of its elements three times.
MASK = torch.tensor([True, False, True, True]).view(4, 1, 1, 1, 1)


class Call(NamedTuple):
    op: str
    args: dict[str, Any]
    in_pytorch: Any

    def direct(self, x):
        return getattr(halfulp, self.op)(x, **self.args)

    def _oracle_args(self):
        return {k: v.numpy() if torch.is_tensor(v) else v for k, v in self.args.items()}

    def assert_result(self, y, x):
        expected = getattr(oracle, self.op)(to_numpy(x), **self._oracle_args())
        assert_same_bits(to_numpy(y), expected)

    def assert_gradient(self, dx, dy, x):
        expected = getattr(oracle.grad, self.op)(to_numpy(dy), to_numpy(x), **self._oracle_args())
        assert_same_bits(to_numpy(dx), expected)


CALLS = {
    "max": Call(
        "max_pool2d",
        {"kernel_size": 3, "stride": 1, "padding": 1},
        lambda x: F.max_pool2d(x, 3, 1, 1),
    ),
    "adaptive_max": Call(
        "adaptive_max_pool2d",
        {"output_size": (4, 5)},
        lambda x: F.adaptive_max_pool2d(x, (4, 5)),
    ),
    "avg": Call(
        "avg_pool2d",
        {"kernel_size": 3, "stride": 2, "padding": 1, "ceil_mode": True, "exclusive": False},
        lambda x: F.avg_pool2d(x, 3, 2, 1, ceil_mode=True),
    ),
    "avg3d": Call("avg_pool3d", {"kernel_size": 3, "stride": 1}, lambda x: F.avg_pool3d(x, 3, 1)),
    "global": Call(
        "adaptive_avg_pool2d", {"output_size": 1}, lambda x: F.adaptive_avg_pool2d(x, 1)
    ),
    "constant": Call("pad", {"pad": (1, -2), "value": 0.1}, lambda x: F.pad(x, (1, -2), value=0.1)),
    "reflect": Call(
        "pad", {"pad": (4, 5, 3, 3), "mode": "reflect"}, lambda x: F.pad(x, (4, 5, 3, 3), "reflect")
    ),
    "circular": Call(
        "pad",
        {"pad": (4, 5, 3, 3), "mode": "circular"},
        lambda x: F.pad(x, (4, 5, 3, 3), "circular"),
    ),
    "frame": Call(
        "frame", {"frame_length": 4, "hop_length": 1, "axis": 3}, lambda x: x.unfold(3, 4, 1)
    ),
    "lgamma": Call("lgamma", {}, torch.lgamma),
    "select": Call("masked_select", {"mask": MASK}, lambda x: x.masked_select(MASK)),
}

each_call = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
