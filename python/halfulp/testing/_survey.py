"""Runs all the cases of one direction, and sums up."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ._case import Case
from ._kernel import Kernel
from ._ops.base import Sample
from ._report import Outcome
from ._trial import Trial, attempt


@dataclass
class Survey:
    trials: list[Trial] = field(default_factory=list)
    ordinary: list[Trial] = field(default_factory=list)  # those of `trials` on ordinary data
    not_offered: int = 0

    def verdict(self) -> str:
        if not self.trials:
            return "missing"
        for level in ("rounded", "fp32"):
            if not any(trial.fails(level) for trial in self.trials):
                return level
        return "wrong"

    def outcome(self) -> Outcome:
        elements = sum(trial.misrounded.size for trial in self.ordinary)
        misrounded = sum(int(trial.misrounded.sum()) for trial in self.ordinary)
        return Outcome(
            verdict=self.verdict(),
            cases=len(self.trials),
            not_offered=self.not_offered,
            ordinary_misrounded=misrounded / elements if elements else None,
            ordinary_worst_ulps=_worst_ulps(self.ordinary),
            worst_ulps=_worst_ulps(self.trials),
            float32_overflows=sum(trial.overflows for trial in self.trials),
        )


def survey(kernel: Kernel, samples: Iterable[Sample], layouts: Sequence[str] | None) -> Survey:
    """Runs each sample in each of `layouts`, or with None in its own."""
    result = Survey()
    for case, kind in samples:
        expectation = kernel.op.expect(case)
        for laid_out in _in_layouts(kernel, case, layouts or [case.layout]):
            if (trial := attempt(kernel, laid_out, expectation)) is None:
                result.not_offered += 1
                continue
            result.trials.append(trial)
            if kind == "ordinary":
                result.ordinary.append(trial)
    return result


def _in_layouts(kernel: Kernel, case: Case, layouts: Sequence[str]) -> list[Case]:
    distinct = layouts if kernel.framework.has_strides else ["contiguous"]
    return [replace(case, layout=layout) for layout in distinct]


def _worst_ulps(trials: Sequence[Trial]) -> int | None:
    worst = np.nan
    for trial in trials:
        worst = np.fmax.reduce(trial.ulps(), axis=None, initial=worst)
    return None if np.isnan(worst) else int(worst)
