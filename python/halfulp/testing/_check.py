"""`check`, and its companions for pytest."""

import itertools
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from . import _frameworks
from ._case import DTYPES, LAYOUTS, LEVELS, Case, arrays_of, direction_of, require_choice
from ._diagnose import diagnose
from ._failure import describe
from ._kernel import Kernel
from ._ops import OPS
from ._ops.base import Choices, Op, Sample
from ._ops.reference import Reference, ReferenceOp
from ._oracle.formats import FORMATS, dtype_name
from ._report import Outcome, Report, meets
from ._shrink import shrink
from ._survey import survey


def check(
    op: str | Reference,
    fn: Callable[..., Any],
    *,
    dtype: Any,
    level: str = "rounded",
    framework: str = "torch",
    device: str = "cpu",
    grad: Callable[..., Any] | bool = True,
    layout: str | None = None,
    only: Mapping[str, Sequence[Any]] | None = None,
    seed: int = 0,
    cases: Sequence[Case] | None = None,
) -> Report:
    """Checks a kernel's values, shapes, dtypes and gradients, and that it leaves its inputs alone.

    Args:
        op: the name of one of halfulp's ops, or a `Reference`.
        fn: the kernel, with the op's signature. It gets the arrays by position and the arguments
            that are not at their defaults by name. It may raise `NotImplementedError` for a case
            that it does not offer.
        dtype: float16 or bfloat16, as a name or any framework's object. uint16 means bfloat16,
            which NumPy arrays then hold as uint16, as Paddle's do.
        level: `"rounded"` demands the exact result, rounded once. `"fp32"` admits whatever a
            kernel may give that computes in float32 and rounds once to nearest.
        framework: whose arrays `fn` takes: `"numpy"`, `"torch"`, `"paddle"`, `"jax"`, or
            `"paddle-static"` for Paddle's static graphs.
        device: where those arrays are.
        grad: True checks the gradient through the framework's autograd, if it has one. A function
            `grad(grad_out, x, ...)` is checked in its place. False checks no gradient.
        layout: `"contiguous"`, `"channels_last"` or `"strided"`; by default, all three.
        only: for each argument named, the list of values that it may take.
        seed: picks the data and the random shapes.
        cases: to run in place of the harness's own.

    Raises:
        ValueError, TypeError: for a wrong argument. A fault of the kernel is never raised.
    """
    subject, held_as = _find(op), dtype_name(dtype)
    name = "bfloat16" if held_as == "uint16" else held_as
    require_choice("dtype", name, DTYPES)
    require_choice("level", level, LEVELS)
    if layout is not None:
        require_choice("layout", layout, LAYOUTS)
    if not callable(fn):
        raise TypeError(f"fn must be callable; got {fn!r}")
    if not (callable(grad) or isinstance(grad, bool)):
        raise TypeError(f"grad must be a function, True or False; got {grad!r}")
    if operator.index(seed) < 0:
        raise ValueError(f"seed must not be negative; got {seed}")
    _validate_only(subject, only := only or {})
    _validate_cases(subject, cases or [])

    arrays = _frameworks.load(framework, device, bfloat16_as_uint16=held_as == "uint16")
    kernel = Kernel(subject, arrays, fn, grad if callable(grad) else None)
    call = f"{op!r}, fn" if isinstance(op, str) else "reference, fn"
    call += f", dtype={held_as!r}, level={level!r}, framework={framework!r}"
    call += f", device={device!r}" * (device != "cpu")
    call += ", grad=grad" if callable(grad) else ", grad=False" * (not grad)

    def examine(direction: str) -> Outcome:
        if cases is None:
            samples = list(subject.samples(direction, FORMATS[name], seed, only))
            if only and not samples:
                raise ValueError(f"only={only} makes every case of {subject.name} invalid")
            found = survey(kernel, samples, [layout] if layout else subject.layouts)
        else:
            given = [Sample(case, "given") for case in cases if direction_of(case) == direction]
            found = survey(kernel, given, [layout] if layout else None)
        outcome = found.outcome()
        if meets(outcome.verdict, level):
            return outcome
        trial, cause = diagnose(kernel, found, level, fixed=only)
        if cases is None:
            trial = shrink(kernel, trial, level, fixed=[*only, "layout"] if layout else only)
        drawing = {"seed": seed, "layout": layout, "only": only or None}
        return replace(outcome, failure=describe(trial, level, cause, call, drawing))

    has_gradient = callable(grad) or (grad and arrays.has_autograd)
    with np.errstate(all="ignore"):  # the cases overflow and make NaN on purpose
        forward = examine("forward")
        backward = examine("backward") if has_gradient and len(subject.directions) > 1 else None
    return Report(op=subject.name, dtype=name, level=level, forward=forward, backward=backward)


def assert_correct(op: str | Reference, fn: Callable[..., Any], **options: Any) -> Report:
    """Runs `check` with the same arguments, and raises its report as an `AssertionError`."""
    __tracebackhide__ = True  # pytest then points at the caller
    report = check(op, fn, **options)
    if not report.passed:
        raise AssertionError(str(report))
    return report


def variants(op: str | Reference) -> list[tuple[str, str]]:
    """The op's `(dtype, layout)` pairs, for `pytest.mark.parametrize("dtype, layout", ...)`."""
    return list(itertools.product(DTYPES, _find(op).layouts))


def _find(op: str | Reference) -> Op:
    if isinstance(op, Reference):
        return ReferenceOp(op)
    require_choice("op, unless it is a Reference,", op, OPS)
    return OPS[op]


def _validate_only(op: Op, only: Choices) -> None:
    for name, choices in only.items():
        require_choice(f"an argument of {op.name} in only", name, op.parameters())
        if not isinstance(choices, list) or not choices:
            raise TypeError(f"only[{name!r}] must be a list of values; got {choices!r}")


def _validate_cases(op: Op, cases: Sequence[Case]) -> None:
    for case in cases:
        if not isinstance(case, Case) or not all(
            isinstance(x, np.ndarray) for x in arrays_of(case)
        ):
            raise TypeError(f"cases must hold Case objects of NumPy arrays; got {case!r}")
        require_choice("a case's layout", case.layout, LAYOUTS)
        require_choice(f"the direction of a case of {op.name}", direction_of(case), op.directions)
