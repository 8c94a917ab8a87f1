"""Times halfulp against its rivals and a plain copy. `make bench` runs this."""

import argparse
import json
import platform
import re
import statistics
from pathlib import Path
from typing import Any

import torch

import halfulp
from contenders import CONTENDERS, Problem
from rows import DTYPES, named_workloads, rows_of
from timing import interleaved
from verify import verify

Result = dict[str, Any]


def machine() -> dict[str, Any]:
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return {
        "processor": processor[1] if processor else platform.machine(),
        "threads": torch.get_num_threads(),
        "target": halfulp.cpu_target(),
        "halfulp": halfulp.__version__,
        "pytorch": torch.__version__,
    }


def speedups(results: list[Result], rival: str) -> list[float]:
    return [r["seconds"][rival] / r["seconds"]["halfulp"] for r in results if rival in r["seconds"]]


def print_summary(results: list[Result]) -> None:
    for dtype in DTYPES:
        mine = [result for result in results if result["dtype"] == dtype]
        if ratios := speedups(mine, "pytorch"):
            print(
                f"{dtype}: {statistics.geometric_mean(ratios):.2f}x PyTorch on {len(ratios)} rows, "
                f"worst {min(ratios):.2f}x"
            )
    over_copy = [1 / ratio for ratio in speedups(results, "copy")]
    print(f"{statistics.geometric_mean(over_copy):.2f}x a copy's time, worst {max(over_copy):.2f}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="a regular expression that selects rows")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--no-check", action="store_true", help="skip the check of the results")
    parser.add_argument("--json", type=Path, default=Path("build/bench.json"))
    options = parser.parse_args()

    print(machine())
    print(f"{'':46}{'halfulp ms':>11}{'PyTorch ms':>11}{'copy ms':>9}{'speed-up':>10}{'/ copy':>8}")
    results = []
    for row in rows_of(named_workloads()):
        if not re.search(options.only, str(row)):
            continue
        problem = Problem.of(row)
        if not options.no_check:
            verify(problem)
        calls = {name: call for name, make in CONTENDERS.items() if (call := make(problem))}
        seconds = interleaved(calls, options.rounds)
        results.append({**row.key, "seconds": seconds})
        ours, theirs, copy = (1e3 * seconds.get(name, float("nan")) for name in CONTENDERS)
        times = f"{ours:11.3f}{theirs:11.3f}{copy:9.3f}"
        print(f"{row!s:46}{times}{theirs / ours:10.2f}{ours / copy:8.2f}", flush=True)
    print_summary(results)
    options.json.parent.mkdir(parents=True, exist_ok=True)
    options.json.write_text(json.dumps({"machine": machine(), "results": results}, indent=1))


if __name__ == "__main__":
    main()
