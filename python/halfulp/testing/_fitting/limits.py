"""Finds which cases a kernel refuses, and reshapes those so that it takes them.

A refusal is a failed `assert`, or any other exception that a change of the case's form cures. A
form is a case but for its values. So an exception that only some values cause is always a fault.
So is a crash that only a batch's length causes, or one in the gradient of a result that was given.
"""

import itertools
import math
import re
import traceback
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from .._case import Case, size_of
from .._kernel import Kernel
from .._ops.base import Op, Sample
from .._oracle.convert import cast
from .._oracle.formats import FORMATS, Array
from .._reshape import taken, validated
from .._survey import Survey
from .._text import describe_error, listed
from .._trial import Trial

# A reshaped case has at most this many elements, so that the oracle stays quick.
_MOST_ELEMENTS = 1 << 17
# After this many forms for which no change worked, only changes that have worked are tried.
_MOST_VAIN_SEARCHES = 3


@dataclass(frozen=True)
class _Change:
    """A change of form. Each also gives the floating arrays one dtype.

    Attributes:
        has_plain_numbers: whether each argument that is a list becomes its first number, and
            an `axis` of None the last axis.
        rank: the number of axes of the first array, and of those that had as many.
        multiples: the lengths of each array's last axis, and of the one before, go up to these.
        has_powers_of_two: whether those lengths go on up to powers of two.
        has_equal_rows: whether the axes before the last get one length.
        has_one_rank: whether all the arrays get `rank`. A vector after the first becomes a column.
        keeps_channels: whether the axes that come or go are those after the second. A loss's
            classes then follow its scores.
        fixed: the arguments that stay as they are.
    """

    has_plain_numbers: bool = False
    rank: int | None = None
    multiples: tuple[int, int] = (1, 1)
    has_powers_of_two: bool = False
    has_equal_rows: bool = False
    has_one_rank: bool = False
    keeps_channels: bool = False
    fixed: Collection[str] = field(default=(), kw_only=True)

    def __call__(self, op: Op, case: Case) -> Case | None:
        draft = self.draft(op, case)
        changed = draft and validated(op, draft)
        return changed if changed and size_of(changed) <= 2 * _MOST_ELEMENTS else None

    def draft(self, op: Op, case: Case) -> Case | None:
        """The case with its inputs changed. It may be invalid."""
        first = case.inputs[0]
        inputs = [cast(x, first.dtype) if x.dtype.name in FORMATS else x for x in case.inputs]
        for i, x in enumerate(inputs if self.rank else ()):
            if self.keeps_channels:
                is_classes = x.dtype.kind == "i" and x.ndim == first.ndim - 1
                if is_classes or not i or x.shape == first.shape != first.shape[:1]:
                    batched = x if first.ndim > 1 else x[None]
                    inputs[i] = _with_rank(batched.T, (self.rank or 0) - is_classes).T
            elif self.has_one_rank or x.ndim == first.ndim:
                is_column = self.has_one_rank and i and x.ndim == 1
                inputs[i] = _with_rank(x[:, None] if is_column else x, self.rank or 0)
        args = dict(case.args)
        is_of_all = (op.parameters() | args).get("axis", 0) is None
        if self.has_plain_numbers and is_of_all and "axis" not in self.fixed:
            args["axis"] = -1
        for name, value in args.items():
            if (
                self.has_plain_numbers
                and isinstance(value, list | tuple)
                and name not in (*op.implied, *self.fixed)
            ):
                args[name] = value[0] if value else value
        rng, lengths = np.random.default_rng(0), self._lengths(inputs)
        if sum(math.prod(lengths.get(n) or n for n in x.shape) for x in inputs) > _MOST_ELEMENTS:
            return None
        # New slices repeat old ones, so the values keep their kind, and indices stay in range.
        picks = {n: np.r_[:n, rng.integers(n, size=longer - n)] for n, longer in lengths.items()}
        inputs = [
            taken(x, {i: picks[n] for i, n in enumerate(x.shape) if n in picks}) for x in inputs
        ]
        return replace(case, inputs=inputs, args=args)

    def _lengths(self, inputs: Sequence[Array]) -> dict[int, int]:
        """The new length for each old one. Axes that were equally long stay so."""
        lengths: dict[int, int] = {}
        rows = max((x.shape[-2] for x in inputs if x.ndim > 1), default=0) * self.has_equal_rows
        for x in inputs:
            for n, multiple, least in zip(x.shape[::-1], self.multiples, (0, rows), strict=False):
                longer = -(-max(n, least) // multiple) * multiple
                if self.has_powers_of_two and multiple > 1:
                    longer = 1 << (longer - 1).bit_length()
                if longer > lengths.get(n, n) and n:
                    lengths[n] = longer
        return lengths


def _changes(fixed: Collection[str]) -> Iterator[_Change]:
    """The smallest first."""
    yield _Change()
    multiples = [(1, 1), (16, 1), (16, 16), (64, 1), (64, 16), (64, 64), (64, 128), (128, 128)]
    either = (False, True)
    for each, *flags, rank in itertools.product(multiples, either, either, (None, 2, 3, 4)):
        change = _Change(True, rank, each, *flags, fixed=fixed)
        yield change
        if rank:
            yield replace(change, has_one_rank=True)
            yield replace(change, keeps_channels=True)


def _with_rank(x: Array, rank: int) -> Array:
    return x[(0,) * (x.ndim - rank)] if x.ndim > rank and x.size else x[(None,) * (rank - x.ndim)]


def _form(case: Case) -> str:
    return repr(([(x.shape, x.dtype.name) for x in case.inputs], case.args))


def _kinds(case: Case) -> tuple[str, ...]:
    """Whether each array is floating, integer or boolean."""
    return tuple("floating" if x.dtype.name in FORMATS else x.dtype.kind for x in case.inputs)


def _has_foreign_array(case: Case, accepted: Collection[Sequence[str]]) -> bool:
    """Whether the kernel takes one of the case's arrays, but never in that kind."""
    for i, kind in enumerate(_kinds(case)):
        if (known := {it[i] for it in accepted if i < len(it)}) and kind not in known:
            return True
    return False


def _with_ones(case: Case) -> Case:
    inputs = [np.ones_like(x) if x.dtype.name in FORMATS else x for x in case.inputs]
    dy = None if case.grad_out is None else np.ones_like(case.grad_out)
    return replace(case, inputs=inputs, grad_out=dy)


def _origin(error: BaseException) -> str:
    """This is the same for the exceptions of one check, whatever numbers they quote."""
    lines = [line for _, line in traceback.walk_tb(error.__traceback__)]
    words = re.findall("[A-Za-z]+", describe_error(error))
    return repr((lines[-1:], words))


def _shapes(case: Case) -> str:
    return listed([str(x.shape) for x in case.inputs])


class Limits:
    """What a kernel refuses in one direction.

    `layout` is the one in which it is tried, and the arguments in `fixed` keep their values.
    """

    def __init__(self, kernel: Kernel, layout: str, fixed: Collection[str]) -> None:
        self.kernel, self.layout, self.fixed = kernel, layout, fixed
        self.refused = 0
        self.notes: dict[str, str] = {}  # There is one for each limit and what came of it.
        self._worked: list[_Change] = []
        self._cured: set[str] = set()  # These are the origins of exceptions.
        self._vain_searches = 0

    def fitted(self, samples: Sequence[Sample]) -> list[Sample]:
        """The samples that the kernel takes, some of them reshaped, and those that show a fault."""
        examples = {_form(case): case for case, _ in reversed(samples)}
        errors = {form: self._refusal(case) for form, case in reversed(examples.items())}
        # An adapter declines some cases that no reshaping can help, and a search would be slow.
        if 4 * sum(it is None for it in errors.values()) >= len(errors):
            errors = {k: it for k, it in errors.items() if not isinstance(it, NotImplementedError)}
        # A kernel may take only boolean masks, or only classes as targets.
        accepted = {_kinds(examples[form]) for form, it in errors.items() if it is None}
        foreign = {
            form
            for form, it in errors.items()
            if (_may_be_refusal(it) or isinstance(it, IndexError))
            and _has_foreign_array(examples[form], accepted)
        }
        cures = {
            form: self._cure(examples[form], it)
            for form, it in errors.items()
            if it and form not in foreign
        }

        fitted = []
        for case, kind in samples:
            form = _form(case)
            error, cure = errors.get(form), cures.get(form)
            if error is None or not (cure or form in foreign or self._is_left_out(case, error)):
                fitted.append(Sample(case, kind))
                continue
            self.refused += 1
            refusal = f"The kernel refused shapes like {_shapes(case)}"
            if form in foreign:
                refusal += f" in {listed([x.dtype.name for x in case.inputs])}"
            refusal += f" with {dict(case.args)}" * bool(case.args)
            refusal += f" ({describe_error(error)})"
            if changed := cure and cure(self.kernel.op, case):
                fitted.append(Sample(changed, kind))
                text = (
                    f"{refusal}. Such cases ran in a form that it takes, here {_shapes(changed)}."
                )
                self.notes.setdefault(f"reshaped {_origin(error)}", text)
            else:
                text = f"{refusal}. Such cases were left out."
                self.notes.setdefault(f"left out {_origin(error)}", text)
        return fitted

    def without_refusals(self, found: Survey) -> Survey:
        """Counts the refused cases as not offered, with those that only their layout made raise."""
        trials = []
        for trial in found.trials:
            error = trial.breach and trial.breach.__cause__
            is_laid_out = trial.case.layout != self.layout
            if _may_be_refusal(error) and is_laid_out and not self._error(trial.case):
                assert error
                text = (
                    f"The kernel refused arrays that are not contiguous ({describe_error(error)})."
                )
                self.notes.setdefault("layout", text)
            elif _is_promoted(trial):
                text = "Cases whose float32 weights made the result float32 were left out."
                self.notes.setdefault("promotion", text)
            else:
                trials.append(trial)
        not_offered = found.not_offered + self.refused + len(found.trials) - len(trials)
        return replace(found, trials=trials, not_offered=not_offered)

    def _is_left_out(self, case: Case, error: BaseException) -> bool:
        """Whether it met an assertion, or is too large for a change that cured its exception."""
        is_too_large = any(it.draft(self.kernel.op, case) is None for it in self._worked)
        return isinstance(error, AssertionError) or (is_too_large and _origin(error) in self._cured)

    def _error(self, case: Case) -> BaseException | None:
        return self.kernel.error(replace(case, layout=self.layout))

    def _refusal(self, case: Case) -> BaseException | None:
        """The case's exception, unless that is a fault whatever a change of form may do."""
        error = self._error(case)
        if error is None or isinstance(error, NotImplementedError):
            return error
        is_of_gradient = case.grad_out is not None and not self._error(replace(case, grad_out=None))
        if is_of_gradient and not isinstance(error, AssertionError):
            return None
        return error if self._error(_with_ones(case)) else None

    def _is_cured_by_less_work(self, case: Case, changed: Case) -> bool:
        """Whether the axes that `changed` lacks are harmless too if they have one slice each."""
        pairs = zip(case.inputs, changed.inputs, strict=True)
        inputs = [x[(slice(1),) * (x.ndim - new.ndim) + (...,)] for x, new in pairs]
        control = validated(self.kernel.op, replace(case, inputs=inputs))
        return control is not None and not self._error(control)

    def _cure(self, case: Case, error: BaseException) -> _Change | None:
        if not (_may_be_refusal(error) or isinstance(error, IndexError)):
            return None
        searches = self._vain_searches < _MOST_VAIN_SEARCHES
        tried = {_form(case)}
        for change in [*self._worked, *(_changes(self.fixed) if searches else ())]:
            # An IndexError comes from an axis that is absent, or else from reading past an end.
            grows = change.multiples != (1, 1) or change.has_equal_rows
            if isinstance(error, IndexError) and grows:
                continue
            draft = change.draft(self.kernel.op, case)
            if draft and _form(draft) not in tried:
                tried.add(_form(draft))
                if (changed := change(self.kernel.op, case)) and not self._error(changed):
                    is_stated = isinstance(error, AssertionError)
                    if not is_stated and self._is_cured_by_less_work(case, changed):
                        return None
                    self._worked += [change] * (change not in self._worked)
                    self._cured.add(_origin(error))
                    return change
        self._vain_searches += 1
        return None


def _is_promoted(trial: Trial) -> bool:
    """`weight * x.to(dtype)`, as in Llama's norm, has the dtype of a float32 weight."""
    is_of_dtype = trial.breach is not None and trial.breach.cause == "wrong dtype"
    has_wide_weight = any(x.dtype == np.float32 for x in trial.case.inputs[1:])
    is_result = trial.case.grad_out is None
    return is_of_dtype and has_wide_weight and is_result and trial.got.dtype == np.float32


def _may_be_refusal(error: Any) -> bool:
    """These are what checks of arguments raise, in Python and in the frameworks' C++."""
    return isinstance(error, AssertionError | RuntimeError | TypeError | ValueError)
