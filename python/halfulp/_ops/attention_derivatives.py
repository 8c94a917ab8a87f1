"""Attention's forward mode and second derivatives, composed of other ops on whole [L, S] matrices.

They are computed in float32, or in float64 for that dtype. S stands for the scores, P for their
softmax, and G for dy @ value.T under dropout, so that the scores' gradient is P (G - sum(P G)).
"""

import math
from typing import Any

from .._arguments import DTYPES
from .._declaration import Call, Shape
from . import reduce
from .convert import cast
from .matmul import matmul
from .resampling import DROPOUT
from .softmax import SOFTMAX


def _row_sums(matrix: Any) -> Any:
    return reduce.sum(matrix, -1, keepdims=True)


def _total(*terms: Any) -> Any:
    """The sum of the terms that are not None, or else None."""
    present = [it for it in terms if it is not None]
    return sum(present[1:], present[0]) if present else None


def _product(a: Any, b: Any, *, transposes: str = "") -> Any:
    """a @ b, with the factors that are named transposed. It is None if either of them is."""
    if a is None or b is None:
        return None
    return matmul(a.mT if "a" in transposes else a, b.mT if "b" in transposes else b)


class _Matrices:
    """A call's arrays, widened and repeated to fill the result's batch, and its weights P."""

    def __init__(self, call: Call, result_shape: Shape) -> None:
        self.call, backend = call, call.backend
        self.wide = (
            "float64" if backend.dtypes[call.query.dtype] == DTYPES["float64"] else "float32"
        )
        self.batch, self.like = list(result_shape[:-2]), cast(call.query, self.wide)
        self.scale = call.scale if call.has_scale else 1 / math.sqrt(max(call.query.shape[-1], 1))
        queries, keys = call.query.shape[-2], call.key.shape[-2]

        self.zeros = added = backend.zeros([*self.batch, queries, keys], like=self.like)
        if call.attn_mask is not None:
            added = added + cast(call.attn_mask, self.wide)
        if call.visible is not None:
            added = added.masked_fill(call.visible.logical_not(), -math.inf)
        if call.is_causal:
            row, column = (backend.arange(length, like=added) for length in (queries, keys))
            added = added.masked_fill(column > row.unsqueeze(1), -math.inf)
        self.hidden = added == -math.inf

        self.query, self.key, self.value = (
            self.spread(name, call.values[name]) for name in ("query", "key", "value")
        )
        scores = _product(self.query, self.key, transposes="b") * self.scale + added
        scores = scores.masked_fill(self.hidden, -math.inf)
        self.weights = call.run(SOFTMAX, x=scores, axis=-1, is_safe=True, dtype=DTYPES[self.wide])

    def _by_groups(self, leading: Shape, own: Shape, group: Any) -> list[Any]:
        return [*leading, own[-3], group, own[-2] * own[-1]]

    def _is_grouped(self, name: str) -> bool:
        return bool(self.call.enable_gqa) and name in ("key", "value")

    def spread(self, name: str, array: Any) -> Any:
        """An array with the batch's axes. Padding, which may hold NaN, becomes zeros."""
        if array is None:
            return None
        array, own = cast(array, self.wide), array.shape
        shape = whole = [*self.batch, *own[-2:]]
        if self._is_grouped(name):
            array = array.reshape(self._by_groups(own[:-3], own, 1))
            shape = self._by_groups(self.batch[:-1], own, self.batch[-1] // max(own[-3], 1))
        array = (array + self.call.backend.zeros(shape, like=self.like)).reshape(whole)
        is_unused = self.hidden.all(-2 if name in ("key", "value") else -1)
        return array.masked_fill(is_unused.unsqueeze(-1), 0.0)

    def gathered(self, name: str, gradient: Any) -> Any:
        """A gradient with the batch's axes, summed into the shape and dtype of its array."""
        array = self.call.values[name]
        own = target = list(array.shape)
        if self._is_grouped(name):
            group = self.batch[-1] // max(own[-3], 1)
            gradient = gradient.reshape(self._by_groups(self.batch[:-1], own, group))
            target = self._by_groups(own[:-3], own, 1)
        target = [1] * (gradient.ndim - len(target)) + target
        axes = [axis for axis, length in enumerate(target) if length != gradient.shape[axis]]
        summed = reduce.sum(gradient, axes) if axes else gradient
        return cast(summed, array.dtype).reshape(own)

    def dropped(self, matrix: Any) -> Any:
        if matrix is None or self.call.dropout_p == 0:
            return matrix
        mask = {"key": self.call.dropout_key, "p": self.call.dropout_p, "shared_axes": []}
        return self.call.run(DROPOUT, x=matrix, **mask)

    def visible_part(self, matrix: Any) -> Any:
        return None if matrix is None else matrix.masked_fill(self.hidden, 0.0)

    def centered(self, matrix: Any) -> Any:
        """A matrix less the mean of each of its rows under P."""
        return matrix - _row_sums(self.weights * matrix)

    def change_of_weights(self, query: Any, key: Any, mask: Any) -> Any:
        """The derivative of P along these directions, of which the first two are spread."""
        of_dots = _total(
            _product(query, self.key, transposes="b"), _product(self.query, key, transposes="b")
        )
        change = _total(
            None if of_dots is None else of_dots * self.scale,
            None if mask is None else self.zeros + cast(mask, self.wide),
        )
        return None if change is None else self.weights * self.centered(self.visible_part(change))


def _spread_directions(matrices: _Matrices, directions: dict[str, Any]) -> list[Any]:
    return [matrices.spread(name, directions.get(name)) for name in ("query", "key", "value")]


def tangent(call: Call, **directions: Any) -> Any:
    if directions.keys() == {"value"}:  # The op is linear in it.
        return call.run(call.op.forward, value=directions["value"])
    at = _Matrices(call, (call.out if call.op.gradient is None else call.grad_out).shape)
    query, key, value = _spread_directions(at, directions)
    of_weights = at.dropped(at.change_of_weights(query, key, directions.get("attn_mask")))
    of_value = None if value is None else matmul(at.dropped(at.weights), value)
    return cast(_total(_product(of_weights, at.value), of_value), call.query.dtype)


def curvature(call: Call, **directions: Any) -> dict[str, Any]:
    if not directions:
        return {}
    at = _Matrices(call, call.grad_out.shape)
    query, key, value = _spread_directions(at, directions)
    dy = at.spread("grad_out", call.grad_out)
    products, change_of_products = (
        at.visible_part(at.dropped(_product(dy, it, transposes="b"))) for it in (at.value, value)
    )
    products = at.centered(products)
    of_weights = at.change_of_weights(query, key, directions.get("attn_mask"))

    # The scores' gradient P (G - sum(P G)) changes with both P and G.
    of_scores, through_weights = at.weights * products, None
    if of_weights is not None:
        through_weights = of_weights * products - at.weights * _row_sums(of_weights * products)
    through_values = None if value is None else at.weights * at.centered(change_of_products)
    change = _total(through_weights, through_values)

    of_key = (_product(*it, transposes="a") for it in [(change, at.query), (of_scores, query)])
    found = {
        "query": _total(matmul(change, at.key), _product(of_scores, key)) * at.scale,
        "key": _total(*of_key) * at.scale,
        "value": _product(at.dropped(of_weights), dy, transposes="a"),
        "attn_mask": None if call.attn_mask is None else change,
    }
    return {name: at.gathered(name, it) for name, it in found.items() if it is not None}
