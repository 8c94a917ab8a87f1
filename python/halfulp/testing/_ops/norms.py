"""The entries of the norms."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.random import Generator

from .._case import Case, is_channels_last
from .._expectation import Expectation, Expected
from .._oracle.formats import FORMATS, Array, Format
from .._oracle.norms import (
    Norm,
    batch_norm,
    exact_functions,
    group_norm,
    instance_norm,
    layer_norm,
    rms_norm,
    weight_norm,
)
from .._values import FOR_LONG_SUMS, FOR_OFFSETS, FOR_SUMS, FOR_VARIATIONS, draw
from .base import Arguments, Call, Function, Op, Setup, Shape, Typical, offered
from .products.base import ordinary_like

_EVERY_KIND = (*FOR_SUMS, *FOR_OFFSETS)
_ORDINARY = ("ordinary",)
# A running sum of this many ones stops growing in bfloat16.
_LONG = 300
_NO_RUNNING = {"running_mean": None, "running_var": None}


class _Norm(Op):
    """A setup's `extra` is the shape of the arrays after x, their number, and any other dtype."""

    arrays: tuple[str, ...] = ("x", "weight", "bias")
    gradient_reads: tuple[str, ...] = ("x", "weight", "running_mean", "running_var")
    has_float32_bound = False

    def __init__(self, describe: Callable[..., Norm]) -> None:
        super().__init__(describe.__name__, *exact_functions(describe))
        self.describe = describe
        self.torch_name = f"nn.functional.{self.name}"

    def inputs(
        self, setup: Setup, kind: str, fmt: Format, rng: Generator, backward: bool
    ) -> Sequence[Array]:
        shape, count, *other = setup.extra
        own = FORMATS[other[0]] if other else fmt
        # With weights of one, a constant dy has a gradient of exactly zero.
        parameters = "ones" if backward and kind == "ones" else "ordinary"
        x = draw("ordinary" if backward else kind, setup.shape, fmt, rng)
        arrays = {name: draw(parameters, shape, own, rng) for name in self.arrays[1 : 1 + count]}
        return [x, *(np.abs(it) if name == "running_var" else it for name, it in arrays.items())]

    def expect_gradients(self, grad_out: Array, case: Case) -> Expected:
        gradients = self.call_gradient(self.exact_grad, grad_out, case.inputs, case.args)
        return [Expectation(it) for it in gradients if it is not None]

    def result_like(self, case: Case) -> Array:
        norm: Norm = self.call(self.describe, case.inputs, case.args)
        return np.zeros_like(norm.x)

    def allows(self, case: Case) -> bool:
        """A kernel may not write its inputs, as training does with the running statistics."""
        norm = self.call(self.describe, case.inputs, case.args)
        return bool(norm.is_frozen or not norm.running)


def _require_channels_first(call: Call) -> None:
    offered(not is_channels_last(vars(call)), "a channels-last data_format")


def _require_one_dtype(call: Call) -> None:
    dtypes = {str(it.dtype) for it in vars(call).values() if hasattr(it, "dtype")}
    offered(len(dtypes) == 1, "a mix of dtypes")


class _OfLastAxes(_Norm):
    def _setup(
        self, shape: Shape, kinds: Sequence[str], count: int = 2, *dtype: str, **args: Any
    ) -> Setup:
        args = {"normalized_shape": [shape[-1]]} | args
        return Setup(shape, args, kinds, (tuple(args["normalized_shape"]), count, *dtype))

    def setups(self, fmt: Format, rng: Generator, backward: bool) -> Iterator[Setup]:
        yield self._setup((3, 11), _EVERY_KIND)
        yield self._setup((2, 2, 5), FOR_VARIATIONS, 0, eps=1e-12)
        yield self._setup((2, 3, 4), _ORDINARY, 1, normalized_shape=[3, 4], eps=0.5)
        yield self._setup((4, 9), _ORDINARY, 2, "float32")
        yield self._setup((3, 1), ["wide"])
        yield self._setup((2, 71), _ORDINARY)
        yield self._setup((_LONG, 2) if backward else (_LONG,), FOR_LONG_SUMS)

    def typical_calls(self, x: Array) -> list[Typical]:
        parameters = {name: ordinary_like(x)(x.shape[-1]) for name in self.arrays[1:]}
        return [Typical(self.name, {"x": x, "normalized_shape": x.shape[-1:], **parameters}, False)]

    def small_calls(self, normal: Callable[..., Array]) -> list[Arguments]:
        parameters = {name: normal(5) for name in self.arrays[1:]}
        return [{"x": normal(2, 3, 5), "normalized_shape": [5], **parameters, "eps": 1e-3}]

    def in_torch(self, fn: Function, call: Call) -> Function:
        shape, eps = np.ravel(call.normalized_shape).tolist(), call.eps
        return lambda x, *parameters: fn(x, shape, *parameters, eps=eps)


class LayerNorm(_OfLastAxes):
    paddle_name = "nn.functional.layer_norm"

    def __init__(self) -> None:
        super().__init__(layer_norm)

    def in_onnxruntime(self, run: Function, call: Call) -> Any:
        offered(call.weight is not None, "a norm without a weight")
        _require_one_dtype(call)
        arrays = [it for it in (call.x, call.weight, call.bias) if it is not None]
        options = {"axis": -np.size(call.normalized_shape), "epsilon": call.eps}
        return run("LayerNormalization", arrays, [call.x.dtype], **options)[0]


class RmsNorm(_OfLastAxes):
    arrays = ("x", "weight")

    def __init__(self) -> None:
        super().__init__(rms_norm)


class _OfChannels(_Norm):
    # The arguments that every call needs, if it is to take x's own statistics.
    usual: Arguments

    def _setup(
        self, shape: Shape, kinds: Sequence[str], count: int = 2, *dtype: str, **args: Any
    ) -> Setup:
        return Setup(shape, self.usual | args, kinds, (shape[1:2], count, *dtype))

    def setups(self, fmt: Format, rng: Generator, backward: bool) -> Iterator[Setup]:
        yield self._setup((2, 4, 5), _EVERY_KIND)
        yield self._setup((2, 2, 2, 3), FOR_VARIATIONS, 0, eps=1e-12)
        yield self._setup((2, 6, 2, 2), _ORDINARY, 1, data_format="NHWC", eps=0.5)
        yield self._setup((3, 4, 3), _ORDINARY, 2, "float32")
        yield self._setup((1, 2, 71), _ORDINARY)
        yield self._setup((1, 2, _LONG), FOR_LONG_SUMS)

    def typical_calls(self, x: Array) -> list[Typical]:
        normal = ordinary_like(x)
        parameters = {"weight": normal(x.shape[1]), "bias": normal(x.shape[1])}
        usual = self.usual | ({"num_groups": 1} if "num_groups" in self.usual else {})
        return [Typical(self.name, {"x": x, **usual, **parameters}, False)]

    def small_calls(self, normal: Callable[..., Array]) -> list[Arguments]:
        arrays = {"x": normal(2, 4, 3), "weight": normal(4), "bias": normal(4)}
        return [arrays | self.usual | {"eps": 1e-3, "data_format": "NCL"}]


class GroupNorm(_OfChannels):
    paddle_name = "nn.functional.group_norm"

    def __init__(self) -> None:
        super().__init__(group_norm)
        self.usual = {"num_groups": 2}

    def in_torch(self, fn: Function, call: Call) -> Function:
        _require_channels_first(call)
        groups, eps = call.num_groups, call.eps
        return lambda x, weight=None, bias=None: fn(x, groups, weight, bias, eps)

    def in_paddle(self, fn: Function, call: Call) -> Any:
        _require_channels_first(call)
        return fn(call.x, call.num_groups, epsilon=call.eps, weight=call.weight, bias=call.bias)


class _WithRunning(_OfChannels):
    arrays = ("x", "weight", "bias", "running_mean", "running_var")

    def __init__(self, describe: Callable[..., Norm], switch: str) -> None:
        """`switch` names the argument that chooses x's own statistics."""
        super().__init__(describe)
        self.switch = switch
        self.usual = _NO_RUNNING | {switch: True}

    def setups(self, fmt: Format, rng: Generator, backward: bool) -> Iterator[Setup]:
        yield from super().setups(fmt, rng, backward)
        yield Setup((2, 3, 5), {self.switch: False}, FOR_VARIATIONS, ((3,), 4))
        yield Setup((2, 3, 2, 2), {self.switch: False}, _ORDINARY, ((3,), 4, "float32"))

    def small_calls(self, normal: Callable[..., Array]) -> list[Arguments]:
        (training,) = super().small_calls(normal)
        running = {"running_mean": normal(4), "running_var": np.abs(normal(4))}
        return [training | {"momentum": 0.5}, training | running | {self.switch: False}]

    def in_torch(self, fn: Function, call: Call) -> Function:
        _require_channels_first(call)
        options = (getattr(call, self.switch), call.momentum, call.eps)

        def function(x: Any, weight: Any = None, bias: Any = None, *running: Any) -> Any:
            return fn(x, *(running or (None, None)), weight, bias, *options)

        return function


class WeightNorm(_Norm):
    arrays = gradient_reads = ("v", "g")

    def __init__(self) -> None:
        super().__init__(weight_norm)
        self.torch_name = "_weight_norm"

    def setups(self, fmt: Format, rng: Generator, backward: bool) -> Iterator[Setup]:
        yield Setup((3, 11), {}, _EVERY_KIND, ((3, 1), 1))
        yield Setup((2, 3, 4), {"axis": 1}, FOR_VARIATIONS, ((1, 3, 1), 1))
        yield Setup((5, 3), {"axis": 1}, _ORDINARY, ((1, 3), 1))
        yield Setup((3, 4), {"axis": None}, _ORDINARY, ((), 1))
        yield Setup((1, _LONG), {}, FOR_LONG_SUMS, ((1, 1), 1))

    def typical_calls(self, x: Array) -> list[Typical]:
        g = ordinary_like(x)(1, x.shape[1], 1, 1)
        return [Typical(self.name, {"v": x, "g": g, "axis": 1}, False)]

    def small_calls(self, normal: Callable[..., Array]) -> list[Arguments]:
        return [{"v": normal(2, 3, 5), "g": normal(1, 3, 1), "axis": 1}]

    def in_torch(self, fn: Function, call: Call) -> Function:
        axis = -1 if call.axis is None else call.axis
        return lambda v, g: fn(v, g, axis)


NORMS = [
    LayerNorm(),
    RmsNorm(),
    GroupNorm(),
    _WithRunning(instance_norm, "use_input_stats"),
    _WithRunning(batch_norm, "training"),
    WeightNorm(),
]
