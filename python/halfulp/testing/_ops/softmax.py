"""The entries of softmax, its logarithm and the losses."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.random import Generator

from .._bounds import scores
from .._bounds.ball import Arithmetic, Ball
from .._case import Case
from .._oracle.formats import Array, Format, format_of
from .._oracle.scores import (
    ClassProblem,
    cross_entropy,
    cross_entropy_grad,
    log_softmax,
    log_softmax_grad,
    mse_loss,
    mse_loss_grad,
    nll_loss,
    nll_loss_grad,
    promoted,
    require_reduction,
    softmax,
    softmax_grad,
)
from .._values import FOR_BLOCKS, FOR_OFFSETS, PAST_A_GRID, SPOTS_OF_SCORES, SPOTS_OF_SUMS, draw
from .analysed import Analysed
from .base import Arguments, Call, Function, Setup, Shape, Typical, offered

# Frameworks differ on a row that has +inf, and on one that has only -inf. So no kind has those.
_FOR_SCORES = ("ordinary", "ones", "wide", "ties", "huge", "tiny", "nan", "far", *FOR_OFFSETS)
_FEW = ("ordinary", "ties")
# This is past a block of 4096, and a running sum of this many stops growing in either half dtype.
_LONG = 4500
# A reduced loss is one number, which a second rounding changes only one time in four.
_MANY = ("ordinary",) * 48
_REDUCTIONS = ("mean", "sum", "none")


def _uniform(rng: Generator, low: float, high: float, shape: Shape, like: Array) -> Array:
    return np.asarray(rng.uniform(low, high, shape)).astype(like.dtype)


class _OfScores(Analysed):
    weak_spots: Mapping[str, Sequence[str]] = SPOTS_OF_SCORES

    def grad_out(self, result: Array, kind: str, fmt: Format, rng: Generator) -> Array:
        """It is x that has the case's kind of values, unless that is meant for their sums."""
        kind = kind if kind in ("ones", "positive") else "ordinary"
        return super().grad_out(result, kind, fmt, rng)


class Softmax(_OfScores):
    gradient_reads = ("x",)

    def __init__(self, name: str, exact: Function, exact_grad: Function) -> None:
        super().__init__(name, exact, exact_grad)
        self.torch_name, self.paddle_name = name, f"nn.functional.{name}"
        self.formula, self.gradient = getattr(scores, name), getattr(scores, f"{name}_grad")

    def result_dtype(self, call: Call) -> Any:
        return format_of(call.dtype or call.x.dtype).dtype

    def result_in(self, arithmetic: Arithmetic, call: Call) -> Ball:
        y: Ball = self.formula(arithmetic.of(np.atleast_1d(call.x)), call.axis)
        return y.reshape(call.x.shape)

    def gradients_in(self, arithmetic: Arithmetic, dy: Array, call: Call) -> Mapping[str, Ball]:
        arrays = (arithmetic.of(np.atleast_1d(it)) for it in (dy, call.x))
        return {"x": self.gradient(*arrays, call.axis, dy.dtype).reshape(call.x.shape)}

    def setups(self, fmt: Format, rng: Generator, backward: bool) -> Iterator[Setup]:
        yield Setup((3, 7), {}, _FOR_SCORES)
        yield Setup((5, 2), {}, _FEW)
        yield Setup((2, 3, 2, 3), {"axis": 1}, _FEW)
        yield Setup((4, 17), {"axis": 0}, ["ordinary"])
        yield Setup((2, 9), {"dtype": "float32"}, ["ordinary"])
        yield Setup((3, 1), {}, ["ordinary"])
        yield Setup((131, 5), {}, ["ordinary", "spread"])
        yield Setup((131, 3), {"axis": 0}, ["spread", "low"])
        yield Setup((5, 33), {}, ["ordinary", "spread", *FOR_BLOCKS])
        yield Setup((2, 2, 128), {}, ["spread", "peaks"])
        yield Setup((6, 167), {}, ["ordinary", "positive", "spread", "low", *FOR_BLOCKS])
        yield Setup((2, 1100), {}, ["long", "positive", "peaks", "ramps"])
        yield Setup((_LONG,), {}, ["long", "peaks"])
        if not backward:
            yield Setup((PAST_A_GRID, 2), {}, ["many"])
            yield Setup((_LONG,), {}, ["spikes"])

    def inputs(
        self, setup: Setup, kind: str, fmt: Format, rng: Generator, backward: bool
    ) -> Sequence[Array]:
        return [draw(kind, setup.shape, fmt, rng)]

    def in_torch(self, fn: Function, call: Call) -> Function:
        axis, dtype = call.axis, call.dtype
        return lambda x: fn(x, axis) if dtype is None else fn(x, axis, dtype=dtype)

    def in_jax(self, jax: Any, call: Call) -> Any:
        offered(call.dtype is None, "a dtype")
        return getattr(jax.nn, self.name)(call.x, call.axis)

    def in_onnxruntime(self, run: Function, call: Call) -> Any:
        offered(call.dtype is None, "a dtype")
        operator = "Softmax" if self.name == "softmax" else "LogSoftmax"
        return run(operator, [call.x], [call.x.dtype], axis=call.axis)[0]

    def typical_calls(self, x: Array) -> list[Typical]:
        return [Typical(self.name, {"x": x, "axis": 1}, for_drop_in=False)]

    def small_calls(self, normal: Callable[..., Array]) -> list[Arguments]:
        return [{"x": normal(2, 3), "axis": 0, "dtype": None}]


class ClassLoss(_OfScores):
    """A setup's `extra` says whether there are "weights", and if targets are "soft" or "ignored".

    With integer classes, the weights' gradient is not checked, since the frameworks refuse it.
    """

    arrays = gradient_reads = ("x", "target", "weight")
    design = "rounds its log-probabilities, each row's loss or an unscaled gradient to the dtype"

    def __init__(self, name: str, exact: Function, exact_grad: Function) -> None:
        super().__init__(name, exact, exact_grad)
        self.torch_name = self.paddle_name = f"nn.functional.{name}"
        self.takes_logits = "label_smoothing" in self.signature.parameters
        self.modes = {"reduction": _REDUCTIONS}

    def setups(self, fmt: Format, rng: Generator, backward: bool) -> Iterator[Setup]:
        yield Setup((4, 5), {}, _FOR_SCORES, ())
        yield Setup((6, 3), {"reduction": "none"}, _FEW, ())
        yield Setup((2, 3, 2, 3), {"ignore_index": 1}, _FEW, ["weights"])
        yield Setup((5,), {"reduction": "sum"}, ["ordinary"], ["weights"])
        yield Setup((9, 4), {}, ["ordinary", "spread"], ["ignored"])
        yield Setup((9, 4), {"ignore_index": 0}, ["ordinary"], ["ignored"])
        yield Setup((9, 4), {"reduction": "sum", "ignore_index": 2}, ["ordinary"], ["ignored"])
        yield Setup((131, 7), {"reduction": "none"}, ["ordinary", "spread"], ["ignored", "weights"])
        yield Setup((167, 3), {}, ["ordinary", "spread"], ["ignored", "weights"])
        yield Setup((_LONG, 2), {}, ["long"], ())
        if not backward:
            yield Setup((600, 2), {}, ["large"], ())
            yield Setup((7, 3), {}, _MANY, ())
        if self.takes_logits:
            each = {"reduction": "none"}
            yield Setup((6, 7), each, _FOR_SCORES, ())
            yield Setup((6, 167), each, ["ordinary", "spread", "low", *FOR_BLOCKS], ())
            yield Setup((3, 1100), each, ["long", "peaks", "ramps"], ())
            yield Setup((2, _LONG), each, ["peaks"] if backward else ["ones", "peaks"], ())
            if not backward:
                yield Setup((PAST_A_GRID, 2), each, ["many"], ())
            smooth = {"label_smoothing": 0.2}
            yield Setup((9, 167), each | smooth, ["ordinary", "peaks", "high"], ["ignored"])
            yield Setup((9, 5), smooth, ["ordinary"], ["ignored"])
            yield Setup((3, 131), each, ["ordinary", "peaks"], ["soft"])
            yield Setup((4, 5), {"label_smoothing": 0.1, "ignore_index": 0}, _FEW, ["weights"])
            yield Setup((4, 5), {}, _FEW, ["soft"])
            args = {"label_smoothing": 0.1, "reduction": "none"}
            yield Setup((2, 3, 4), args, ["ordinary"], ["soft", "weights"])

    def inputs(
        self, setup: Setup, kind: str, fmt: Format, rng: Generator, backward: bool
    ) -> Sequence[Array]:
        x, axis = draw(kind, setup.shape, fmt, rng), int(len(setup.shape) > 1)
        classes = x.shape[axis]
        if "soft" in setup.extra:
            target = _uniform(rng, 0, 2 / classes, x.shape, x)
        else:
            target = np.asarray(rng.integers(classes, size=np.moveaxis(x, axis, -1).shape[:-1]))
            if target.size > 1:
                target.flat[:2] = classes - 1, 0
        if "ignored" in setup.extra:
            target.flat[2 + int(rng.integers(3)) :: 3] = setup.args.get("ignore_index", -100)
        weights = [_uniform(rng, 0.5, 2, (classes,), x)]
        return [x, target, *weights[: "weights" in setup.extra]]

    def traits(self, case: Case) -> list[str]:
        is_ignored = case.inputs[1] == case.args.get("ignore_index", -100)
        return super().traits(case) + ["ignored rows"] * bool(is_ignored.any())

    def _formula(self, arithmetic: Arithmetic, call: Call) -> scores.ClassLoss:
        smoothing = call.label_smoothing if self.takes_logits else None
        arrays = call.x, call.target, call.weight
        problem = ClassProblem(*arrays, call.ignore_index, call.reduction, smoothing)
        return scores.ClassLoss(arithmetic, problem)

    def result_dtype(self, call: Call) -> Any:
        return format_of(promoted(call.x, call.target, call.weight)).dtype

    def result_in(self, arithmetic: Arithmetic, call: Call) -> Ball:
        return self._formula(arithmetic, call).loss()

    def gradients_in(self, arithmetic: Arithmetic, dy: Array, call: Call) -> Mapping[str, Ball]:
        return self._formula(arithmetic, call).gradients(dy)

    def gradient_in(self, halfulp: Any) -> Function:
        """The harness wants a place for each input, but nll_loss's target has none."""
        gradient = super().gradient_in(halfulp)

        def with_target(*arrays: Any, **args: Any) -> Any:
            dx, dweight = gradient(*arrays, **args)
            return dx, None, dweight

        return gradient if self.takes_logits else with_target

    def in_torch(self, fn: Function, call: Call) -> Function:
        options = {name: getattr(call, name) for name in self.parameters()}
        return lambda x, target, weight=None: fn(x, target, weight, **options)

    def in_paddle(self, fn: Function, call: Call) -> Any:
        offered(len(call.x.shape) > 1, "x that is a vector")
        options = {"weight": call.weight, "reduction": call.reduction}
        if not self.takes_logits:
            return fn(call.x, call.target, ignore_index=call.ignore_index, **options)
        is_soft, smoothing = len(call.target.shape) == len(call.x.shape), call.label_smoothing
        offered(not smoothing or is_soft, "smoothing of indices, where Paddle ignores no row")
        offered(call.weight is None or not is_soft, "Paddle's weights of probabilities")
        offered(len(call.x.shape) == 2 or not (smoothing or call.weight is not None), "these axes")
        options |= {"soft_label": is_soft, "label_smoothing": smoothing, "axis": 1}
        loss = fn(call.x, call.target, ignore_index=call.ignore_index, **options)
        return loss.squeeze(1) if len(loss.shape) == len(call.x.shape) else loss

    def in_onnxruntime(self, run: Function, call: Call) -> Any:
        offered(call.target.ndim == call.x.ndim - 1 > 0, "probabilities, or x that is a vector")
        offered(not getattr(call, "label_smoothing", 0), "smoothing")
        operator = "SoftmaxCrossEntropyLoss" if self.takes_logits else "NegativeLogLikelihoodLoss"
        arrays = [it for it in (call.x, call.target, call.weight) if it is not None]
        options = {"ignore_index": call.ignore_index, "reduction": call.reduction}
        return run(operator, arrays, [call.x.dtype], **options)[0]

    def typical_calls(self, x: Array) -> list[Typical]:
        rng, classes = np.random.default_rng(0), x.shape[1]
        weight = _uniform(rng, 0.5, 2, (classes,), x)
        targets = {self.name: rng.integers(classes, size=(x.shape[0], *x.shape[2:]))}
        if self.takes_logits:
            targets["soft_cross_entropy"] = _uniform(rng, 0, 2 / classes, x.shape, x)
        return [
            Typical(label, {"x": x, "target": target, "weight": weight}, for_drop_in=False)
            for label, target in targets.items()
        ]

    def small_calls(self, normal: Callable[..., Array]) -> list[Arguments]:
        args = {"x": normal(2, 3), "target": np.array([2, 0]), "weight": normal(3)}
        smoothing = {"label_smoothing": 0.25} if self.takes_logits else {}
        return [args | {"ignore_index": 1, "reduction": "none"} | smoothing]


class SquaredError(_OfScores):
    arrays = gradient_reads = ("x", "target")
    weak_spots = SPOTS_OF_SUMS
    torch_name = paddle_name = "nn.functional.mse_loss"

    def __init__(self) -> None:
        super().__init__("mse_loss", mse_loss, mse_loss_grad)
        self.modes = {"reduction": _REDUCTIONS}

    def setups(self, fmt: Format, rng: Generator, backward: bool) -> Iterator[Setup]:
        kinds = ("ordinary", "wide", "ties", "huge", "tiny", "special")
        yield from (Setup((3, 6), {"reduction": it}, kinds) for it in ("mean", "none"))
        yield Setup((2, 2, 2, 4), {"reduction": "sum"}, _FEW)
        yield Setup((3, 167), {}, ["ordinary", "high"])
        yield Setup((3, 167), {"reduction": "none"}, ["ordinary", "high", "special"])
        yield Setup((600 if backward else _LONG,), {}, ["long", "spread"])
        if not backward:
            yield Setup((3, 7), {}, _MANY)

    def result_dtype(self, call: Call) -> Any:
        return format_of(promoted(call.x, call.target)).dtype

    def result_in(self, arithmetic: Arithmetic, call: Call) -> Ball:
        x, target = map(arithmetic.of, (call.x, call.target))
        return scores.squared_error(x, target, require_reduction(call.reduction))

    def gradients_in(self, arithmetic: Arithmetic, dy: Array, call: Call) -> Mapping[str, Ball]:
        of, x, target = arithmetic.of, call.x, call.target
        return scores.squared_error_grads(
            of(dy), of(x), of(target), require_reduction(call.reduction)
        )

    def inputs(
        self, setup: Setup, kind: str, fmt: Format, rng: Generator, backward: bool
    ) -> Sequence[Array]:
        return [draw(kind, setup.shape, fmt, rng) for _ in self.arrays]

    def in_torch(self, fn: Function, call: Call) -> Function:
        reduction = call.reduction
        return lambda x, target: fn(x, target, reduction=reduction)

    def typical_calls(self, x: Array) -> list[Typical]:
        target = draw("ordinary", x.shape, format_of(x.dtype), np.random.default_rng(0))
        return [Typical("mse_loss", {"x": x, "target": target}, for_drop_in=False)]

    def small_calls(self, normal: Callable[..., Array]) -> list[Arguments]:
        return [{"x": normal(2, 3), "target": normal(3), "reduction": "none"}]


SOFTMAX = [
    Softmax("softmax", softmax, softmax_grad),
    Softmax("log_softmax", log_softmax, log_softmax_grad),
    ClassLoss("cross_entropy", cross_entropy, cross_entropy_grad),
    ClassLoss("nll_loss", nll_loss, nll_loss_grad),
    SquaredError(),
]
