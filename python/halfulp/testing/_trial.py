"""One case, run and judged."""

from dataclasses import dataclass, field

import numpy as np

from ._case import Case
from ._expectation import Expectation, as_float64
from ._kernel import ContractError, Kernel
from ._oracle.formats import FORMATS, Array, ordinals


def _nothing() -> Array:
    return np.zeros(0, bool)


@dataclass(frozen=True)
class Trial:
    """After a `breach`, the masks are empty, and so is `got` unless only its shape is wrong."""

    case: Case
    expectation: Expectation
    got: Array = field(default_factory=_nothing)
    misrounded: Array = field(default_factory=_nothing)
    beyond_float32: Array = field(default_factory=_nothing)
    overflows: int = 0
    breach: ContractError | None = None

    def bad(self, level: str) -> Array:
        return self.misrounded if level == "rounded" else self.beyond_float32

    def fails(self, level: str) -> bool:
        return self.breach is not None or bool(self.bad(level).any())

    def ulps(self) -> Array:
        """How many representable values each element is off: NaN where that means nothing."""
        expected = self.expectation.rounded
        if self.breach or expected.dtype.name not in FORMATS:
            return np.full(self.misrounded.shape, np.nan)
        steps = np.abs(as_float64(ordinals(self.got)) - as_float64(ordinals(expected)))
        has_nan = np.isnan(as_float64(self.got)) | np.isnan(as_float64(expected))
        return np.where(self.misrounded, np.where(has_nan, np.nan, steps), 0)


def attempt(kernel: Kernel, case: Case, expectation: Expectation) -> Trial | None:
    """None if the kernel does not offer the case."""
    try:
        return judge(case, expectation, kernel.run(case))
    except NotImplementedError:
        return None
    except ContractError as breach:
        return Trial(case, expectation, breach=breach)


def judge(case: Case, expectation: Expectation, outputs: list[Array]) -> Trial:
    indices = expectation.indices
    parts = [expectation] if indices is None else [expectation, Expectation(indices)]
    if len(outputs) != len(parts):
        detail = f"got {len(outputs)} results, expected {len(parts)}"
        return Trial(case, expectation, breach=ContractError("wrong number of results", detail))
    trials = [_judge_output(case, part, got) for part, got in zip(parts, outputs, strict=True)]
    return max(trials, key=lambda trial: trial.fails("fp32"))


def _judge_output(case: Case, expectation: Expectation, got: Array) -> Trial:
    for name in ("dtype", "shape"):
        actual, expected = getattr(got, name), getattr(expectation.rounded, name)
        if actual != expected:
            breach = ContractError(f"wrong {name}", f"got {name} {actual}, expected {expected}")
            return Trial(case, expectation, got, breach=breach)
    misrounded = expectation.misrounded(got)
    beyond, overflows = expectation.beyond_float32(got) if misrounded.any() else (misrounded, 0)
    return Trial(case, expectation, got, misrounded, beyond, overflows)
