"""Whatever an argument is, a call soon ends in the right result or one of the promised errors."""

import ctypes
import decimal
import fractions
import functools
import itertools
import reprlib

import numpy as np
import pytest

import hostile
from samples import BFLOAT16, FLOAT16

# Each of these gives a result that is either small or beyond the limit on memory.
INTEGERS = [0, 1, 2, 7, -1, -7, 2**31 - 2, 2**31 - 1, 2**31, -(2**31), 2**32 + 1, 2**62, -(2**62)]
INTEGERS += [2**63 - 1, 2**63, -(2**63), 2**64 + 1]
NOT_INTEGERS = [
    *(10**400, None, True, 2.0, -0.0, 1e308, np.nan, np.inf, 2j, "2", "", "\0", "SAME", b"\2"),
    *(decimal.Decimal(2), fractions.Fraction(3, 2), object(), int, {2}, {2: 2}, slice(2), ...),
    *([], [[]], [None], [[2, 2], [2]], [2] * 99, range(2**62), itertools.count(1)),
    *(np.array(2), np.array([2], ">i4"), np.zeros(0, int), np.ones([1] * 9, int), np.float16(2)),
    *(np.uint64(2**64 - 1), np.broadcast_to(2, 2**50), np.ma.masked_array([2, 2], [0, 1])),
]
ARRAYS = {
    name
    for _, args in hostile.valid_calls([2])
    for name, value in args.items()
    if isinstance(value, np.ndarray)
}


class Subclass(np.ndarray):
    pass


def arrays_like(good):
    """Stand-ins for a good array, by name."""
    shape, dtype = good.shape, good.dtype
    records = np.zeros(shape, [("tag", "u1"), ("value", dtype)])
    records["value"] = good
    yield "in packed records", records["value"]
    yield "unaligned", np.frombuffer(b"\0" + good.tobytes(), dtype, offset=1).reshape(shape)
    yield "byte-swapped", good.byteswap().view(dtype.newbyteorder())
    yield "reversed", np.flip(np.flip(good).copy())
    yield "broadcast", np.broadcast_to(good.ravel()[:1], shape)
    yield "masked", np.ma.masked_array(good, good > 0)
    yield "a subclass", good.view(Subclass)
    yield "0-d", good.ravel()[:1].reshape(())
    yield "a scalar", good.ravel()[0]
    yield "flat", good.ravel()
    yield "of rank 8", good.reshape((1,) * (8 - good.ndim) + shape)
    yield "of rank 9", good.reshape((1,) * (9 - good.ndim) + shape)
    for axis in range(good.ndim):
        yield f"short on axis {axis}", np.delete(good, 0, axis)
        yield f"empty on axis {axis}", good.take([], axis)
        if axis > 0:
            vast = (0, *shape[1:axis], 2**40, *shape[axis + 1 :])
            yield f"empty, but vast on axis {axis}", np.empty(vast, dtype)
    for other in ("f8", "i8", "u2", "?", "c8", "O", "M8[s]", "U2", np.longdouble):
        yield f"of dtype {other}", np.ones(shape, other)
    for value in (good.tolist(), memoryview(bytes(8)), None, "x", 2.0**64):
        yield f"a {type(value).__name__}", value
    if dtype == np.int64:
        for index in (-1, 2**31, 2**32, 2**63 - 1, -(2**63)):
            yield f"full of {index}", np.full(shape, index)


def stand_ins(good):
    if isinstance(good, np.ndarray):
        return list(arrays_like(good))
    values = [*INTEGERS, *NOT_INTEGERS]
    if type(good) in (int, list):
        values += [[1, n] for n in INTEGERS] + [[n, -n] for n in INTEGERS]
    return [(reprlib.repr(value), value) for value in values]


def judge(op, args):
    result = hostile.outcome(op, args)
    if isinstance(result, Exception):
        return
    first = np.asarray(result[0] if isinstance(result, tuple) else result)
    lengths = [*first.shape, *np.shape(args.get("x"))]
    if max(lengths, default=0) > 2**20:  # The oracle would list every window of an empty batch.
        assert first.size == 0 or (np.size(args["x"]) == 0 and max(first.shape, default=0) < 99)
        return
    # Some names are arrays in one op and numbers in another, or may be either.
    arrays = {name: np.asarray(args[name]) for name in ARRAYS if hasattr(args.get(name), "shape")}
    hostile.assert_right(result, op, args | arrays)


def trial(op, args, changes):
    label = f"{op} with " + ", ".join(f"{name} {shown}" for name, (shown, _) in changes.items())
    changed = args | {name: value for name, (_, value) in changes.items()}
    return label, functools.partial(judge, op, changed)


@pytest.mark.parametrize(
    ("ranks", "dtype"),
    [([2], FLOAT16), pytest.param([1, 2, 3], BFLOAT16, marks=pytest.mark.full)],
    ids=str,
)
def test_each_argument_alone(ranks, dtype):
    assert not hostile.faults(
        trial(op, args, {name: stand_in})
        for op, args in hostile.valid_calls(ranks, dtype)
        for name, good in args.items()
        for stand_in in stand_ins(good)
    )


def test_readable_arrays_are_not_refused():
    """Without this test, an op that refused everything would pass."""

    def accept(op, args):
        hostile.assert_right(hostile.outcome(op, args), op, args)

    readable = ("in packed records", "unaligned", "reversed", "a subclass")
    assert not hostile.faults(
        (f"{op} with {name} {kind}", functools.partial(accept, op, args | {name: array}))
        for op, args in hostile.valid_calls()
        for name, good in args.items()
        if isinstance(good, np.ndarray)
        for kind, array in arrays_like(good)
        if kind in readable
    )


@pytest.mark.parametrize("count", [100, pytest.param(5000, marks=pytest.mark.full)])
def test_extreme_numbers_together(count):
    """One huge number can make another valid: a huge padding makes room for a huge kernel."""
    rng = np.random.default_rng(count)
    numbers = [(str(n), n) for n in [1, 2, 3, 2**30, 2**31 - 2, 2**31 - 1]]

    def trials():
        for op, args in hostile.valid_calls():
            choices = {name: numbers for name, good in args.items() if type(good) is int}
            pairs = [(f"{[a, b]}", [a, b]) for a in INTEGERS for b in (a, -a, 1 - a)]
            choices |= {name: pairs for name, good in args.items() if type(good) is list}
            for name, modes in hostile.entry_of(op).modes.items():
                choices[name] = [(mode, mode) for mode in modes]
            if "x" in args:
                choices["x"] = [pair for pair in arrays_like(args["x"]) if "empty" in pair[0]]
                choices["x"] += [("as it was", args["x"])] * 12
            for _ in range(count if len(choices) > 1 else 0):
                yield trial(op, args, {n: c[rng.integers(len(c))] for n, c in choices.items()})

    assert not hostile.faults(trials())


def test_crashes_hangs_and_wrong_results_are_noticed(monkeypatch):
    """The other tests here assert that `hostile.faults` finds nothing, so it must be able to."""
    x = np.ones(2, FLOAT16)
    kernels = {
        "crash": lambda x: ctypes.string_at(1),
        "hang": lambda x: any(itertools.repeat(False)),
        "greed": lambda x: bytearray(2 * hostile.SPARE_BYTES) and x - x,
        "wrong": lambda x: x,
        "right": lambda x: x - x,
    }

    def run(kernel):
        monkeypatch.setattr(hostile, "SECONDS_A_CALL", 0.05)
        monkeypatch.setattr("halfulp.lgamma", kernel)
        judge("lgamma", {"x": x})

    found = hostile.faults((name, functools.partial(run, k)) for name, k in kernels.items())
    assert [line.partition("(")[0] for line in found.splitlines()] == [
        *("crash: died ", "hang: hung", "greed: MemoryError", "wrong: AssertionError")
    ]
