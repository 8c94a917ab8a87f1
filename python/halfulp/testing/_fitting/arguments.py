"""Gives a kernel halfulp's signature, and narrows the cases to the arguments that it takes."""

import contextlib
import copy
import functools
from collections.abc import Iterable, Sequence
from inspect import Parameter
from typing import Any

import numpy as np

from .._case import Case
from .._frameworks.base import Framework
from .._ops.base import Arguments, Choices, Function, Op, Sample, same_argument
from .._oracle.formats import FORMATS
from .._reshape import validated, with_arrays
from .._text import listed
from . import names
from .signature import is_module, is_positional, is_required, parameters_of

_ANYTHING = [
    Parameter("arrays", Parameter.VAR_POSITIONAL),
    Parameter("others", Parameter.VAR_KEYWORD),
]


class Adapted:
    """`fn`, to be called as the op is. A gradient function takes `grad_out` before the rest.

    Attributes:
        only: the caller's choices, and one value for each argument that `fn` does not take.
        writes_output: whether `fn` writes into an array that it is given.
    """

    def __init__(
        self,
        op: Op,
        fn: Function,
        framework: Framework,
        only: Choices,
        parameters: Sequence[Parameter],
        is_gradient: bool,
    ) -> None:
        self.op, self.fn, self.framework, self.is_gradient = op, fn, framework, is_gradient
        self.label = "grad" if is_gradient else "fn"
        built_in = _built_in(op, fn)
        if is_gradient and parameters and is_positional(parameters[0]):
            parameters = parameters[1:]
        bound = getattr(fn, "keywords", {}) if isinstance(fn, functools.partial) else {}
        self.parameters = [it for it in parameters if it.name not in built_in.keys() & bound]
        self.meanings = names.match(op, self.parameters, may_have_output=not is_gradient)
        self._require_meanings()
        self.writes_output = names.OUTPUT in self.meanings.values()
        kinds = {it.kind for it in self.parameters}
        self.takes_more_arrays = Parameter.VAR_POSITIONAL in kinds
        self.takes_any_name = Parameter.VAR_KEYWORD in kinds
        # A module gets the harness's arrays as attributes, in place of its own.
        self.attributes = _attributes(op, fn, self.meanings.values())

        taken = {*self.meanings.values(), *self.attributes.values()}
        taken |= set(op.arrays if self.takes_more_arrays else ())
        taken |= set(op.result_options if is_gradient else ())
        own = dict(built_in.values())
        self.lacking = [
            name
            for name in op.signature.parameters
            if name not in taken and (name in own or not self.takes_any_name)
        ]
        self.assumed: Arguments = {}
        self.only = dict(only)
        for name in self.lacking:
            if name not in (*op.arrays, *op.implied):
                self._fix(name, own)

    @classmethod
    def readings(
        cls, op: Op, fn: Function, framework: Framework, only: Choices, is_gradient: bool = False
    ) -> list["Adapted"]:
        """The ways to call `fn`. If it has no signature, there are several, the likeliest first."""
        parameters = parameters_of(fn)
        readings = [cls(op, fn, framework, only, parameters or _ANYTHING, is_gradient)]
        order = ["grad_out"] * is_gradient + names.likely_parameters(op)
        for count in range(len(order), is_gradient, -1) if parameters is None else ():
            leading = [Parameter(it, Parameter.POSITIONAL_ONLY) for it in order[:count]]
            with contextlib.suppress(TypeError, ValueError):  # The op or `only` needs more.
                readings.append(cls(op, fn, framework, only, leading, is_gradient))
        return readings

    def _require_meanings(self) -> None:
        for parameter in self.parameters:
            if is_required(parameter) and parameter.name not in self.meanings:
                raise TypeError(
                    f"{self.label} needs {parameter.name!r}, which is not a parameter of "
                    f"{self.op.name}({', '.join(self.op.signature.parameters)}). Give it one of "
                    f"those names, or a value, as in functools.partial({self.label}, "
                    f"{parameter.name}=...)"
                )

    def _fix(self, name: str, own: Arguments) -> None:
        """Chooses the one value of an argument that `fn` does not take."""
        if len(self.only.get(name, ())) > 1:
            raise ValueError(
                f"{self.label} does not take {name}, so only[{name!r}] must be the one value that "
                f"it has built in; got {self.only[name]}"
            )
        if name not in self.only:
            value = own.get(name, self.op.parameters()[name])
            if value is Parameter.empty:
                raise TypeError(
                    f"{self.label} does not take {name}, which {self.op.name} needs. Add that "
                    f"parameter, or say which value is built in, as in only={{{name!r}: [...]}}"
                )
            self.only[name], self.assumed[name] = [value], value

    def notes(self) -> list[str]:
        notes = []
        arrays = [it for it in self.lacking if it in self.op.arrays and not self.is_gradient]
        if arrays or self.assumed:
            values = [f"no {name}" for name in arrays]
            values += [f"{name}={value!r}" for name, value in self.assumed.items()]
            notes.append(f"Since {self.label} takes no others, every case has {listed(values)}.")
        if "ignore_index" in self.assumed:
            notes.append("No row is ignored. For such rows, pass only={'ignore_index': [-100]}.")
        guesses = [
            f"{it.name} as {self.meanings[it.name]}"
            for it in self.parameters
            if it.name in self.meanings and names.is_guess(it, self.meanings[it.name])
        ]
        if guesses:
            notes.append(f"The parameters of {self.label} were read so: {listed(guesses)}.")
        return notes

    def notes_on_given(self, cases: Iterable[Case]) -> list[str]:
        """The caller's cases are not narrowed, so they may hold what `fn` cannot be given."""
        lost = set()
        for case in cases:
            values = self.assumed | dict(case.args)
            lost |= {
                name for name, it in self.assumed.items() if not same_argument(values[name], it)
            }
            if not self.is_gradient:
                lost |= self.op.name_inputs(case.inputs, case.args).keys() & self.lacking
        return [f"{self.label} does not take {name}, which a case gives." for name in lost]

    def fitted(self, samples: Iterable[Sample]) -> list[Sample]:
        """The samples without the arrays that `fn` lacks, and with those that it needs."""
        cases = ((self._fitted(case), kind) for case, kind in samples)
        return [Sample(case, kind) for case, kind in cases if case]

    def _fitted(self, case: Case) -> Case | None:
        op = self.op
        for name, value in op.implied_args(case.inputs[0], {}).items():
            if name in self.lacking and not same_argument(case.args[name], value):
                return None
        if "ignore_index" in self.assumed and "ignored rows" in op.traits(case):
            return None
        given = op.name_inputs(case.inputs, case.args)
        # A gradient function may leave out the arrays that it does not read.
        arrays = {k: x for k, x in given.items() if self.is_gradient or k not in self.lacking}
        if any(is_required(op.signature.parameters[name]) for name in given.keys() - arrays):
            return None
        needed = {self.meanings[it.name] for it in self.parameters if is_required(it)}
        needed = ({*self.attributes.values(), *needed} & set(op.arrays)) - arrays.keys()
        if needed:
            neutral = op.spelled_out(op.call(op.bind, case.inputs, case.args))
            arrays |= {name: neutral[name] for name in needed if name in neutral}
        return (
            case if arrays.keys() == given.keys() else validated(op, with_arrays(op, case, arrays))
        )

    def __call__(self, *leading: Any, **named: Any) -> Any:
        positional = list(leading[: self.is_gradient])
        given = self.op.signature.bind(*leading[self.is_gradient :], **named).arguments
        values = vars(self.op.bind(**given)) if self.meanings or self.attributes else {}
        if self.writes_output:
            arrays = {name: given[name] for name in self.op.arrays if name in given}
            arrays = {k: x for k, x in arrays.items() if isinstance(x, self.framework.array_type)}
            args = {name: value for name, value in given.items() if name not in arrays}
            values[names.OUTPUT] = _new_output(self.op, self.framework, arrays.values(), args)

        keywords: Arguments = {}
        skipped: list[Parameter] = []
        for parameter in self.parameters:
            if (value := self._value(parameter, given, values)) is Parameter.empty:
                skipped += [parameter] * is_positional(parameter)
            elif parameter.kind is Parameter.POSITIONAL_ONLY:
                positional += [*(it.default for it in skipped), value]
                skipped = []
            elif is_positional(parameter) and not skipped:
                positional.append(value)
            else:
                keywords[parameter.name] = value
        passed = {*self.meanings.values(), *self.attributes.values(), *self.lacking}
        rest = [name for name in given if name not in passed]
        while self.takes_more_arrays and rest and rest[0] not in named and not skipped:
            positional.append(given[rest.pop(0)])
        keywords |= {name: given[name] for name in rest}

        fn = self.fn
        if self.attributes:
            fn = copy.copy(fn)
            vars(fn).update({attribute: values[it] for attribute, it in self.attributes.items()})
        result = fn(*positional, **keywords)
        return values[names.OUTPUT] if self.writes_output else result

    def _value(self, parameter: Parameter, given: Arguments, values: Arguments) -> Any:
        """What to pass for a parameter of `fn`, or `Parameter.empty` to leave it its default."""
        if (meaning := self.meanings.get(parameter.name)) is None:
            return Parameter.empty
        value = values[meaning]
        if parameter.name.lower() in names.NEGATED:
            return not value
        if meaning not in given and meaning != names.OUTPUT:
            if type(parameter.default) is type(value) and parameter.default == value:
                return Parameter.empty
            if value is None and meaning not in self.op.arrays:
                return self.op.spelled_out(self.op.bind(**given)).get(meaning)
        return value


def with_output(op: Op, fn: Function, framework: Framework, count: int) -> Function:
    """For an op of `count` arrays and nothing else: `fn`, with an output if it needs one."""
    required = [it for it in parameters_of(fn) or () if is_required(it)]
    output = names.output_among(required[::-1], is_left_over=True)
    if output is None or len(required) != count + 1:
        return fn

    def kernel(*inputs: Any) -> Any:
        out, at = _new_output(op, framework, inputs, {}), required.index(output)
        if is_positional(output):
            fn(*inputs[:at], out, *inputs[at:])
        else:
            fn(*inputs, **{output.name: out})
        return out

    return kernel


def _new_output(op: Op, framework: Framework, inputs: Iterable[Any], args: Arguments) -> Any:
    """It is full of NaN, so that an element which the kernel does not write is wrong."""
    like = op.result_like(Case([framework.fetch(x) for x in inputs], args))
    return framework.place(
        np.full(like.shape, np.nan if like.dtype.name in FORMATS else 1, like.dtype)
    )


def _built_in(op: Op, fn: Any) -> dict[str, tuple[str, Any]]:
    """What a partial or a module has fixed: by its own name, the op's name and the value."""
    held = fn.keywords if isinstance(fn, functools.partial) else vars(fn) if is_module(fn) else {}
    found = {}
    for name, value in held.items():
        meaning = names.meaning_of(name, op.parameters())
        if meaning and meaning not in op.implied:
            found[name] = meaning, not value if name.lower() in names.NEGATED else value
    return found


def _attributes(op: Op, fn: Any, passed: Iterable[str]) -> dict[str, str]:
    """The attributes of a module that hold an array or its shape, with the op's name for each."""
    if not is_module(fn):
        return {}
    found = {name: name for name in op.implied if hasattr(fn, name)}
    for array in set(op.arrays) - set(passed):
        holders = (it for it in names.spellings_of(array) if hasattr(getattr(fn, it, 0), "shape"))
        if holder := next(holders, None):
            found[holder] = array
    return found
