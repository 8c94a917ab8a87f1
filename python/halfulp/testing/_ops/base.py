"""What the harness must know of an op: its cases, and what each of them should give."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from .. import _oracle as oracle
from .._case import LAYOUTS, Case, gradient_args
from .._expectation import Expectation, of_sum
from .._oracle.formats import Array, Format, format_of
from .._values import FOR_SUMS, draw

Shape = tuple[int, ...]
Choices = Mapping[str, Sequence[Any]]


@dataclass(frozen=True)
class Setup:
    """A shape, with the channels first, and arguments. Each of `kinds` of values makes a case."""

    shape: Shape
    args: Mapping[str, Any] = field(default_factory=dict)
    kinds: Sequence[str] = FOR_SUMS
    extra: Any = None  # whatever else the op's `inputs` needs


class Sample(NamedTuple):
    case: Case
    kind: str


class Op(ABC):
    directions: tuple[str, ...] = ("forward", "backward")
    layouts: tuple[str, ...] = LAYOUTS

    def __init__(self, name: str) -> None:
        self.name = name

    @abstractmethod
    def setups(self, fmt: Format, rng: Generator, backward: bool) -> Iterator[Setup]: ...

    def inputs(
        self, setup: Setup, kind: str, fmt: Format, rng: Generator, backward: bool
    ) -> Sequence[Array]:
        return [draw("ordinary" if backward else kind, setup.shape, fmt, rng)]

    def expect_result(self, case: Case) -> Expectation:
        return Expectation(getattr(oracle, self.name)(*case.inputs, **case.args))

    def expect_gradient(self, grad_out: Array, case: Case) -> Expectation:
        gradient = getattr(oracle.grad, self.name)
        return of_sum(gradient.describe(grad_out, *case.inputs, **gradient_args(case.args)))

    def result_like(self, case: Case) -> Array:
        """An array of the result's shape and dtype. Raises `ValueError` for an invalid case."""
        return self.expect_result(case).rounded

    def call(self, fn: Callable[..., Any], arrays: Sequence[Any], args: Mapping[str, Any]) -> Any:
        return fn(*arrays, **args)

    def allows(self, case: Case) -> bool:
        """Whether a valid case that the harness derived from another may reach the kernel."""
        return True

    def parameters(self) -> dict[str, Any]:
        """The default of each argument that is no array; `Parameter.empty` if it is required."""
        parameters = inspect.signature(getattr(oracle, self.name)).parameters
        arrays = ("x", "y", "mask", "like")
        return {name: parameters[name].default for name in parameters if name not in arrays}

    def expect(self, case: Case) -> Expectation:
        if case.grad_out is None:
            return self.expect_result(case)
        return self.expect_gradient(case.grad_out, case)

    def samples(self, direction: str, fmt: Format, seed: int, only: Choices) -> Iterator[Sample]:
        backward = direction == "backward"
        rng = np.random.default_rng([seed, backward])
        for drafted in self.setups(fmt, rng, backward):
            setup = replace(drafted, args=self._narrow(drafted.args, only, rng))
            try:
                cases = [self._case(setup, kind, fmt, rng, backward) for kind in setup.kinds]
                result = self.result_like(cases[0])
            except ValueError:
                # Random arguments, and the caller's, need not fit the shape.
                if only or drafted.extra is RANDOM:
                    continue
                raise
            for case, kind in zip(cases, setup.kinds, strict=True):
                if backward:
                    case = replace(case, grad_out=self.grad_out(result, kind, fmt, rng))
                yield Sample(case, kind)

    def grad_out(self, result: Array, kind: str, fmt: Format, rng: Generator) -> Array:
        return draw(kind, result.shape, format_of(result.dtype), rng)

    def _case(self, setup: Setup, kind: str, fmt: Format, rng: Generator, backward: bool) -> Case:
        inputs = self.inputs(setup, kind, fmt, rng, backward)
        if is_channels_last(setup.args):
            inputs = [np.moveaxis(inputs[0], _channel_axis(setup.args), -1).copy()]
        return Case(inputs, setup.args)

    def _narrow(self, args: Mapping[str, Any], only: Choices, rng: Generator) -> dict[str, Any]:
        """Applies the caller's choices, and leaves out defaults so that `fn` need not take them."""
        defaults = self.parameters()
        args = defaults | dict(args)
        for name, choices in only.items():
            if not any(same_argument(args[name], choice) for choice in choices):
                args[name] = choices[int(rng.integers(len(choices)))]
        return {name: args[name] for name in args if not same_argument(args[name], defaults[name])}


RANDOM = object()  # as a setup's `extra`: drop the setup if it is invalid


def same_argument(a: Any, b: Any) -> bool:
    return np.array_equal(np.asarray(a, object), np.asarray(b, object))


def is_channels_last(args: Mapping[str, Any]) -> bool:
    return str(args.get("data_format")).upper().endswith("C")


def _channel_axis(args: Mapping[str, Any]) -> int:
    return 1 - len(args["data_format"])


def plain_layout(case: Case) -> Case:
    """The same call, on contiguous arrays with the channels first."""
    if not is_channels_last(case.args):
        return replace(case, layout="contiguous")

    def move(array: Array) -> Array:
        return np.moveaxis(array, -1, _channel_axis(case.args)).copy()

    args = {**case.args, "data_format": "NC" + case.args["data_format"][1:-1]}
    grad_out = None if case.grad_out is None else move(case.grad_out)
    return Case([move(case.inputs[0])], args, grad_out)
