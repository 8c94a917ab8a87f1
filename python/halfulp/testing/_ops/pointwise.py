"""The entry of a pointwise function. Each function is a row of the table in functions.py."""

import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import numpy as np
from numpy.random import Generator

from .._case import Case
from .._expectation import (
    FEW_FLOAT32_ULPS,
    FLOAT32_MAX,
    FLOAT32_TINY,
    Bound,
    Expectation,
    Expected,
    as_float64,
)
from .._oracle.convert import cast
from .._oracle.formats import Array, Format
from .._oracle.pointwise import as_real, with_parameters
from .._oracle.sums import check_grad_out
from .._values import FOR_ELEMENTS, draw
from .base import Arguments, Call, Function, Op, Setup, Typical, offered

# A function of x, of the formula's exact value y at x, and of the op's parameters. x and y are
# float64 arrays.
Rule = Callable[..., Any]


@dataclass(frozen=True)
class Formula:
    """A function or its derivative.

    Attributes:
        mpfr: the formula in gmpy2's operations, for every x including NaN and the infinities. It
            has the op's signature, and must not lose more than 8 bits, which a test checks.
        fp32_error: the absolute error that level "fp32" allows before the last rounding.
        fp32_overflows: where a float32 kernel may overflow, so that an infinity or NaN is excused.
        fp32_peak: for a derivative, the most by which a kernel may multiply dy on the way.
        has_two_terms: whether a kernel may multiply dy into each term of the product rule. An
            infinite dy may then give NaN.
        from_result: for a derivative that a kernel may take from the function's rounded result y,
            that formula.
        wide_scale: None if halfulp rounds correctly in float64 too. Otherwise its error there is
            below 2^-48 times this, before the last rounding.
    """

    mpfr: Callable[..., Any]
    fp32_error: Rule = lambda x, y, **_: FEW_FLOAT32_ULPS * np.abs(y) + FLOAT32_TINY
    fp32_overflows: Rule = lambda x, y, **_: np.abs(y) > FLOAT32_MAX
    fp32_peak: Rule = lambda x, y, **_: 0
    has_two_terms: bool = False
    from_result: Rule | None = None
    wide_scale: Rule | None = None


class Pointwise(Op):
    """The entry of a function of one array, whose gradient is `grad_out * derivative(x)`.

    `torch`, `paddle` and `jax` give that framework's function as a path below its top module, and
    `onnx` names the operator. `variants` lists parameters other than the defaults, and JAX and ONNX
    take those only if the function `has_standard_parameters`. `workload` says what the benchmark of
    memory-bound ops fills x with, if it has the op. A function that `is_model` stands for the
    others in the slower tests.
    """

    gradient_reads = ("x",)

    def __init__(
        self,
        name: str,
        *,
        value: Formula,
        derivative: Formula,
        variants: Sequence[Arguments] = (),
        torch: str | None = None,
        paddle: str | None = None,
        jax: str | None = None,
        onnx: str | None = None,
        workload: str | None = None,
        is_model: bool = False,
        has_standard_parameters: bool = True,
    ) -> None:
        # Many tests use a model's values, so those are kept. All functions' would take 500 MB.
        keep = functools.cache(with_parameters) if is_model else with_parameters

        def exact(x: Array, *positional: Any, **named: Any) -> Array:
            args = self._normalised(x, *positional, **named)
            return keep(value.mpfr, **args).times(np.ones_like(x), x)

        def exact_grad(grad_out: Array, x: Array, *positional: Any, **named: Any) -> Array:
            check_grad_out(grad_out, x, x.shape)
            args = self._normalised(x, *positional, **named)
            return keep(derivative.mpfr, **args).times(grad_out, x)

        super().__init__(name, exact, exact_grad)
        exact.__signature__ = inspect.signature(value.mpfr)  # type: ignore[attr-defined]
        self.value, self.derivative, self.variants = value, derivative, [{}, *variants]
        self.torch_name, self.paddle_name, self.jax_name, self.onnx_name = torch, paddle, jax, onnx
        self.is_quick, self.has_standard_parameters = is_model, has_standard_parameters
        if workload:
            self.workloads = [{"name": name, "shape": [1 << 22], "data": workload, "args": {}}]

    def _normalised(self, *positional: Any, **named: Any) -> Arguments:
        """All the parameters, as floats and as strings in lower case."""
        given = vars(self.bind(*positional, **named))
        return {
            name: given[name].lower() if isinstance(default, str) else as_real(given[name])
            for name, default in self.parameters().items()
        }

    def setups(self, fmt: Format, rng: Generator, backward: bool) -> Iterator[Setup]:
        for shape in ((7,), (5, 20), (2, 3, 5, 67)):
            yield Setup(shape, kinds=FOR_ELEMENTS)
        edges = [0.0, -0.0, 1, 2, -1, -2, np.inf, -np.inf, np.nan]
        kinds = ("negative", "wide") if backward else ("wide",)
        for args in self.variants:
            if args:
                yield Setup((5, 20), args, FOR_ELEMENTS)
            patterns = rng.choice(1 << 16, 1 << 13) if backward else np.arange(1 << 16)
            for x in (cast(np.array(edges), fmt.dtype), fmt.from_bits(patterns)):
                yield Setup(x.shape, args, kinds, extra=x)

    def inputs(
        self, setup: Setup, kind: str, fmt: Format, rng: Generator, backward: bool
    ) -> Sequence[Array]:
        if setup.extra is not None:
            return [setup.extra]
        return [draw("ordinary" if backward else kind, setup.shape, fmt, rng)]

    def result_like(self, case: Case) -> Array:
        return case.inputs[0]

    def expect_results(self, case: Case) -> Sequence[Expectation]:
        args = self._normalised(*case.inputs, **case.args)

        def derive_bound() -> Bound:
            x = as_float64(case.inputs[0])
            y = self.exact(x, **args)
            overflows = np.isfinite(x) & self.value.fp32_overflows(x, y, **args)
            return Bound(y, self.value.fp32_error(x, y, **args), overflows)

        return [Expectation(self.exact(*case.inputs, **args), derive_bound)]

    def expect_gradients(self, grad_out: Array, case: Case) -> Expected:
        args = self._normalised(*case.inputs, **case.args)

        def derive_bound() -> Bound:
            dy, x = as_float64(grad_out), as_float64(case.inputs[0])
            slope = self.exact_grad(np.ones(x.shape), x, **args)
            error = np.abs(dy) * self.derivative.fp32_error(x, slope, **args) + FLOAT32_TINY
            overflows = np.isfinite(x) & self.derivative.fp32_overflows(x, slope, **args)
            peak = np.abs(dy) * self.derivative.fp32_peak(x, slope, **args)
            overflows |= np.isfinite(dy) & (peak > FLOAT32_MAX)
            overflows |= np.isinf(dy) & self.derivative.has_two_terms
            rule = self.derivative.from_result
            other = rule and functools.partial(self._from_result, rule, case, args, slope, error)
            return Bound(dy * slope, error, overflows, derive_other=other)

        return [Expectation(self.exact_grad(grad_out, *case.inputs, **args), derive_bound)]

    def _from_result(
        self, rule: Rule, case: Case, args: Arguments, slope: Array, error: Array
    ) -> Bound:
        """The bound of a gradient from any result that the forward pass may have given."""
        (x,), dy = case.inputs, as_float64(np.asarray(case.grad_out))
        results = self.expect_results(case)[0].bound.ends(x.dtype)
        first, last = (dy * rule(as_float64(x), y, **args) for y in results)
        middle = (first + last) / 2
        error = error + np.abs(last - middle) + FEW_FLOAT32_ULPS * np.abs(middle)
        return Bound(middle, error, unbounded=np.isfinite(dy * slope) & ~np.isfinite(middle))

    def in_torch(self, fn: Function, call: Call) -> Function:
        args = {name: getattr(call, name) for name in self.parameters()}
        return (lambda x: fn(x, **args)) if args else fn

    def _numbers(self, call: Call) -> Arguments:
        """The parameters as Paddle and JAX spell them, where a choice of formula is a flag."""
        given = {name: getattr(call, name) for name in self.parameters()}
        return {k: it != "none" if isinstance(it, str) else float(it) for k, it in given.items()}

    def _standard(self, call: Call, args: Arguments) -> Arguments:
        if self.has_standard_parameters:
            return args
        for name, default in self.parameters().items():
            offered(getattr(call, name) == default, name)
        return {}

    def in_paddle(self, fn: Function, call: Call) -> Any:
        return fn(call.x, **self._numbers(call))

    def in_jax(self, jax: Any, call: Call) -> Any:
        offered(self.jax_name, self.name)
        function = attrgetter(str(self.jax_name))(jax)
        return function(call.x, **self._standard(call, self._numbers(call)))

    def in_onnxruntime(self, run: Function, call: Call) -> Any:
        offered(self.onnx_name, self.name)
        attributes = self._standard(call, self._normalised(**vars(call)))
        return run(self.onnx_name, [call.x], [call.x.dtype], **attributes)[0]

    def typical_calls(self, x: Array) -> list[Typical]:
        return [Typical(self.name, {"x": x, **self.variants[-1]}, for_drop_in=self.is_quick)]

    def small_calls(self, normal: Callable[..., Array]) -> list[Arguments]:
        return [{"x": normal(2, 3, 5), **self.parameters()}]
