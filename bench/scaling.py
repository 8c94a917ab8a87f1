"""How the named workloads scale, in bfloat16: to ten times the size, and from one thread to two."""

import ctypes
import dataclasses
import re
import statistics
from functools import partial
from pathlib import Path
from typing import Any

import torch

from contenders import Call, Problem, plain_copy, with_halfulp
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
    return _resident_bytes("VmHWM") - before - getattr(result, "nbytes", 0)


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


def main() -> None:
    print("growth: the time for each element at ten times the size, over that at the usual size")
    results = []
    for row in rows_of(named_workloads()):
        if row.dtype == "bfloat16":
            results.append(measure(Problem.of(row)))
            print(*(f"{name} {value:5.2f} " for name, value in results[-1].items()), row)
    print()
    for name in results[0]:
        values = [result[name] for result in results]
        mean = (statistics.mean if "%" in name else statistics.geometric_mean)(values)
        print(f"{name}: {mean:.2f} in the mean, from {min(values):.2f} to {max(values):.2f}")
    relative = [result["growth"] / result["the copy's"] for result in results]
    print(f"growth over the copy's: above 1 in {sum(r > 1 for r in relative)} of {len(relative)}")
    print(f"rows, and at most {max(relative):.2f}")


if __name__ == "__main__":
    main()
