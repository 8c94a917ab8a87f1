"""`cross_entropy`, `nll_loss` and `mse_loss`."""

import math
from functools import cached_property
from typing import Any, SupportsIndex

from .._arguments import DTYPES, Array, choice, integer, real
from .._backends import dtypes_of
from .._declaration import Aten, Call, Gradient, Op, Shape, layouts_of
from .._public import Request, differentiable
from . import reduce
from .axes import broadcast_shape
from .softmax import LOG_SOFTMAX, Scores, in_dtype, log_softmax, working_dtype

__all__ = ["cross_entropy", "mse_loss", "nll_loss"]

# The values are the numbers of LossReduction in C++.
_REDUCTIONS = {"none": 0, "mean": 1, "sum": 2}
_NONE, _MEAN, _SUM = _REDUCTIONS.values()


def _class_loss_shape(call: Call) -> list[Shape]:
    shape = call.x.shape
    return [[shape[0], *shape[2:]] if call.reduction == _NONE and len(shape) > 1 else []]


def _total(*terms: Any) -> Any:
    """None stands for zero, here and in `_product`."""
    known = [term for term in terms if term is not None]
    return sum(known[1:], known[0]) if known else None


def _product(*factors: Any) -> Any:
    return None if any(it is None for it in factors) else math.prod(factors[1:], start=factors[0])


class _ClassLoss:
    """A loss over classes along some directions, from which its higher derivatives are composed.

    The loss is -sum(a log p), where the coefficient a is the product of the target's smoothed
    share, the class's weight, and dy over the mean's divisor. A name that starts with `d_` is a
    derivative along the directions, and None if that is zero.
    """

    def __init__(self, call: Call, directions: dict[str, Any], dy: Any = None) -> None:
        self.call, self.dtype = call, working_dtype(call)
        self.x, self.d_x, self.d_target, d_weight, self.dy = (
            None if it is None else in_dtype(call, it, self.dtype)
            for it in [call.values.get("x"), *map(directions.get, ["x", "target", "weight"]), dy]
        )
        # The gradient of nll_loss's x saves no x, but has either its shape or a direction.
        model = self.d_x if self.x is None else self.x
        self.shape = call.shape if model is None else model.shape
        self.axis = int(len(self.shape) > 1)
        self.has_indices = call.backend.dtypes[call.target.dtype] > DTYPES["float64"]
        self.takes_logits = "label_smoothing" in call.values
        self.smoothing = call.values.get("label_smoothing", 0.0)
        self.one = in_dtype(call, call.backend.scalar(1.0, call.target), self.dtype)
        self.weight = self.one if call.weight is None else self._along_classes(call.weight)
        self.d_weight = None if d_weight is None else self._along_classes(d_weight)
        self.divides_by_weights = self.has_indices and call.reduction == _MEAN

    def _along_classes(self, array: Any) -> Any:
        shape = [-1, *[1] * (len(self.shape) - self.axis - 1)]
        return in_dtype(self.call, array, self.dtype).reshape(shape)

    def _sum_for_each_class(self, array: Any) -> Any:
        others = [axis for axis in range(len(self.shape)) if axis != self.axis]
        return reduce.sum(array, others) if others else array

    @cached_property
    def scores(self) -> Scores:
        return Scores(self.call, self.x, self.axis)

    @cached_property
    def target(self) -> Any:
        """As probabilities, which are all zero in an ignored row."""
        if not self.has_indices:
            return in_dtype(self.call, self.call.target, self.dtype)
        return self.call.run(
            NLL_LOSS.backward["nll_loss_backward_x"],
            grad_out=-self.one,
            weight=None,
            shape=self.shape,
            strides=[0] * len(self.shape),
            x_dtype=self.dtype,
            reduction=_SUM,
            dtype=self.dtype,
            order=(),
        )

    @cached_property
    def share(self) -> Any:
        if self.smoothing == 0:
            return self.target
        spread = self.smoothing / self.shape[self.axis]
        is_kept = self.scores.row_sums(self.target) if self.has_indices else 1
        return self.target * (1 - self.smoothing) + is_kept * spread

    @cached_property
    def divisor(self) -> Any:
        if self.divides_by_weights:
            return reduce.sum(self.target * self.weight)
        rows = math.prod(n for axis, n in enumerate(self.shape) if axis != self.axis)
        return self.one * rows if self.call.reduction == _MEAN else self.one

    @cached_property
    def scale(self) -> Any:
        if self.dy is None:
            return self.one / self.divisor
        return (self.dy.unsqueeze(self.axis) if self.dy.ndim else self.dy) / self.divisor

    @cached_property
    def d_log_scale(self) -> Any:
        if self.d_weight is None or not self.divides_by_weights:
            return None
        return -reduce.sum(self.target * self.d_weight) / self.divisor

    @cached_property
    def d_unweighted(self) -> Any:
        """That of scale * share."""
        of_target = _product(self.d_target, 1 - self.smoothing)
        return _product(_total(of_target, _product(self.d_log_scale, self.share)), self.scale)

    @cached_property
    def coefficients(self) -> Any:
        return self.scale * self.share * self.weight

    @cached_property
    def d_coefficients(self) -> Any:
        of_weight = _product(self.d_weight, self.scale, self.share)
        return _total(_product(self.d_unweighted, self.weight), of_weight)

    @cached_property
    def log_p(self) -> Any:
        return log_softmax(self.x, self.axis) if self.takes_logits else self.x

    @cached_property
    def d_log_p(self) -> Any:
        is_direct = self.d_x is None or not self.takes_logits
        return self.d_x if is_direct else self.scores.centered(self.d_x)

    def _d_times_log_p(self, factor: Any, d_factor: Any) -> Any:
        of_factor = None if d_factor is None else d_factor * self.log_p
        return _total(of_factor, _product(factor, self.d_log_p))

    def d_loss(self, axis: int | None = None) -> Any:
        return -reduce.sum(self._d_times_log_p(self.coefficients, self.d_coefficients), axis)

    def d_gradient_of_x(self) -> Any:
        d_factors = None if self.d_coefficients is None else -self.d_coefficients
        if not self.takes_logits:
            return d_factors
        return _total(
            None if d_factors is None else self.scores.gradient(LOG_SOFTMAX, d_factors),
            None
            if self.d_x is None
            else self.scores.row_sums(self.coefficients) * self.scores.tangent(self.d_x),
        )

    def d_gradient_of_target(self) -> Any:
        terms = self._d_times_log_p(self.weight, self.d_weight)
        return _product(terms, self.scale, self.smoothing - 1)

    def d_gradient_of_weight(self) -> Any:
        terms = self._d_times_log_p(self.scale * self.share, self.d_unweighted)
        if self.divides_by_weights:  # The quotient rule's term is each target's loss / divisor.
            d_loss = self.d_loss()
            if self.d_log_scale is not None:
                d_loss = d_loss - reduce.sum(self.coefficients * self.log_p) * self.d_log_scale
            terms = _total(terms, self.target * (d_loss / self.divisor))
        return None if terms is None else -self._sum_for_each_class(terms)


def _class_tangent(call: Call, **directions: Any) -> Any:
    loss = _ClassLoss(call, directions)
    return in_dtype(call, loss.d_loss(loss.axis if call.reduction == _NONE else None), call.dtype)


def _class_curvature(call: Call, **directions: Any) -> dict[str, Any]:
    loss = _ClassLoss(call, directions, call.grad_out)
    found = {"x": loss.d_gradient_of_x()}
    if not loss.has_indices:
        found["target"] = loss.d_gradient_of_target()
    # Without x, this is the call of x's own gradient, whose direction is either x or the weight.
    if call.weight is not None and (loss.x is not None or loss.d_weight is None):
        found["weight"] = loss.d_gradient_of_weight()
    dtypes = {name: call.backend.dtypes[it.dtype] for name, it in call.arrays().items()}
    dtypes = {"x": call.values.get("x_dtype", call.dtype)} | dtypes
    return {name: in_dtype(call, it, dtypes[name]) for name, it in found.items() if it is not None}


def _squared_error_tangent(call: Call, x: Any = None, target: Any = None) -> Any:
    dtype = working_dtype(call)
    d_x, d_target = (None if it is None else in_dtype(call, it, dtype) for it in (x, target))
    difference = in_dtype(call, call.x, dtype) - in_dtype(call, call.target, dtype)
    terms = difference * _total(d_x, _product(d_target, -1)) * 2
    if call.reduction != _NONE:
        terms = (reduce.mean if call.reduction == _MEAN else reduce.sum)(terms)
    return in_dtype(call, terms, call.dtype)


def _squared_error_curvature(call: Call, **directions: Any) -> dict[str, Any]:
    """The gradients are linear in the two arrays together."""
    arrays = {name: call.values[name] for name in MSE_LOSS.arrays}
    moved = {name: call.backend.zeros_like(it) for name, it in arrays.items()} | directions
    return {
        gradient.of[0]: call.run(
            MSE_LOSS.backward[gradient.name], **moved, **layouts_of(call.backend, gradient, arrays)
        )
        for gradient in MSE_LOSS.gradients
    }


def _declare(signature: str, **rules: Any) -> Op:
    return Op(signature, mixes_dtypes=True, is_cpu_only=True, is_exact_in_float32=True, **rules)


_ARRAYS = ("x", "target", "weight")
_CLASSES = "Tensor x, Tensor target, Tensor? weight, int ignore_index, int reduction"

CROSS_ENTROPY = _declare(
    f"cross_entropy({_CLASSES}, float label_smoothing, int dtype)",
    shape=_class_loss_shape,
    gradients=[Gradient(f"cross_entropy_backward_{it}", (it,), saves=_ARRAYS) for it in _ARRAYS],
    tangent=_class_tangent,
    curvature=_class_curvature,
    # PyTorch saves only log_softmax's result, so programs may change x in place afterwards.
    saves_copies=True,
    replaces=[Aten("cross_entropy_loss", "class_loss")],
)
NLL_LOSS: Op = _declare(
    f"nll_loss({_CLASSES}, int dtype)",
    shape=_class_loss_shape,
    gradients=[
        Gradient("nll_loss_backward_x", saves=("target", "weight")),
        Gradient("nll_loss_backward_weight", ("weight",), saves=_ARRAYS),
    ],
    tangent=_class_tangent,
    curvature=_class_curvature,
    replaces=[
        Aten("nll_loss_nd", "class_loss"),
        Aten("nll_loss", "class_loss", (1, 2)),
        Aten("nll_loss2d", "class_loss", (4, 4)),
        Aten("nll_loss_forward", "loss_and_weight"),
        Aten("nll_loss_forward.output", "loss_and_weight"),
        Aten("nll_loss2d_forward", "image_loss_and_weight"),
        Aten("nll_loss2d_forward.output", "image_loss_and_weight"),
    ],
)
MSE_LOSS: Op = _declare(
    "mse_loss(Tensor x, Tensor target, int reduction, int dtype)",
    shape=lambda call: [
        broadcast_shape(call.x.shape, call.target.shape) if call.reduction == _NONE else []
    ],
    gradients=[
        Gradient(f"mse_loss_backward_{it}", (it,), saves=("x", "target")) for it in ("x", "target")
    ],
    tangent=_squared_error_tangent,
    curvature=_squared_error_curvature,
    replaces=[Aten("mse_loss", "squared_error")],
)


def _result_dtype(op: str, x: Array, **others: Array | None) -> int:
    """The narrowest that holds every value of the floating arrays."""
    dtypes = dtypes_of(op, "x", x)
    dtype = dtypes[x.dtype]
    for name, array in others.items():
        other = dtype if array is None else dtypes_of(op, name, array)[array.dtype]
        if other != dtype and max(other, dtype) <= DTYPES["float64"]:
            dtype = max(dtype, other, DTYPES["float32"])
    return dtype


def _reduction(op: str, reduction: str) -> int:
    return choice(op, "reduction", reduction, _REDUCTIONS, upper=False)


@differentiable
def cross_entropy(
    x: Array,
    target: Array,
    weight: Array | None = None,
    *,
    ignore_index: SupportsIndex = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Request:
    """-sum(weight * target * log_softmax(x)) over the classes, rounded once, reduction included.

    Args:
        x: Logits of shape [classes] or [batch, classes, ...].
        target: An integer class for each row, or floating probabilities of x's shape.
        weight: One for each class.
        ignore_index: A row with this target has no loss and no gradient, whatever it holds.
        reduction: "none", "sum" or "mean". A mean divides by the sum of the targets' weights, or
            for probabilities by the number of rows.
        label_smoothing: This share of each target is spread evenly over the classes.
    """
    op = "cross_entropy"
    parameters = (
        integer(op, "ignore_index", ignore_index),
        _reduction(op, reduction),
        real(op, "label_smoothing", label_smoothing),
        _result_dtype(op, x, target=target, weight=weight),
    )
    return CROSS_ENTROPY, (x, target, weight), parameters


@differentiable
def nll_loss(
    x: Array,
    target: Array,
    weight: Array | None = None,
    *,
    ignore_index: SupportsIndex = -100,
    reduction: str = "mean",
) -> Request:
    """`cross_entropy` for an x that holds log-probabilities already, and integer classes."""
    op = "nll_loss"
    parameters = (
        integer(op, "ignore_index", ignore_index),
        _reduction(op, reduction),
        _result_dtype(op, x, weight=weight),
    )
    return NLL_LOSS, (x, target, weight), parameters


@differentiable
def mse_loss(x: Array, target: Array, *, reduction: str = "mean") -> Request:
    """(x - target)^2, or its "sum" or "mean", rounded once. The arrays broadcast."""
    op = "mse_loss"
    return MSE_LOSS, (x, target), (_reduction(op, reduction), _result_dtype(op, x, target=target))
