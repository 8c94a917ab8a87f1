"""The entries of the reductions and of `cumsum`."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.random import Generator

from .._case import Case
from .._expectation import Expectation, Expected, of_sum
from .._oracle.formats import Array, Format, format_of
from .._oracle.reductions import (
    cumsum,
    cumsum_grad,
    logsumexp,
    logsumexp_grad,
    mean,
    mean_grad,
    row_sum,
    running_sum,
    std,
    std_grad,
    sum,
    sum_grad,
    var,
    var_grad,
    vector_norm,
    vector_norm_grad,
)
from .._values import FOR_LONG_SUMS, FOR_OFFSETS, FOR_SUMS, FOR_VARIATIONS, draw
from .base import Arguments, Call, Function, Op, Setup, Typical, offered

# A running sum of this many ones stops growing in either half dtype.
_LONG = 4500


def _axes(call: Call) -> tuple[int, ...]:
    return tuple(range(len(call.x.shape)) if call.axis is None else np.ravel(call.axis).tolist())


class _Reduction(Op):
    gradient_reads: tuple[str, ...] = ("x",)
    kinds: Sequence[str] = FOR_SUMS
    # The arguments beside the axes that the cases vary.
    variations: Sequence[Arguments] = ()
    onnx_name = ""
    has_float32_bound = False

    def __init__(self, exact: Function, exact_grad: Function) -> None:
        super().__init__(exact.__name__, exact, exact_grad)
        self.torch_name = self.torch_name or self.name
        self.paddle_name = self.paddle_name or self.name

    def setups(self, fmt: Format, rng: Generator, backward: bool) -> Iterator[Setup]:
        yield Setup((3, 75), {"axis": -1}, self.kinds)
        yield Setup((5, 37), {"axis": 0}, FOR_VARIATIONS)
        yield Setup((2, 3, 5, 4), {"axis": (0, 2), "keepdims": True}, FOR_VARIATIONS)
        yield Setup((3, 9), {}, ["ordinary"])
        if not backward:
            yield Setup((_LONG // 3, 3), {}, FOR_LONG_SUMS)
        yield from (Setup((9, 7), {"axis": 1} | it, FOR_VARIATIONS) for it in self.variations)

    def inputs(
        self, setup: Setup, kind: str, fmt: Format, rng: Generator, backward: bool
    ) -> Sequence[Array]:
        return [draw(kind, setup.shape, fmt, rng)]

    def grad_out(self, result: Array, kind: str, fmt: Format, rng: Generator) -> Array:
        """If the gradient reads x, it is x that has the kind."""
        kind = "ordinary" if self.gradient_reads else kind
        return draw(kind, result.shape, format_of(result.dtype), rng)

    def expect_gradients(self, grad_out: Array, case: Case) -> Expected:
        return [Expectation(self.call_gradient(self.exact_grad, grad_out, case.inputs, case.args))]

    def options(self, call: Call) -> Arguments:
        """The arguments that PyTorch spells as halfulp does."""
        return {k: v for k, v in vars(call).items() if k not in ("x", "axis", "keepdims")}

    def in_torch(self, fn: Function, call: Call) -> Function:
        dim = _axes(call) if call.axis is None and self.name == "logsumexp" else call.axis
        named = {"dim": dim, "keepdim": call.keepdims, **self.options(call)}
        return lambda x: fn(x, **named)

    def in_paddle(self, fn: Function, call: Call) -> Any:
        return fn(
            call.x, axis=list(_axes(call)), keepdim=call.keepdims, **self.paddle_options(call)
        )

    def paddle_options(self, call: Call) -> Arguments:
        return {}

    def in_jax(self, jax: Any, call: Call) -> Any:
        function = getattr(jax.numpy, self.name, None) or getattr(jax.nn, self.name)
        return function(call.x, axis=call.axis, keepdims=call.keepdims, **self.options(call))

    def in_onnxruntime(self, run: Function, call: Call) -> Any:
        offered(self.onnx_name, self.name)
        arrays = [call.x, np.array(_axes(call), np.int64)]
        return run(self.onnx_name, arrays, [call.x.dtype], keepdims=int(call.keepdims))[0]

    def typical_calls(self, x: Array) -> list[Typical]:
        return [Typical(self.name, {"x": x, "axis": (1, -1), "keepdims": True})]

    def small_calls(self, normal: Callable[..., Array]) -> list[Arguments]:
        return [self.parameters() | {"x": normal(2, 3, 5), "axis": (0, 2)}]


class _Sum(_Reduction):
    gradient_reads = ()

    def __init__(self, exact: Function, exact_grad: Function) -> None:
        super().__init__(exact, exact_grad)
        self.is_average = exact is mean
        self.onnx_name = f"Reduce{self.name.capitalize()}"

    def expect_results(self, case: Case) -> Sequence[Expectation]:
        call = self.bind(*case.inputs, **case.args)
        if call.dtype is not None or call.x.size == 0:
            return super().expect_results(case)
        return [of_sum(row_sum(call.x, call.axis, call.keepdims, self.is_average))]


class _Dispersion(_Reduction):
    kinds = (*FOR_SUMS, *FOR_OFFSETS)
    variations = ({"correction": 0}, {"correction": 2.5})

    def paddle_options(self, call: Call) -> Arguments:
        offered(call.correction in (0, 1), "this correction")
        return {"unbiased": bool(call.correction)}


class _VectorNorm(_Reduction):
    variations = ({"ord": 1}, {"ord": math.inf})
    torch_name = paddle_name = "linalg.vector_norm"

    def paddle_options(self, call: Call) -> Arguments:
        return {"p": float(call.ord)}

    def in_jax(self, jax: Any, call: Call) -> Any:
        norm = jax.numpy.linalg.vector_norm
        return norm(call.x, axis=call.axis, keepdims=call.keepdims, ord=call.ord)

    def in_onnxruntime(self, run: Function, call: Call) -> Any:
        offered(call.ord in (1, 2), "this order")
        arrays = [call.x, np.array(_axes(call), np.int64)]
        return run(f"ReduceL{call.ord:.0f}", arrays, [call.x.dtype], keepdims=int(call.keepdims))[0]


class _LogSumExp(_Reduction):
    kinds = ("ordinary", "ones", "wide", "ties", "special", "masked", *FOR_OFFSETS)
    onnx_name = "ReduceLogSumExp"


class _CumSum(_Reduction):
    gradient_reads = ()

    def setups(self, fmt: Format, rng: Generator, backward: bool) -> Iterator[Setup]:
        yield Setup((3, 75), {"axis": -1}, FOR_SUMS)
        yield Setup((5, 37), {"axis": 0}, FOR_VARIATIONS)
        yield Setup((2, 9, 3), {"axis": 1}, FOR_VARIATIONS)
        yield Setup((_LONG,), {"axis": 0}, FOR_LONG_SUMS)

    def expect_results(self, case: Case) -> Sequence[Expectation]:
        if case.args.get("dtype") is not None:
            return super().expect_results(case)
        return [of_sum(running_sum(case.inputs[0], case.args["axis"], 1))]

    def expect_gradients(self, grad_out: Array, case: Case) -> Expected:
        if case.args.get("dtype") is not None:
            return super().expect_gradients(grad_out, case)
        return [of_sum(running_sum(grad_out, case.args["axis"], -1))]

    def in_torch(self, fn: Function, call: Call) -> Function:
        axis, dtype = call.axis, call.dtype
        return lambda x: fn(x, axis, dtype=dtype)

    def in_paddle(self, fn: Function, call: Call) -> Any:
        return fn(call.x, call.axis)

    def in_jax(self, jax: Any, call: Call) -> Any:
        return jax.numpy.cumsum(call.x, call.axis)

    def in_onnxruntime(self, run: Function, call: Call) -> Any:
        return run("CumSum", [call.x, np.array(call.axis, np.int64)], [call.x.dtype])[0]

    def typical_calls(self, x: Array) -> list[Typical]:
        return [Typical("cumsum", {"x": x, "axis": 2})]

    def small_calls(self, normal: Callable[..., Array]) -> list[Arguments]:
        return [{"x": normal(2, 3, 5), "axis": 1, "dtype": None}]


REDUCTIONS = [
    _Sum(sum, sum_grad),
    _Sum(mean, mean_grad),
    _Dispersion(var, var_grad),
    _Dispersion(std, std_grad),
    _VectorNorm(vector_norm, vector_norm_grad),
    _LogSumExp(logsumexp, logsumexp_grad),
    _CumSum(cumsum, cumsum_grad),
]
