"""The cost of a call on a tiny tensor: halfulp's against PyTorch's own, in microseconds.

The other tables are for PyTorch's own calls, which `halfulp.torch.enable()` passes on or takes.
"""

import argparse
import timeit

import numpy as np
import torch
import torch.nn.functional as F
from rich.console import Console
from rich.table import Table

import halfulp

CALLS_A_TURN = 50

# Name, the input's shape, and the call in PyTorch's words and in halfulp's.
ROWS = [
    (name, (1, 2, *[4] * rank), f"F.{name}(x, 2)", f"halfulp.{name}(x, 2)")
    for family in ("max_pool", "avg_pool", "adaptive_max_pool", "adaptive_avg_pool")
    for rank in (1, 2, 3)
    for name in [f"{family}{rank}d"]
] + [
    (name, (1, 2, 4, 4), theirs, ours)
    for name, theirs, ours in [
        (
            "max_pool2d, tuples",
            "F.max_pool2d(x, (3, 3), (2, 2), (1, 1))",
            "halfulp.max_pool2d(x, (3, 3), (2, 2), (1, 1))",
        ),
        ("pad, constant", "F.pad(x, (1, 1, 1, 1))", "halfulp.pad(x, (1, 1, 1, 1))"),
        (
            "pad, reflect",
            "F.pad(x, (1, 1, 1, 1), 'reflect')",
            "halfulp.pad(x, (1, 1, 1, 1), 'reflect')",
        ),
        ("frame", "x.unfold(-1, 2, 1).mT.contiguous()", "halfulp.frame(x, 2, 1)"),
        ("lgamma", "torch.lgamma(x)", "halfulp.lgamma(x)"),
        ("masked_select", "torch.masked_select(x, mask)", "halfulp.masked_select(x, mask)"),
        ("isclose", "torch.isclose(x, x)", "halfulp.isclose(x, x)"),
        ("allclose", "torch.allclose(x, x)", "halfulp.allclose(x, x)"),
        ("eye", "torch.eye(4, dtype=x.dtype)", "halfulp.eye(4, like=x)"),
        ("cast", "x.to(torch.float32)", "halfulp.cast(x, torch.float32)"),
    ]
]


def timer(statement, shape, dtype, requires_grad):
    """A function that times a few turns, and gives the best in microseconds a call."""
    x = torch.rand(shape, dtype=dtype).add(1).requires_grad_(requires_grad)
    names = {"torch": torch, "F": F, "halfulp": halfulp, "x": x, "mask": x > 1.5}
    turns = timeit.Timer(statement, globals=names).repeat
    return lambda: min(turns(3, CALLS_A_TURN)) / CALLS_A_TURN * 1e6


def direct(name, shape, theirs, ours, requires_grad):
    # PyTorch has this op in float32 only.
    their_dtype = torch.float32 if name == "avg_pool3d" else torch.bfloat16
    return (
        timer(theirs, shape, their_dtype, requires_grad),
        timer(ours, shape, torch.bfloat16, requires_grad),
    )


def while_enabled(turn):
    def enabled_turn():
        with halfulp.torch.enabled():
            return turn()

    return enabled_turn


def passed_on(name, shape, theirs, ours, requires_grad):
    turn = timer(theirs, shape, torch.float32, requires_grad)
    return turn, while_enabled(turn)


def taken(name, shape, theirs, ours, requires_grad):
    off, on = direct(name, shape, theirs, theirs, requires_grad)
    return off, while_enabled(on)


def table(title, heading, contenders, rows, rounds):
    """Each call's best time. The rounds go over all calls, so a slow spell spoils none of them."""
    timers = [[*contenders(*row, False), *contenders(*row, True)] for row in rows]
    best = np.min([[[turn() for turn in row] for row in timers] for _ in range(rounds)], axis=0)
    columns = ["PyTorch", heading, "more"]
    result = Table("op", *columns, *[f"{column}, grad" for column in columns], title=title)
    for row, times in zip(rows, best, strict=True):
        cells = [(f"{a:.1f}", f"{b:.1f}", f"{b - a:+.1f}") for a, b in times.reshape(2, 2)]
        result.add_row(row[0], *cells[0], *cells[1])
    return result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=21)
    rounds = parser.parse_args().rounds
    torch.set_num_threads(1)  # PyTorch would wake a second thread for some of these.
    console = Console(width=120)
    console.print(table("Direct calls, bfloat16", "halfulp", direct, ROWS, rounds))
    replaced = [row for row in ROWS if row[0] not in ("frame", "cast")]
    console.print(table("Calls passed on, float32", "enabled", passed_on, replaced, rounds))
    console.print(table("Calls taken, bfloat16", "enabled", taken, replaced, rounds))


if __name__ == "__main__":
    main()
