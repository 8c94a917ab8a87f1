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
from contenders import CONTENDERS, Problem, with_halfulp
from rows import DTYPES, named_workloads, rows_of
from sweep import random_workloads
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


def label(result: Result) -> str:
    return " ".join(value for value in result.values() if isinstance(value, str))


def print_summary(results: list[Result], rival: str) -> None:
    """The geometric mean and the extremes of a rival's time over halfulp's, and the rows lost."""
    ratios = [
        (r["seconds"][rival] / r["seconds"]["halfulp"], r) for r in results if rival in r["seconds"]
    ]
    if not ratios:
        return
    ratios.sort(key=lambda pair: pair[0])
    if rival == "copy":
        ratios = [(1 / ratio, result) for ratio, result in reversed(ratios)]
    print(
        "\nhalfulp's time over a copy's" if rival == "copy" else f"\n{rival}'s time over halfulp's"
    )
    for dtype in (*DTYPES, "all"):
        if mine := [ratio for ratio, result in ratios if dtype in (result["dtype"], "all")]:
            mean = statistics.geometric_mean(mine)
            print(f"  {dtype:9} {mean:6.2f} in the geometric mean of {len(mine)} rows")
    shown = [pair for pair in ratios[1:-1] if pair[0] < 1 and rival in ("pytorch", "float32")]
    for ratio, result in [ratios[0], *shown, ratios[-1]]:
        print(f"  {ratio:16.2f} {label(result)}")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", nargs="+", choices=CONTENDERS, default=["pytorch", "copy"])
    parser.add_argument("--sweep", type=int, metavar="N", help="N random workloads, for the named")
    parser.add_argument("--seed", type=int, default=0, help="of the sweep")
    parser.add_argument("--only", default="", help="a regular expression that selects rows")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--no-check", action="store_true", help="skip the check of the results")
    parser.add_argument("--json", type=Path, default=Path("build/bench.json"))
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    workloads = (
        list(random_workloads(options.seed, options.sweep)) if options.sweep else named_workloads()
    )
    names = ["halfulp", *options.against]
    print(machine())
    print("".join(f"{name:>11}" for name in names), " milliseconds")
    results = []
    for row in rows_of(workloads):
        if not re.search(options.only, str(row)):
            continue
        problem = Problem.of(row)
        if not options.no_check:
            verify(problem)
        calls = {"halfulp": with_halfulp(problem)}
        calls |= {name: call for name in options.against if (call := CONTENDERS[name](problem))}
        seconds = interleaved(calls, options.rounds)
        results.append({**row.key, "seconds": seconds})
        cells = (
            f"{1e3 * seconds[name]:11.3f}" if name in seconds else f"{'-':>11}" for name in names
        )
        print("".join(cells), "", row, flush=True)
    for rival in options.against:
        print_summary(results, rival)
    options.json.parent.mkdir(parents=True, exist_ok=True)
    options.json.write_text(json.dumps({"machine": machine(), "results": results}, indent=1))


if __name__ == "__main__":
    main()
