"""Summarises the layers against the project's goals for speed."""

import operator
from statistics import geometric_mean

from products.rows import HALVES
from products.summary import GOALS_HEADING, parts, print_figure, ratios_of
from scaling import FACTOR
from summary import Result, label


def _chosen(results: list[Result], goals: tuple[str, ...], dtypes: tuple[str, ...]) -> list[Result]:
    return [it for it in results if it["goal"] in goals and it["dtype"] in dtypes]


def _print_times(title: str, results: list[Result], rival: str, *goals: float) -> None:
    if results:
        print(title)
    for name, part in parts(results, [*HALVES, "float32"]):
        print_figure(f"{name}, mean", ratios_of(part, "halfulp", rival), geometric_mean, *goals)
    print_figure("worst row", ratios_of(results, "halfulp", rival), max)


def print_speeds(results: list[Result], rivals: list[str]) -> None:
    print(GOALS_HEADING)
    rows = _chosen(results, ("rows",), HALVES)
    if speeds := ratios_of(rows, "pytorch", "halfulp"):
        print("rows: speed over PyTorch in the same half dtype")
    for name, part in parts(rows, HALVES):
        ratios = ratios_of(part, "pytorch", "halfulp")
        print_figure(f"{name}, mean", ratios, geometric_mean, 1.2, 2, operator.ge)
    print_figure("worst row", speeds, min, 0.5, 1, operator.ge)

    title = "time over PyTorch's float32"
    attention = _chosen(results, ("attention", "decoding"), HALVES)
    _print_times(f"attention: {title}", attention, "pytorch32", 3, 1.5)
    decoding = _chosen(results, ("decoding",), HALVES)
    _print_times(f"attention with one query: {title}", decoding, "pytorch32", 1.2)
    for goals in [("rows",), ("attention", "decoding")]:
        singles = _chosen(results, goals, ("float32",))
        _print_times(f"{goals[0]} in float32: {title}", singles, "pytorch", 3, 1.5)

    if losses := sorted((it for it in speeds if it[0] < 1), key=lambda it: it[0]):
        print("rows that are slower than PyTorch in the same half dtype")
    for speed, result in losses:
        print(f"  {speed:43.2f}   {label(result)}")


def print_cliffs(results: list[Result], rivals: list[str]) -> None:
    print(GOALS_HEADING)
    print("time on other data, over that on normal data, in the worst row")
    for kind in dict.fromkeys((it["family"], it["data"], it["limit"]) for it in results):
        mine = [it for it in results if (it["family"], it["data"], it["limit"]) == kind]
        print_figure(" ".join(kind[:2]), ratios_of(mine, "halfulp", "usual"), max, kind[2])


def print_growth(results: list[Result], rivals: list[str]) -> None:
    print("\nat ten times the size: the time for each element over the usual one, and the MiB of")
    print("memory beyond the results, at the usual size and at this one")
    for ratio, result in ratios_of(results, "halfulp", "usual"):
        usual, large = result["extra MiB"]
        print(f"  {ratio / FACTOR:7.2f}{usual:9.1f}{large:9.1f}   {label(result)}")
