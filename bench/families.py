"""The parts of the benchmark. Each has its own rows, rivals and summary."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import contenders
import products.contenders
import products.data
import products.rows
import products.summary
import products.sweep
import products.verify
import rows
import summary
import sweep
import verify
from contenders import Call, Problem
from rows import Row, Workload


@dataclass(frozen=True)
class Family:
    """`choices` gives names to lists of rivals. Every family has "default"."""

    workloads: list[Workload]
    random_workloads: Callable[[int, int], Iterator[Workload]]
    rows_of: Callable[[list[Workload]], Iterator[Row]]
    problem: Callable[[Any], Problem]
    verify: Callable[[Problem], None]
    contenders: Mapping[str, Callable[[Problem], Call | None]]
    choices: Mapping[str, list[str]]
    print_summary: Callable[[list[summary.Result], list[str]], None]
    # What the summary needs to know of a row, beside its key and its times.
    facts: Callable[[Any], dict[str, Any]] = field(default=lambda row: {})

    def rivals(self, names: list[str]) -> list[str] | None:
        """The contenders that these names stand for; None if the family lacks one."""
        listed = [rival for name in names for rival in self.choices.get(name, [name])]
        return list(dict.fromkeys(listed)) if set(listed) <= self.contenders.keys() else None


FAMILIES = {
    "memory": Family(
        rows.named_workloads(),
        sweep.random_workloads,
        rows.rows_of,
        Problem.of,
        verify.verify,
        contenders.CONTENDERS,
        {"default": ["pytorch", "copy"]},
        summary.print_summary,
    ),
    "products": Family(
        [*rows.named_workloads("products"), *map(products.rows.square, (1024, 2048))],
        products.sweep.random_workloads,
        products.rows.rows_of,
        products.rows.ProductRow.problem,
        products.verify.verify,
        products.contenders.CONTENDERS,
        {
            "default": ["pytorch32", "peak", "read", "pytorch64", "pytorch"],
            "quick": ["pytorch32", "peak", "read"],
            "data": list(products.data.DATA),
        },
        products.summary.print_summary,
        lambda row: {"has_one_row": row.has_one_row, "is_square": "is_square" in row.workload},
    ),
}
