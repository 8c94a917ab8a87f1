"""The tangent and the curvature of every norm, composed in the next wider dtype."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from .._arguments import DTYPES
from .._declaration import Call, Shape
from . import reduce
from .convert import cast

_HALVES = (DTYPES["float16"], DTYPES["bfloat16"])


class Geometry(NamedTuple):
    """A call as src/ops/norm/plan.h describes it."""

    shape: Shape
    reduced: Sequence[int]
    weighted: Sequence[int]
    is_centered: bool = True
    divisor: Any = None  # By default, it is the length of a row.


class _Point:
    """A call's arrays, widened and in the geometry's shape, with the statistics of its rows."""

    def __init__(self, call: Call, geometry: Geometry) -> None:
        self.geometry = geometry
        self.x, self.weight = (call.values[name] for name in call.op.forward.arrays[:2])
        self.dtype = "float32" if call.backend.dtypes[self.x.dtype] in _HALVES else "float64"
        self.is_frozen = call.op.forward.name == "frozen_norm"
        x = self.like_x(self.x)
        if self.is_frozen:
            deviations = x - self.like_weight(call.running_mean.detach())
            variance = self.like_weight(call.running_var.detach())
        else:
            deviations = self.centered(x)
            variance = self.mean(deviations * deviations)
        self.deviation = (variance + call.values.get("eps", 0.0)).sqrt()
        self.normalized = deviations / self.deviation

    def like_x(self, array: Any) -> Any:
        return cast(array, self.dtype).reshape(self.geometry.shape)

    def like_weight(self, array: Any) -> Any:
        shape, _, weighted, *_ = self.geometry
        return cast(array, self.dtype).reshape(
            [n if i in weighted else 1 for i, n in enumerate(shape)]
        )

    def weighted(self, array: Any) -> Any:
        return array if self.weight is None else array * self.like_weight(self.weight)

    def mean(self, array: Any) -> Any:
        shape, reduced, _, _, divisor = self.geometry
        return _sum(array, reduced) / (divisor or math.prod([shape[i] for i in reduced]))

    def centered(self, array: Any) -> Any:
        return array - self.mean(array) if self.geometry.is_centered else array

    def derivative(self, direction: Any) -> Any:
        """That of the normalized x along a direction. This map is symmetric."""
        if not self.is_frozen:
            along = self.normalized * self.mean(self.normalized * direction)
            direction = self.centered(direction) - along
        return direction / self.deviation

    def second_derivative(self, g: Any, direction: Any) -> Any:
        """That of `derivative(g)` along a direction of x."""
        change = self.derivative(direction)
        terms = self.derivative(g) * self.mean(self.normalized * direction)
        terms = terms + change * self.mean(self.normalized * g)
        return -(terms + self.normalized * self.mean(g * change)) / self.deviation


def _sum(array: Any, axes: Sequence[int]) -> Any:
    return reduce.sum(array, axes, True) if axes else array


def _total(terms: Sequence[Any], like: Any) -> Any:
    return cast(sum(terms[1:], terms[0]).reshape(like.shape), like.dtype)


def derivative_rules(geometry_of: Callable[[Call], Geometry]) -> dict[str, Any]:
    """The `tangent` and `curvature` of an op whose arrays start with x, the weight and the bias."""

    def tangent(call: Call, **directions: Any) -> Any:
        point = _Point(call, geometry_of(call))
        of_x, of_weight = map(directions.get, call.op.forward.arrays[:2])
        terms = [call.backend.zeros_like(point.normalized)]
        if of_x is not None:
            terms = [point.weighted(point.derivative(point.like_x(of_x)))]
        if of_weight is not None:
            terms.append(point.normalized * point.like_weight(of_weight))
        if (of_bias := directions.get("bias")) is not None:
            terms.append(point.like_weight(of_bias))
        return _total(terms, point.x)

    def curvature(call: Call, **directions: Any) -> dict[str, Any]:
        geometry = geometry_of(call)
        point = _Point(call, geometry)
        x_name, weight_name = call.op.forward.arrays[:2]
        dy, terms, found = point.like_x(call.grad_out), [], {}
        if (of_weight := directions.get(weight_name)) is not None:
            terms.append(point.derivative(dy * point.like_weight(of_weight)))
        if (of_x := directions.get(x_name)) is not None:
            of_x = point.like_x(of_x)
            if not point.is_frozen:
                terms.append(point.second_derivative(point.weighted(dy), of_x))
            if point.weight is not None:
                others = [i for i in range(len(geometry.shape)) if i not in geometry.weighted]
                found[weight_name] = _total(
                    [_sum(dy * point.derivative(of_x), others)], point.weight
                )
        return found | ({x_name: _total(terms, point.x)} if terms else {})

    return {"tangent": tangent, "curvature": curvature}
