"""The small cases of tests/data/cases.jsonl, whose answers come from rational arithmetic."""

import builtins
import json
from dataclasses import dataclass
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest


@dataclass(frozen=True)
class KnownCase:
    name: str
    op: str
    inputs: tuple  # x, then y or mask; none for eye
    args: dict
    dy: np.ndarray | None
    record: dict

    def verify(self, library):
        """Asserts the case's answers of `library`, a module with halfulp's ops and `grad`."""
        forward = getattr(library, self.op)
        if "error" in self.record:
            with pytest.raises(getattr(builtins, self.record["error"])):
                forward(*self.inputs, **self.args)
            return
        result = forward(*self.inputs, **self.args)
        if "expect_indices" in self.record:
            result, indices = result
            self._assert_equal(indices, "expect_indices", np.int64)
        if self.op in ("isclose", "allclose"):
            self._assert_equal(np.asarray(result), "expect", bool)
        else:
            self._assert_equal(result, "expect", self.args.get("dtype", self.record["dtype"]))
        if self.dy is not None:
            args = {name: value for name, value in self.args.items() if name != "return_mask"}
            gradient = getattr(library.grad, self.op)(self.dy, *self.inputs, **args)
            self._assert_equal(gradient, "expect_grad", self.record["dtype"])

    def _assert_equal(self, got, key, dtype):
        assert got.dtype == _dtype(dtype)
        expected = _array(self.record[key], np.float64)
        np.testing.assert_array_equal(got.astype(np.float64), expected, strict=True)


def _dtype(name):
    return np.dtype(ml_dtypes.bfloat16 if name == "bfloat16" else name)


def _array(description, dtype):
    if isinstance(description, dict):
        description = np.full(description["shape"], description["fill"])
    # Each listed value is exact in its dtype, so this conversion does not round.
    return np.array(description, np.float64).astype(_dtype(dtype))


def _parse(line):
    record = json.loads(line)
    dtypes = {"x": record["dtype"], "y": record["dtype"], "mask": bool}
    inputs = tuple(_array(record[key], dtype) for key, dtype in dtypes.items() if key in record)
    args = record["args"] | ({"dtype": record["dtype"]} if record["op"] == "eye" else {})
    dy = _array(record["dy"], record["dtype"]) if "dy" in record else None
    return KnownCase(record["name"], record["op"], inputs, args, dy, record)


_PATH = Path(__file__).parents[1] / "data" / "cases.jsonl"
KNOWN_CASES = [_parse(line) for line in _PATH.read_text().splitlines()]

each_known_case = pytest.mark.parametrize("case", KNOWN_CASES, ids=lambda case: case.name)
