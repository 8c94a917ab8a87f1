"""How a family describes its rows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch

from products.data import ALONG_AXIS

Change = Callable[[torch.Tensor], torch.Tensor]


@dataclass(frozen=True)
class Data:
    """Data that may slow an op down, as changes to the normal arrays, which have the row's dtype.

    `x` changes the first input, and `inputs` maps all of them to a list. No change may be in place.
    The op may take `limit` times as long as on normal data.
    """

    x: Change | None = None
    dy: Change | None = None
    inputs: Callable[..., Sequence[torch.Tensor]] | None = None
    limit: float = 3


@dataclass(frozen=True, eq=False)
class Layer:
    """A call, which is timed in three dtypes, alone and with the gradient of each floating input.

    Attributes:
        ours, theirs: halfulp's and PyTorch's op, as functions of the inputs, with one result.
        inputs: for each, the shape of a standard normal array, or a function that makes the array.
            A floating one is then cast to the row's dtype.
        is_named: whether it comes from a named network, and so counts towards the goals.
        goal: "rows", "attention", or "decoding" for attention with one query.
        backward: whether the gradients are timed too.
        channels_last: whether the arrays of 4 or more axes are laid out so.
        constants: the positions of the floating inputs that get no gradient.
        grows: the positions of the inputs whose first axis is repeated, for ten times the size.
            By default, they are those whose first axis is as long as the first input's.
        is_comparable: whether PyTorch's result in float64 should match ours. A random one does not.
        data: the kinds of data on which the op must not fall off a cliff.
    """

    name: str
    ours: Callable[..., Any]
    theirs: Callable[..., Any]
    inputs: Sequence[Sequence[int] | Callable[[], torch.Tensor]]
    is_named: bool = False
    goal: str = "rows"
    backward: bool = True
    channels_last: bool = False
    constants: Sequence[int] = ()
    grows: Sequence[int] | None = None
    is_comparable: bool = True
    data: Mapping[str, Data] = field(default_factory=dict)


def indices(limit: int, *shape: int) -> Callable[[], torch.Tensor]:
    """An input of uniformly random integers below `limit`."""
    return partial(torch.randint, limit, shape)


def ordinary_data(axis: int = -1) -> dict[str, Data]:
    """The kinds that suit any op whose first input has its rows along `axis`."""
    return {
        **{name: Data(x=partial(change, axis=axis)) for name, change in ALONG_AXIS.items()},
        "ones_dy": Data(dy=torch.ones_like),
        # The gradient of `y.sum()` is one number with strides of zero.
        "sum_dy": Data(dy=lambda dy: dy.new_ones(()).expand(dy.shape)),
    }
