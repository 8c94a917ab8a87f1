"""Exact sums, which give the averages and the gradients of the pools and of the ops that copy."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, ParamSpec

import numpy as np

from .formats import Array, decode, format_of

P = ParamSpec("P")


@dataclass(frozen=True)
class Sum:
    """The array `add(terms / term_divisors) / divisors`, not yet evaluated.

    `add` takes an integer array shaped like `terms` and adds its elements into the outputs that
    they belong to. The divisors are Python ints, or object arrays of them, that broadcast.
    """

    terms: Array
    add: Callable[[Array], Array]
    term_divisors: Any = 1
    divisors: Any = 1

    def count(self, chosen: Array) -> Array:
        """How many of each output's terms are among the `chosen`."""
        return self.add(np.asarray(chosen).astype(np.int64))

    def rounded(self, dtype: Any = None) -> Array:
        """The exact value rounded once to `dtype`, by default that of the terms."""
        target = format_of(self.terms.dtype if dtype is None else dtype)
        negative, significand, exponent, infinite, nan = decode(self.terms)
        scale = int(np.min(exponent, where=significand != 0, initial=0))
        term_divisors = np.asarray(self.term_divisors, object)
        common = math.lcm(*set(term_divisors.flat))

        integers = np.where(negative, -significand, significand).astype(object)
        integers = integers << np.asarray(np.maximum(exponent - scale, 0)).astype(object)
        total = self.add(np.asarray(integers * (common // term_divisors), object))
        magnitude = target.round_ratio(total, np.asarray(self.divisors * common, object), scale)

        if not np.any(infinite | nan):
            return target.encode(total < 0, magnitude, False, False)
        above = self.count(nan | (infinite & ~negative)) > 0
        below = self.count(nan | (infinite & negative)) > 0
        return target.encode(
            below | (~above & (total < 0)), magnitude, above | below, above & below
        )


class SumOp(Generic[P]):
    """Turns a function that describes a `Sum` or a `ProductSum` into the op that rounds it.

    A tuple of sums, as for the gradients of several arrays, gives a tuple, in which None stays
    None. The harness calls `describe` to derive an error bound from the terms.
    """

    def __init__(self, describe: Callable[P, Any]) -> None:
        self.describe = describe
        functools.update_wrapper(self, describe)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Any:
        sums = self.describe(*args, **kwargs)
        if isinstance(sums, tuple):
            return tuple(it and it.rounded() for it in sums)
        return sums.rounded()


def scatter_add(terms: Array, targets: Array, shape: tuple[int, ...]) -> Array:
    """Adds each term to the element of `shape` at its flat target; a target of -1 drops it."""
    total = np.zeros(math.prod(shape) + 1, terms.dtype)
    np.add.at(total, np.ravel(targets), terms.ravel())
    return total[:-1].reshape(shape)


def positions(x: Array) -> Array:
    """Each element's row-major position. An op that copies these shows where its gradient goes."""
    return np.arange(x.size).reshape(x.shape)


def check_grad_out(grad_out: Array, x: Array, shape: tuple[int, ...]) -> None:
    if grad_out.dtype != x.dtype:
        raise TypeError(f"grad_out is {grad_out.dtype}, but x is {x.dtype}")
    if grad_out.shape != shape:
        raise ValueError(f"grad_out has shape {grad_out.shape}, but the result has {shape}")


def routed_sum(grad_out: Array, x: Array, sources: Array) -> Sum:
    """The gradient of an op whose outputs are copies of `x` at the flat positions `sources`."""
    check_grad_out(grad_out, x, sources.shape)
    return Sum(grad_out, lambda terms: scatter_add(terms, sources, x.shape))
