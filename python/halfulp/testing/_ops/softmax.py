"""The entries of softmax, its logarithm and the losses."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.random import Generator

from .._case import Case
from .._expectation import Expectation, Expected
from .._oracle.formats import FORMATS, Array, Format, format_of
from .._oracle.scores import (
    cross_entropy,
    cross_entropy_grad,
    log_softmax,
    log_softmax_grad,
    mse_loss,
    mse_loss_grad,
    nll_loss,
    nll_loss_grad,
    softmax,
    softmax_grad,
)
from .._values import FOR_OFFSETS, draw
from .base import Arguments, Call, Function, Op, Setup, Shape, Typical, offered

# Frameworks differ on a row that has +inf, and on one that has only -inf. So no kind has those.
_FOR_SCORES = ("ordinary", "ones", "wide", "ties", "huge", "tiny", *FOR_OFFSETS)
_FEW = ("ordinary", "ties")
_REDUCTIONS = ("mean", "sum", "none")


def _uniform(rng: Generator, low: float, high: float, shape: Shape, like: Array) -> Array:
    return np.asarray(rng.uniform(low, high, shape)).astype(like.dtype)


class _RoundedOnce(Op):
    """An op whose gradients are not sums of its inputs' terms."""

    has_float32_bound = False

    def expect_gradients(self, grad_out: Array, case: Case) -> Expected:
        found = self.call_gradient(self.exact_grad, grad_out, case.inputs, case.args)
        gradients = found if isinstance(found, tuple) else (found,)
        return [None if it is None else Expectation(it) for it in gradients[: len(case.inputs)]]

    def grad_out(self, result: Array, kind: str, fmt: Format, rng: Generator) -> Array:
        """It is x that has the case's kind of values, unless both are constant."""
        return super().grad_out(result, "ones" if kind == "ones" else "ordinary", fmt, rng)


class Softmax(_RoundedOnce):
    gradient_reads = ("x",)

    def __init__(self, name: str, exact: Function, exact_grad: Function) -> None:
        super().__init__(name, exact, exact_grad)
        self.torch_name, self.paddle_name = name, f"nn.functional.{name}"

    def setups(self, fmt: Format, rng: Generator, backward: bool) -> Iterator[Setup]:
        yield Setup((3, 7), {}, _FOR_SCORES)
        yield Setup((5, 2), {}, _FEW)
        yield Setup((2, 3, 2, 3), {"axis": 1}, _FEW)
        yield Setup((4, 17), {"axis": 0}, ["ordinary"])
        yield Setup((300,), {}, ["long"])
        yield Setup((2, 9), {"dtype": "float32"}, ["ordinary"])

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


class ClassLoss(_RoundedOnce):
    """A setup's `extra` says whether there are "weights", and whether the targets are "soft"."""

    arrays = gradient_reads = ("x", "target", "weight")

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
        yield Setup((60, 2), {}, ["long"], ())
        if self.takes_logits:
            yield Setup((1, 130), {}, ["long"], ())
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
        weights = [_uniform(rng, 0.5, 2, (classes,), x)]
        return [x, target, *weights[: "weights" in setup.extra]]

    def expect_gradients(self, grad_out: Array, case: Case) -> Expected:
        """With integer classes, the frameworks refuse to differentiate the weights."""
        expected = super().expect_gradients(grad_out, case)
        is_soft = case.inputs[1].dtype.name in FORMATS
        return expected if is_soft else [expected[0], *[None] * (len(case.inputs) - 1)]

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
        is_plain = call.weight is None and not getattr(call, "label_smoothing", 0)
        offered(is_plain and len(call.x.shape) == 2, "weights, smoothing, or x that is no matrix")
        offered(len(call.target.shape) == 1, "probabilities")
        return fn(call.x, call.target, ignore_index=call.ignore_index, reduction=call.reduction)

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


class SquaredError(_RoundedOnce):
    arrays = gradient_reads = ("x", "target")
    torch_name = paddle_name = "nn.functional.mse_loss"

    def __init__(self) -> None:
        super().__init__("mse_loss", mse_loss, mse_loss_grad)
        self.modes = {"reduction": _REDUCTIONS}

    def setups(self, fmt: Format, rng: Generator, backward: bool) -> Iterator[Setup]:
        kinds = ("ordinary", "wide", "ties", "huge", "tiny", "special")
        yield from (Setup((3, 6), {"reduction": it}, kinds) for it in ("mean", "none"))
        yield Setup((2, 2, 2, 4), {"reduction": "sum"}, _FEW)
        yield Setup((600,), {}, ["long"])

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
