"""Seeded operands that are hard to multiply, and a check of a product with all its gradients."""

import ml_dtypes
import numpy as np

from exactness import assert_exact
from samples import KINDS, hurtful, scrambled


def _signs(rng, shape, dtype):
    return np.asarray(rng.choice([1.0, -1.0], shape)).astype(dtype)


def _half_range(rng, shape, dtype):
    """The products of two of these have every exponent, and few overflow."""
    info = ml_dtypes.finfo(dtype)
    exponents = rng.integers((info.minexp - info.nmant) // 2, info.maxexp // 2 - 2, shape)
    return np.asarray(rng.standard_normal(shape) * 2.0**exponents).astype(dtype)


def _integers(rng, shape, dtype):
    return np.asarray(rng.integers(-40, 41, shape)).astype(dtype)


def _one_special(rng, shape, dtype):
    """Most sums stay finite, however long they are."""
    array = hurtful(rng, shape, dtype, "normal")
    if array.size:
        array.flat[rng.choice([0, rng.integers(array.size)])] = rng.choice(
            [np.inf, -np.inf, np.nan]
        )
    return array


_OWN_KINDS = {it.__name__[1:]: it for it in (_signs, _half_range, _integers, _one_special)}
PRODUCT_KINDS = [*KINDS, *_OWN_KINDS]


def values(rng, shape, dtype, kind):
    if kind in _OWN_KINDS:
        return _OWN_KINDS[kind](rng, tuple(shape), dtype)
    return hurtful(rng, shape, dtype, kind)


def operand(rng, shape, dtype, kind):
    """Values of the kind, or signs, which keep another operand's ties and cancellation.

    The strides are random, and some may be zero.
    """
    own = [min(length, 1) if rng.random() < 0.05 else length for length in shape]
    drawn = values(rng, own, dtype, kind if rng.random() < 0.65 else "signs")
    return np.broadcast_to(scrambled(rng, drawn), shape)


def assert_exact_both_ways(rng, op, shapes, dtype, kind, **args):
    """Checks the result and every gradient, for inputs of these shapes."""
    inputs = [operand(rng, shape, dtype, kind) for shape in shapes]
    y = assert_exact(op, *inputs, **args)
    assert_exact(f"grad.{op}", operand(rng, y.shape, dtype, kind), *inputs, **args)


def _hidden_terms(rng, rows, columns, pairs, dtype):
    """Two operands whose every sum is `pairs` products of any size, and then their negatives."""
    a, b = (
        hurtful(rng, shape, dtype, "all_exponents") for shape in [(rows, pairs), (pairs, columns)]
    )
    return np.hstack([a, a]), np.vstack([b, -b])


def near_ties(rng, rows, columns, pairs, dtype):
    """Operands whose sums are a tie, or miss one by the least product, among terms that cancel.

    The last of the three results is what they must give.
    """
    info = ml_dtypes.finfo(dtype)
    ulp, least = float(info.eps), float(info.smallest_subnormal)
    steps, nudges = rng.integers(4, size=(rows, 1)), rng.integers(-1, 2, (1, columns))
    left = np.hstack([1 + steps * ulp, np.full((rows, 2), [ulp, least])])
    right = np.vstack([np.full((columns, 2), [1, 0.5]).T, nudges * least])
    a, b = _hidden_terms(rng, rows, columns, pairs, dtype)
    a, b = np.hstack([a, left.astype(dtype)]), np.vstack([b, right.astype(dtype)])
    order = rng.permutation(len(b))
    rounds_up = np.where(nudges == 0, steps % 2, nudges > 0)
    return a[:, order].copy(), b[order], (1 + (steps + rounds_up) * ulp).astype(dtype)
