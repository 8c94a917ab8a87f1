"""`softmax` and `log_softmax`."""

from collections.abc import Mapping
from typing import Any, SupportsIndex

from .._arguments import DTYPES, Array, integer
from .._backends import dtypes_of
from .._declaration import Aten, Call, Gradient, Op, layouts_of
from .._public import Request, differentiable
from . import reduce
from .convert import cast, floating_dtype

__all__ = ["log_softmax", "softmax"]

_NAMES = list(DTYPES)


def in_dtype(call: Call, array: Any, dtype: int) -> Any:
    """The array itself, if it has the dtype of this number, and otherwise its cast."""
    return array if call.backend.dtypes[array.dtype] == dtype else cast(array, _NAMES[dtype])


def working_dtype(call: Call) -> int:
    """The dtype in which a call's higher derivatives are composed."""
    floating = [call.backend.dtypes[it.dtype] for it in call.arrays().values()]
    return DTYPES["float64"] if DTYPES["float64"] in [*floating, call.dtype] else DTYPES["float32"]


class Scores:
    """The derivatives of softmax at one x. Every array has x's dtype."""

    def __init__(self, call: Call, x: Any, axis: int) -> None:
        self.call, self.x = call, x
        self.arguments = {
            "x": x,
            "axis": axis,
            "is_safe": call.values.get("is_safe", False),
            "dtype": call.backend.dtypes[x.dtype],
            "order": (),
        }

    def gradient(self, op: Op, dy: Any) -> Any:
        (gradient,) = op.gradients
        layouts = layouts_of(self.call.backend, gradient, {"x": self.x})
        return self.call.run(op.backward[gradient.name], grad_out=dy, **self.arguments, **layouts)

    def tangent(self, direction: Any) -> Any:
        """That of softmax, whose Jacobian is symmetric."""
        return self.gradient(SOFTMAX, direction)

    def row_sums(self, array: Any) -> Any:
        return reduce.sum(array, self.arguments["axis"], keepdims=True)

    def centered(self, direction: Any) -> Any:
        """The direction less its mean under softmax, which is the tangent of log_softmax."""
        return direction - self.row_sums(self.call.run(SOFTMAX, **self.arguments) * direction)


def _widened(call: Call, *arrays: Any) -> tuple[Any, ...]:
    dtype = working_dtype(call)
    x, *others = (in_dtype(call, it, dtype) for it in (call.x, *arrays))
    return Scores(call, x, call.axis), *others


def _softmax_tangent(call: Call, x: Any) -> Any:
    if call.backend.dtypes[x.dtype] == call.dtype and x.dtype == call.x.dtype:
        return Scores(call, call.x, call.axis).tangent(x)
    scores, direction = _widened(call, x)
    return in_dtype(call, scores.tangent(direction), call.dtype)


def _softmax_curvature(call: Call, x: Any) -> dict[str, Any]:
    scores, direction, dy = _widened(call, x, call.grad_out)
    return {"x": cast(scores.tangent(scores.centered(direction) * scores.centered(dy)), x.dtype)}


def _log_tangent(call: Call, x: Any) -> Any:
    scores, direction = _widened(call, x)
    return in_dtype(call, scores.centered(direction), call.dtype)


def _log_curvature(call: Call, x: Any) -> dict[str, Any]:
    scores, direction, dy = _widened(call, x, call.grad_out)
    return {"x": cast(-scores.row_sums(dy) * scores.tangent(direction), x.dtype)}


def _batch(call: Call, shared: Mapping[str, Any]) -> Any:
    """Moves the axis past the mapped one. A sample that is a scalar first becomes a row of one."""
    if call.x.ndim > 1:
        return call.run(axis=call.axis + (call.axis >= 0))
    rows = {name: array[:, None] for name, array in call.arrays().items()}
    return call.run(**rows, axis=1, shape=rows["x"].shape, strides=[0, 0], order=())[:, 0]


def _declare(name: str, options: str, **rules: Any) -> Op:
    return Op(
        f"{name}(Tensor x, int axis, {options}int dtype)",
        shape=lambda call: [call.x.shape],
        mixes_dtypes=True,
        gradients=[Gradient(f"{name}_backward", saves=("x",))],
        batch=_batch,
        # PyTorch saves only the result, so programs may change x in place afterwards.
        saves_copies=True,
        is_cpu_only=True,
        is_exact_in_float32=True,
        **rules,
    )


# If it `is_safe`, a row of nothing but -inf gives zeros.
SOFTMAX: Op = _declare(
    "softmax",
    "bool is_safe, ",
    tangent=_softmax_tangent,
    curvature=_softmax_curvature,
    replaces=[
        Aten("softmax.int", "softmax", (False,)),
        Aten("_softmax", "softmax", (False,)),
        Aten("_safe_softmax", "softmax", (True,)),
        Aten("_masked_softmax", "masked_softmax"),
    ],
)
LOG_SOFTMAX = _declare(
    "log_softmax",
    "",
    tangent=_log_tangent,
    curvature=_log_curvature,
    replaces=[Aten("log_softmax.int", "softmax"), Aten("_log_softmax", "softmax")],
)


def _result_dtype(op: str, x: Array, dtype: Any) -> int:
    return dtypes_of(op, "x", x)[x.dtype] if dtype is None else floating_dtype(op, dtype, x)


@differentiable
def softmax(x: Array, axis: SupportsIndex = -1, dtype: Any = None) -> Request:
    """exp(x) / sum(exp(x)) along an axis, rounded once, as is its gradient.

    `dtype` is the result's, by default that of x. x is not rounded to it first.
    """
    op = "softmax"
    return SOFTMAX, (x,), (integer(op, "axis", axis), False, _result_dtype(op, x, dtype))


@differentiable
def log_softmax(x: Array, axis: SupportsIndex = -1, dtype: Any = None) -> Request:
    """x - log(sum(exp(x))) along an axis, rounded once. The arguments are those of `softmax`."""
    op = "log_softmax"
    return LOG_SOFTMAX, (x,), (integer(op, "axis", axis), _result_dtype(op, x, dtype))
