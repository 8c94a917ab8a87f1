"""The typical calls of each op, in halfulp's spelling and in PyTorch's, with exact answers."""

from typing import Any, NamedTuple

import numpy as np
import pytest
import torch

import halfulp
from exactness import assert_same_bits
from framework_calls import converted, first, floating, in_dtype, typical_calls
from halfulp.testing import _oracle as oracle
from halfulp.testing._frameworks.torch import prepare
from samples import BFLOAT16, hurtful


def to_torch(array):
    if array.dtype == BFLOAT16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def to_numpy(tensor):
    if tensor is None:
        return None
    if isinstance(tensor, tuple):
        return tuple(map(to_numpy, tensor))
    if tensor.dtype == torch.bfloat16:
        return tensor.detach().view(torch.int16).numpy().view(BFLOAT16)
    return tensor.detach().numpy()


def sample(shape, seed=0):
    return to_torch(hurtful(np.random.default_rng(seed), tuple(shape), BFLOAT16, "normal"))


SHAPE = (2, 5, 7, 8)


class Call(NamedTuple):
    """A call as a function of x alone.

    A floating array of x's shape follows x into any shape, dtype or transform, as a constant.
    `constants` has the values of those arrays.
    """

    op: str
    args: dict[str, Any]
    constants: dict[str, float]
    spelled: Any
    others: list[str]

    def args_for(self, x):
        return self.args | {name: torch.full_like(x, it) for name, it in self.constants.items()}

    def direct(self, x):
        return getattr(halfulp, self.op)(x, **self.args_for(x))

    def in_pytorch(self, x):
        args = self.args_for(x)
        return self.spelled(x, *[args[name] for name in self.others])

    def _oracle_args(self, x):
        return {k: to_numpy(v) if torch.is_tensor(v) else v for k, v in self.args_for(x).items()}

    def assert_result(self, y, x):
        expected = getattr(oracle, self.op)(to_numpy(x), **self._oracle_args(x))
        assert_same_bits(to_numpy(y), expected)

    def assert_gradient(self, dx, dy, x):
        expected = getattr(oracle.grad, self.op)(to_numpy(dy), to_numpy(x), **self._oracle_args(x))
        assert_same_bits(to_numpy(dx), first(expected))


def _call(op, args):
    args = in_dtype(args, BFLOAT16)
    constants = {k: float(args[k].flat[0]) for k in floating(args) if args[k].shape == SHAPE}
    args = converted(args, to_torch)
    function = prepare(op, op.bind(sample(SHAPE), **args))
    return Call(op.name, args, constants, function, [it for it in op.arrays[1:] if it in args])


CALLS = {call.label: _call(op, args) for op, call, args in typical_calls(SHAPE) if call.for_drop_in}
MASK = CALLS["select"].args["mask"]

each_call = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
