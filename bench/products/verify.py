"""Checks a sample of the bits of a row's result, and of each gradient, against the oracle."""

import random

from contenders import Problem
from verify import Array, require_same, results_of, to_numpy

# A sample takes at most this many places along each axis that is not a spatial one.
_PLACES = 3


def _in_one_group(arrays: list[Array], labels: list[str], groups: int, group: int) -> list[Array]:
    """`arrays` has y, or its gradient, and then the inputs or theirs."""

    def cut(array: Array, axis: int) -> Array:
        length = array.shape[axis] // groups
        return array[(*[slice(None)] * axis, slice(group * length, (group + 1) * length))]

    axes = [labels[0].index("n"), labels[1].index("k"), 0, 0]
    return list(map(cut, arrays, axes)) if groups > 1 else arrays


def verify(problem: Problem) -> None:
    row, rng = problem.row, random.Random(str(problem.row))
    entry, labels, args = row.entry, row.labels, dict(row.args)
    groups = args.pop("groups", 1)
    group = rng.randrange(groups)
    results = results_of(problem)
    given = [results[0] if problem.dy is None else problem.dy, *problem.inputs]
    given = _in_one_group(list(map(to_numpy, given)), labels, groups, group)
    for i, got in enumerate(_in_one_group(results, labels, groups, group)):
        # Cutting an axis that this output has, in every array, leaves each of its sums whole.
        cuts = {}
        for label, length in zip(labels[i].rstrip("."), got.shape, strict=False):
            step = -(-length // (1 if row.is_convolution else _PLACES))
            cuts[label] = slice(rng.randrange(step), None, step)
        places = [tuple(cuts.get(label, slice(None)) for label in each) for each in labels]
        dy, *inputs = (array[place] for array, place in zip(given, places, strict=False))
        if i == 0:
            expected = entry.call(entry.exact.describe, inputs, args)
        else:
            expected = entry.call_gradient(entry.exact_grad.describe, dy, inputs, args)[i - 1]
        require_same(got[places[i]], expected.rounded(), problem, "the oracle's")
