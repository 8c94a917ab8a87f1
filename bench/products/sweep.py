"""Seeded random products, to find the shapes on which halfulp is unusually slow."""

import itertools
import math
import random
from collections.abc import Iterator

from halfulp.testing._ops.base import Workload
from products.rows import ProductRow

_WIDTHS = [10, 33, 64, 100, 257, 384, 1000, 1531, 4096]
# A workload has between these numbers of multiply-adds, and no array has more elements.
_LEAST_WORK, _MOST_WORK, _MOST_ELEMENTS = 10**6, 3 * 10**8, 2**24


def _matrices(rng: random.Random, batch: list[int], m: int, k: int, n: int) -> Workload:
    forms = rng.choices(["", "transposed", "sliced"], [2, 1, 1], k=2)
    if batch or rng.random() < 0.5:
        return {"op": "matmul", "shapes": [[*batch, m, k], [*batch, k, n]], "forms": forms}
    return {"op": "linear", "shapes": [[m, k], [n, k], [n]][: rng.randint(2, 3)], "forms": forms}


def _few_rows(rng: random.Random) -> Workload:
    return _matrices(rng, [], rng.randint(2, 16), *rng.choices(_WIDTHS, k=2))


def _odd_sizes(rng: random.Random) -> Workload:
    return _matrices(rng, [], *(2 * round(2 ** rng.uniform(3, 10)) + 1 for _ in "mkn"))


def _short_sums(rng: random.Random) -> Workload:
    m, n = rng.choices([*_WIDTHS, 3, 50000], k=2)
    return _matrices(rng, [], m, rng.choice([3, 3, 4, 9, 16]), n)


def _long_sums(rng: random.Random) -> Workload:
    m, n = rng.choices([1, 3, 8, 20, 64], k=2)
    return _matrices(rng, [], m, rng.choice([10007, 30000, 100000]), n)


def _tiny_batched(rng: random.Random) -> Workload:
    batch = rng.choice([[300], [4000], [50000], [64, 12]])
    return _matrices(rng, batch, *rng.choices([1, 2, 3, 4, 7, 16, 32], k=3))


def _convolution(rng: random.Random, inputs: int, outputs: int, groups: int) -> Workload:
    rank, is_transposed = rng.choice([1, 2, 2, 2, 3]), rng.random() < 0.25
    side = rng.choice({1: [50, 1001, 16000], 2: [7, 14, 29, 56, 150], 3: [6, 13, 28]}[rank])
    kernel = rng.choice([3, 5, 7] if groups == inputs > 1 else [1, 2, 3, 3, 3, 4, 5, 7])
    dilation = rng.choice([1, 1, 1, 2, 4]) if kernel > 1 else 1
    args = {
        "stride": rng.choice([1, 1, 2, 2, 3]),
        "padding": dilation * (kernel - 1) // 2,
        "dilation": dilation,
        "groups": groups,
    }
    leading, shared = (inputs, outputs) if is_transposed else (outputs, inputs)
    x = [rng.choice([1, 1, 2, 16]), inputs, *[side] * rank]
    shapes = [x, [leading, shared // groups, *[kernel] * rank], [outputs]][: rng.randint(2, 3)]
    op = f"conv{'_transpose' * is_transposed}{rank}d"
    return {"op": op, "shapes": shapes, "args": args, "layout": rng.choice(["first", "last"])}


def _dense(rng: random.Random) -> Workload:
    return _convolution(rng, *rng.choices([1, 3, 16, 35, 64, 200, 512], k=2), 1)


def _grouped(rng: random.Random) -> Workload:
    groups = rng.choice([2, 4, 8, 32])
    return _convolution(rng, *(groups * rng.choice([2, 4, 8, 24]) for _ in "io"), groups)


def _depthwise(rng: random.Random) -> Workload:
    channels = rng.choice([3, 32, 96, 250, 960])
    return _convolution(rng, channels, channels * rng.choice([1, 1, 1, 2]), channels)


_KINDS = [
    _few_rows,
    _odd_sizes,
    _short_sums,
    _long_sums,
    _tiny_batched,
    _dense,
    _grouped,
    _depthwise,
]


def _is_of_moderate_size(workload: Workload) -> bool:
    if max(map(math.prod, workload["shapes"])) > _MOST_ELEMENTS:
        return False
    row = ProductRow(workload, "float16", "first", "forward")
    return (
        math.prod(row.y_shape) <= _MOST_ELEMENTS and _LEAST_WORK <= row.multiply_adds <= _MOST_WORK
    )


def random_workloads(seed: int, count: int) -> Iterator[Workload]:
    """The kinds take turns."""
    rng = random.Random(seed)
    for kind in itertools.islice(itertools.cycle(_KINDS), count):
        drawn = ({"args": {}, **kind(rng)} for _ in itertools.count())
        workload = next(filter(_is_of_moderate_size, drawn))
        details = [f"{key}={value}" for key, value in workload["args"].items() if value != 1]
        details += [form or "dense" for form in workload.get("forms", ())]
        name = f"{kind.__name__[1:]}:{workload['op']}{workload['shapes']}{','.join(details)}"
        yield {"name": name.replace(" ", ""), "directions": ("forward", "both"), **workload}
