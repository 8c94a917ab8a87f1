"""Attention and its gradients, one query at a time, straight from the formula."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import gmpy2
import numpy as np

from .convert import widen
from .dropout_mask import kept
from .formats import Array
from .real import Real, reals, round_each, round_once

Index = tuple[int, ...]


def scores_shape(query: Array, key: Array, value: Array, enable_gqa: bool) -> Index:
    """The shape [..., L, S]. Arrays that do not fit together raise `ValueError`."""
    shapes = [it.shape[:-2] for it in (query, key, value)]
    if min(query.ndim, key.ndim, value.ndim) < 2 + enable_gqa:
        raise ValueError("an array has too few axes")
    if query.shape[-1] != key.shape[-1] or key.shape[-2] != value.shape[-2]:
        raise ValueError("the shapes of query, key and value do not fit")
    if enable_gqa:
        heads = shapes[0][-1]
        if any(heads % it[-1] if it[-1] else heads for it in shapes):
            raise ValueError("the numbers of heads do not divide query's")
        shapes = [(*it[:-1], heads) for it in shapes]
    return (*np.broadcast_shapes(*shapes), query.shape[-2], key.shape[-2])


class _Row(NamedTuple):
    """One query. Its `weights` are those of the keys that it `sees`, before dropout."""

    place: Index  # In the scores, without their last axis.
    sees: Array
    keeps: Array
    weights: Array


class _Problem:
    """The arguments of one call, at the current precision."""

    def __init__(
        self,
        arrays: tuple[Array, Array, Array],
        mask: Array | None,
        dropout_p: float,
        is_causal: bool,
        scale: float | None,
        enable_gqa: bool,
        dropout_key: Any,
    ) -> None:
        self.shape = scores_shape(*arrays, enable_gqa)
        self.query, self.key, self.value = map(reals, arrays)
        width = max(arrays[0].shape[-1], 1)
        self.scale = 1 / math.sqrt(width) if scale is None else float(scale)
        self.kept = kept(dropout_key, dropout_p, self.shape)
        self.rescale = 1 if dropout_p == 1 else 1 / (1 - Real.of(float(dropout_p)))
        self.added = np.zeros(self.shape)
        if mask is not None:
            self.added += np.where(mask, 0, -np.inf) if mask.dtype == bool else widen(mask)
        if is_causal:
            self.added = np.where(np.tri(*self.shape[-2:], dtype=np.bool_), self.added, -np.inf)

    def matrix(self, array: Array, row: _Row) -> Array:
        """The last two axes of an array, for a row's head."""
        pairs = zip(array.shape[-3::-1], row.place[-2::-1], self.shape[-3::-1], strict=False)
        found: Array = array[tuple(i * own // whole for own, i, whole in pairs)[::-1]]
        return found

    def rows(self) -> Iterator[_Row]:
        for index in np.ndindex(self.shape[:-1]):
            sees = np.flatnonzero(self.added[index] != -np.inf)
            row = _Row(index, sees, self.kept[index][sees], np.empty(0))
            if sees.size:
                dots = self.matrix(self.key, row)[sees] @ self.matrix(self.query, row)[index[-1]]
                scores = reals(self.added[index][sees]) + dots * self.scale
                yield row._replace(weights=_softmax(scores))


def _drawn(key: Any, p: float) -> Any:
    """Without a key, dropout draws one from NumPy's global generator, as halfulp does."""
    if not p:
        return 0
    return np.random.randint(2**63 - 1, dtype=np.int64) if key is None else key


def _softmax(scores: Array) -> Array:
    ends = [it.high for it in scores]
    top = max(ends)
    if any(map(gmpy2.is_nan, ends)) or gmpy2.is_infinite(top):
        return scores * math.nan
    powers = np.exp(scores - Real(top, top))
    weights: Array = powers / powers.sum()
    return weights


def scaled_dot_product_attention(
    query: Array,
    key: Array,
    value: Array,
    attn_mask: Array | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
    dropout_key: Any = None,
) -> Array:
    options = attn_mask, dropout_p, is_causal, scale, enable_gqa, _drawn(dropout_key, dropout_p)

    def formula() -> Array:
        problem = _Problem((query, key, value), *options)
        y = np.zeros((*problem.shape[:-1], value.shape[-1]), object)
        for row in problem.rows():
            values = problem.matrix(problem.value, row)[row.sees[row.keeps]]
            y[row.place] = row.weights[row.keeps] @ values * problem.rescale
        return y

    return round_once(formula, query.dtype)


def scaled_dot_product_attention_grad(
    grad_out: Array,
    query: Array,
    key: Array,
    value: Array,
    attn_mask: Array | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
    dropout_key: Any = None,
) -> tuple[Any, ...]:
    options = attn_mask, dropout_p, is_causal, scale, enable_gqa, _drawn(dropout_key, dropout_p)
    added = None if attn_mask is None or attn_mask.dtype == bool else attn_mask

    def formula() -> list[Any]:
        problem, dy = _Problem((query, key, value), *options), reals(grad_out)
        dq, dk, dv = (np.zeros(it.shape, object) for it in (query, key, value))
        dmask: Array = np.zeros((1, 1) if added is None else np.atleast_2d(added).shape, object)
        for row in problem.rows():
            i, used = row.place[-1], row.sees[row.keeps]
            of_weights = np.zeros(len(row.sees), object)
            values = problem.matrix(problem.value, row)[used]
            of_weights[row.keeps] = values @ dy[row.place] * problem.rescale
            of_scores = row.weights * (of_weights - row.weights @ of_weights)
            of_dots = of_scores * problem.scale
            used_weights = row.weights[row.keeps] * problem.rescale
            problem.matrix(dq, row)[i] += of_dots @ problem.matrix(problem.key, row)[row.sees]
            problem.matrix(dk, row)[row.sees] += np.outer(
                of_dots, problem.matrix(problem.query, row)[i]
            )
            problem.matrix(dv, row)[used] += np.outer(used_weights, dy[row.place])
            if added is not None:
                lines, columns = dmask.shape[-2:]
                np.add.at(problem.matrix(dmask, row)[i % lines], row.sees % columns, of_scores)
        return [dq, dk, dv, None if added is None else np.reshape(dmask, added.shape)]

    return round_each(formula, [*[query.dtype] * 3, None if added is None else added.dtype])
