"""The entries of the reductions and of `cumsum`."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.random import Generator

from .._bounds import norms, scores
from .._bounds.ball import Arithmetic, Ball
from .._case import Case
from .._expectation import Expectation, Expected, of_sum
from .._oracle.formats import Array, Format, format_of
from .._oracle.reductions import (
    Rows,
    cumsum,
    cumsum_grad,
    logsumexp,
    logsumexp_grad,
    mean,
    mean_grad,
    result_dtype,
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
from .._oracle.sums import Sum
from .._values import (
    FOR_BLOCKS,
    FOR_LONG_SUMS,
    FOR_MOMENTS,
    FOR_OFFSETS,
    FOR_SUMS,
    FOR_VARIATIONS,
    SPOTS_OF_MOMENTS,
    SPOTS_OF_SCORES,
    draw,
)
from .analysed import Analysed
from .base import Arguments, Call, Function, Op, Setup, Typical, offered

# A running sum of this many ones stops growing in either half dtype.
_LONG = 4500


def _axes(call: Call) -> tuple[int, ...]:
    return tuple(range(len(call.x.shape)) if call.axis is None else np.ravel(call.axis).tolist())


class _Reduction(Op):
    gradient_reads: tuple[str, ...] = ("x",)
    kinds: Sequence[str] = FOR_SUMS
    # The kinds for rows of several blocks.
    long_kinds: Sequence[str] = ("ordinary", "positive")
    # The arguments beside the axes that the cases vary.
    variations: Sequence[Arguments] = ()
    onnx_name = ""

    def __init__(self, exact: Function, exact_grad: Function) -> None:
        super().__init__(exact.__name__, exact, exact_grad)
        self.torch_name = self.torch_name or self.name
        self.paddle_name = self.paddle_name or self.name

    def setups(self, fmt: Format, rng: Generator, backward: bool) -> Iterator[Setup]:
        yield Setup((3, 75), {"axis": -1}, self.kinds)
        yield Setup((5, 37), {"axis": 0}, FOR_VARIATIONS)
        yield Setup((2, 3, 5, 4), {"axis": (0, 2), "keepdims": True}, FOR_VARIATIONS)
        yield Setup((3, 9), {}, ["ordinary"])
        yield Setup((6, 167), {"axis": -1}, self.long_kinds)
        yield Setup((131, 5), {"axis": 1}, ["ordinary"])
        if not backward:
            yield Setup((3, 1100), {"axis": -1}, ["positive", "peaks"])
            yield Setup((_LONG // 3, 3), {}, FOR_LONG_SUMS)
        yield from (Setup((9, 7), {"axis": 1} | it, FOR_VARIATIONS) for it in self.variations)
        if not backward:
            yield Setup((1, _LONG), {"axis": -1}, ["long"])

    def inputs(
        self, setup: Setup, kind: str, fmt: Format, rng: Generator, backward: bool
    ) -> Sequence[Array]:
        return [draw(kind, setup.shape, fmt, rng)]

    def grad_out(self, result: Array, kind: str, fmt: Format, rng: Generator) -> Array:
        """If the gradient reads x, it is x that has the kind."""
        kind = "ordinary" if self.gradient_reads else kind
        return draw(kind, result.shape, format_of(result.dtype), rng)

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
        if call.x.size == 0:
            return super().expect_results(case)
        return [of_sum(row_sum(call.x, call.axis, call.keepdims, self.is_average), call.dtype)]

    def expect_gradients(self, grad_out: Array, case: Case) -> Expected:
        call = self.bind(*case.inputs, **case.args)
        rows = Rows(call.x, call.axis, call.keepdims)
        column = rows.column(grad_out, result_dtype(call.x, call.dtype))
        divisor = max(rows.length, 1) if self.is_average else 1
        return [of_sum(Sum(column, rows.like_x, divisors=divisor), call.x.dtype)]


class _Nonlinear(_Reduction, Analysed):
    """Its formulas take a matrix, and reduce each row."""

    @abstractmethod
    def of_rows(self, x: Ball, call: Call) -> Ball: ...

    @abstractmethod
    def gradient_of_rows(self, dy: Ball, x: Ball, call: Call) -> Ball: ...

    def result_dtype(self, call: Call) -> Any:
        return result_dtype(call.x, getattr(call, "dtype", None))

    def result_in(self, arithmetic: Arithmetic, call: Call) -> Ball:
        rows = Rows(call.x, call.axis, call.keepdims)
        return self.of_rows(arithmetic.of(rows.matrix(call.x)), call).reshape(rows.shape)

    def gradients_in(self, arithmetic: Arithmetic, dy: Array, call: Call) -> Mapping[str, Ball]:
        rows = Rows(call.x, call.axis, call.keepdims)
        column, x = rows.column(dy, self.result_dtype(call)), rows.matrix(call.x)
        dx = self.gradient_of_rows(arithmetic.of(column), arithmetic.of(x), call)
        return {"x": dx.moved(rows.like_x)}


class _Dispersion(_Nonlinear):
    kinds = (*FOR_SUMS, *FOR_OFFSETS, "level")
    long_kinds = ("ordinary", *FOR_MOMENTS)
    weak_spots = SPOTS_OF_MOMENTS
    variations = ({"correction": 0}, {"correction": 2.5})

    def of_rows(self, x: Ball, call: Call) -> Ball:
        variance = norms.variance(x, call.correction)
        return variance if self.exact is var else variance.sqrt()

    def gradient_of_rows(self, dy: Ball, x: Ball, call: Call) -> Ball:
        if self.exact is var:
            return norms.variance_grad(dy, x, call.correction)
        return norms.deviation_grad(dy, x, call.correction, call.x.dtype)

    def paddle_options(self, call: Call) -> Arguments:
        offered(call.correction in (0, 1), "this correction")
        return {"unbiased": bool(call.correction)}


class _VectorNorm(_Nonlinear):
    variations = ({"ord": 1}, {"ord": math.inf})
    torch_name = paddle_name = "linalg.vector_norm"

    def of_rows(self, x: Ball, call: Call) -> Ball:
        return norms.vector_norm(x, call.ord)

    def gradient_of_rows(self, dy: Ball, x: Ball, call: Call) -> Ball:
        return norms.vector_norm_grad(dy, x, call.ord, self.result_dtype(call))

    def paddle_options(self, call: Call) -> Arguments:
        return {"p": float(call.ord)}

    def in_jax(self, jax: Any, call: Call) -> Any:
        norm = jax.numpy.linalg.vector_norm
        return norm(call.x, axis=call.axis, keepdims=call.keepdims, ord=call.ord)

    def in_onnxruntime(self, run: Function, call: Call) -> Any:
        offered(call.ord in (1, 2), "this order")
        arrays = [call.x, np.array(_axes(call), np.int64)]
        return run(f"ReduceL{call.ord:.0f}", arrays, [call.x.dtype], keepdims=int(call.keepdims))[0]


class _LogSumExp(_Nonlinear):
    kinds = ("ordinary", "ones", "wide", "ties", "special", "masked", *FOR_OFFSETS)
    long_kinds = ("ordinary", "low", "far", *FOR_BLOCKS)
    weak_spots = SPOTS_OF_SCORES
    onnx_name = "ReduceLogSumExp"

    def of_rows(self, x: Ball, call: Call) -> Ball:
        return scores.normalised(x, 1).logsumexp

    def gradient_of_rows(self, dy: Ball, x: Ball, call: Call) -> Ball:
        return scores.logsumexp_grad(dy, x, call.x.dtype)


class _CumSum(_Reduction):
    gradient_reads = ()

    def setups(self, fmt: Format, rng: Generator, backward: bool) -> Iterator[Setup]:
        yield Setup((3, 75), {"axis": -1}, FOR_SUMS)
        yield Setup((5, 37), {"axis": 0}, FOR_VARIATIONS)
        yield Setup((2, 9, 3), {"axis": 1}, FOR_VARIATIONS)
        yield Setup((2, 300), {"axis": 1}, ["positive"])
        yield Setup((_LONG,), {"axis": 0}, FOR_LONG_SUMS)

    def expect_results(self, case: Case) -> Sequence[Expectation]:
        total = running_sum(case.inputs[0], case.args["axis"], 1)
        return [of_sum(total, case.args.get("dtype"))]

    def expect_gradients(self, grad_out: Array, case: Case) -> Expected:
        return [of_sum(running_sum(grad_out, case.args["axis"], -1), case.inputs[0].dtype)]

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
