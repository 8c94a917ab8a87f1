"""How the named workloads scale, in bfloat16: to ten times the size, and from one thread to two."""

import argparse
import ctypes
import dataclasses
import re
import statistics
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import torch

from contenders import Call, Problem, plain_copy, with_halfulp
from products.rows import ProductRow
from products.rows import rows_of as product_rows
from rows import channels_last, named_workloads, rows_of
from timing import interleaved

FACTOR = 10


def enlarged(problem: Problem) -> Problem:
    """With its first axis repeated."""
    row = problem.row

    def repeated(array: torch.Tensor) -> torch.Tensor:
        longer = torch.cat([array] * FACTOR)
        return channels_last(longer) if row.layout == "last" else longer

    length, *rest = row.workload["shape"]
    row = dataclasses.replace(row, workload=row.workload | {"shape": [FACTOR * length, *rest]})
    dy = None if problem.dy is None else repeated(problem.dy)
    return Problem(row, [repeated(array) for array in problem.inputs], dy)


def _resident_bytes(field: str) -> int:
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def extra_memory(call: Call) -> int:
    """How far a call raises the process's memory at its peak, less its result."""
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = _resident_bytes("VmRSS")
    result = call()
    results = result if isinstance(result, tuple) else [result]
    return _resident_bytes("VmHWM") - before - sum(getattr(it, "nbytes", 0) for it in results)


def on_one_thread(call: Call) -> Any:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    call()
    torch.set_num_threads(threads)


def measure(problem: Problem) -> dict[str, float]:
    large = enlarged(problem)
    calls = {
        "small": with_halfulp(problem),
        "one thread": partial(on_one_thread, with_halfulp(problem)),
        "small copy": plain_copy(problem),
        "large": with_halfulp(large),
        "large copy": plain_copy(large),
    }
    # The heap may still grow in the first rounds, which the median must outvote.
    seconds = interleaved(calls, rounds=7)
    return {
        "growth": seconds["large"] / seconds["small"] / FACTOR,
        "the copy's": seconds["large copy"] / seconds["small copy"] / FACTOR,
        "threads' gain": seconds["one thread"] / seconds["small"],
        "extra memory %": 100 * max(extra_memory(calls["large"]), 0) / large.bytes_moved(),
    }


def enlarged_product(row: ProductRow) -> ProductRow:
    """With more rows or a larger batch. A decoding row stays one, and gets more columns."""
    label = "n" if row.has_one_row else row.labels[1][0]
    shapes = [
        [
            length * (FACTOR if axis == label else 1)
            for axis, length in zip(axes, shape, strict=True)
        ]
        for axes, shape in zip(row.labels[1:], row.shapes, strict=False)
    ]
    return dataclasses.replace(row, workload=row.workload | {"shapes": shapes})


def extra_mebibytes(call: Call) -> float:
    """The call runs on new threads, since the old ones may have kept their scratch memory."""
    with ThreadPoolExecutor(1) as pool:
        return max(pool.submit(extra_memory, call).result(), 0) / 2**20


def measure_product(row: ProductRow) -> dict[str, float]:
    small, large = (with_halfulp(it.problem()) for it in (row, enlarged_product(row)))
    extra = {"extra MiB": extra_mebibytes(small), "extra MiB at ten times": extra_mebibytes(large)}
    calls = {"large": large, "small": small, "one thread": partial(on_one_thread, small)}
    seconds = interleaved(calls, rounds=3)
    return {
        "growth": seconds["large"] / seconds["small"] / FACTOR,
        "threads' gain": seconds["one thread"] / seconds["small"],
        **extra,
    }


def report(
    rows: Iterable[Any], only: str, figures: Callable[[Any], dict[str, float]]
) -> list[dict[str, float]]:
    results = []
    for row in rows:
        if row.dtype == "bfloat16" and re.search(only, str(row)):
            results.append(figures(row))
            print(
                *(f"{name} {value:5.2f} " for name, value in results[-1].items()), row, flush=True
            )
    print()
    for name in results[0] if results else ():
        values = [result[name] for result in results]
        mean = (statistics.mean if "extra" in name else statistics.geometric_mean)(values)
        print(f"{name}: {mean:.2f} in the mean, from {min(values):.2f} to {max(values):.2f}")
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--family", choices=["memory", "products"], help="by default, both")
    parser.add_argument("--only", default="", help="a regular expression that selects rows")
    options = parser.parse_args()
    print("growth: the time for each element at ten times the size, over that at the usual size")
    if options.family != "products":
        rows = rows_of(named_workloads())
        results = report(rows, options.only, lambda row: measure(Problem.of(row)))
        if relative := [result["growth"] / result["the copy's"] for result in results]:
            above = f"above 1 in {sum(r > 1 for r in relative)} of {len(relative)} rows"
            print(f"growth over the copy's: {above}, and at most {max(relative):.2f}\n")
    if options.family != "memory":
        report(product_rows(named_workloads("products")), options.only, measure_product)


if __name__ == "__main__":
    main()
