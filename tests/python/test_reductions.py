"""The reductions and `cumsum` against the oracle, on NumPy arrays."""

import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

import halfulp
from exactness import assert_exact, assert_same_bits, running_on, slow_results
from halfulp.testing import _oracle as oracle
from samples import BFLOAT16, FLOAT16, FLOATS, each_float, hurtful, random_shape, strided

each_narrow = pytest.mark.parametrize("dtype", FLOATS[:3], ids=str)
VECTOR_TARGETS = halfulp.cpu_targets()[:-1]

# The further arguments that each op is tried with.
DTYPES = [{}, {}, *[{"dtype": dtype} for dtype in FLOATS]]
CORRECTIONS = [{"correction": it} for it in (0, 0, 1, 1, 2.5, -1)]
OPTIONS = {
    "sum": DTYPES,
    "mean": DTYPES,
    "var": CORRECTIONS,
    "std": CORRECTIONS,
    "vector_norm": [{"ord": ord} | it for ord in (1, 2, 2, math.inf) for it in DTYPES],
    "logsumexp": [{}],
    "cumsum": DTYPES,
}
each_op = pytest.mark.parametrize("op", OPTIONS)


def assert_both_exact(op, x, dy=None, **args):
    y = assert_exact(op, x, **args)
    dy = np.ones_like(y) if dy is None else dy(y)
    return y, assert_exact(f"grad.{op}", dy, x, **args)


@each_op
@each_float
@pytest.mark.parametrize("count", [6, pytest.param(150, marks=pytest.mark.full)])
def test_random_calls(op, dtype, count):
    rng = np.random.default_rng([count, FLOATS.index(dtype), list(OPTIONS).index(op)])
    for _ in range(count):
        rank = int(rng.integers(5))
        x = strided(rng, random_shape(rng, rank, 200 if dtype.itemsize < 8 else 40), dtype)
        args = dict(rng.choice(OPTIONS[op]))
        if op == "cumsum":
            args["axis"] = int(rng.integers(-max(rank, 1), max(rank, 1)))
        else:
            axes = rng.permutation(rank)[: rng.integers(rank + 1)]
            args["axis"] = (axes - rank * rng.integers(2, size=axes.size)).tolist() or None
            args["keepdims"] = bool(rng.integers(2))
        assert_both_exact(op, x, lambda y: strided(rng, y.shape, y.dtype), **args)


def _row(values, dtype):
    return np.array(values, np.float64).astype(dtype)


@pytest.mark.parametrize(
    ("op", "x", "args", "y", "dx"),
    [
        ("sum", [256, 1, 1], {}, 258, [1, 1, 1]),
        ("sum", [256, 1, 2.0**-100], {}, 258, [1, 1, 1]),  # Just above a tie.
        ("sum", [2.0**127, 2.0**127, -(2.0**127)], {}, 2.0**127, [1, 1, 1]),
        ("sum", [-0.0], {}, 0, [1]),
        ("mean", [-(2.0**-133), 0, 0, 0], {}, 0, [0.25] * 4),
        ("var", [1, 2, 3], {}, 1, [-1, 0, 1]),
        ("var", [2.0**100] * 3, {}, 0, [0, 0, 0]),
        ("var", [1, 2], {"correction": 2}, math.inf, [-math.inf, math.inf]),
        ("var", [5], {}, math.nan, [math.nan]),
        ("std", [2.0**127, -(2.0**127)], {"correction": 0}, 2.0**127, [0.5, -0.5]),
        ("std", [3, 3, 3], {}, 0, [0, 0, 0]),
        ("std", [1, math.inf], {}, math.nan, [math.nan] * 2),
        ("vector_norm", [2.0**-130] * 4, {}, 2.0**-129, [0.5] * 4),
        ("vector_norm", [0, 0], {}, 0, [0, 0]),
        ("vector_norm", [1, math.inf], {}, math.inf, [0, math.nan]),
        ("vector_norm", [-3, 0, 4], {"ord": 1}, 7, [-1, 0, 1]),
        ("vector_norm", [-4, 1, 4], {"ord": math.inf}, 4, [-0.5, 0, 0.5]),
        ("vector_norm", [math.nan, math.inf], {"ord": math.inf}, math.nan, [0, 0]),
        ("logsumexp", [2.0**127, 2.0**127], {}, 2.0**127, [0.5, 0.5]),
        ("logsumexp", [-7, -math.inf, -10000], {}, -7, [1, 0, 0]),
        ("logsumexp", [-math.inf] * 2, {}, -math.inf, [math.nan] * 2),
        ("logsumexp", [1, math.inf], {}, math.inf, [0, math.nan]),
        ("cumsum", [256, 1, 1, 1], {"axis": 0}, [256, 256, 258, 260], [4, 3, 2, 1]),
    ],
)
def test_known_answers(op, x, args, y, dx):
    got = assert_both_exact(op, _row(x, BFLOAT16), **args)
    assert_same_bits(got, (_row(y, BFLOAT16), _row(dx, BFLOAT16)))


def test_the_result_has_its_own_dtype_and_x_is_not_rounded_to_it():
    x = np.full(4, 1 + 2.0**-11, np.float32)  # Each would round to 1.
    assert halfulp.sum(x[:3], dtype="float16") == 3 + 2.0**-9
    assert halfulp.sum(np.full(3, 60000, FLOAT16), dtype=np.float32) == 180000
    exact = Fraction(float(np.float32(0.1))) / 3
    assert halfulp.mean(np.float32([0.1, 0, 0]), dtype="float64") == float(exact)


@each_op
@pytest.mark.parametrize("shape", [(0,), (3, 0), (0, 3), (40, 1), ()], ids=str)
def test_empty_axes_and_rows_of_one(op, shape):
    assert_both_exact(op, hurtful(np.random.default_rng(0), shape, FLOAT16, "normal"), axis=-1)


def _ordinary(kind, rng, shape, dtype):
    x = rng.standard_normal(shape)
    is_largest = x == x.max(-1, keepdims=True)
    values = {
        "normal": x,
        "constant": np.broadcast_to(x[:, :1], shape),
        "offset": x + 1000,
        "integers": np.round(40 * x),
        "one-hot": 1.0 * is_largest,
        "saturated": np.exp(4 * (x - x.max(-1, keepdims=True)) ** 3 / 9),
        "nan": np.where(is_largest, np.nan, x),
    }
    return values[kind].astype(dtype)


@each_op
@each_narrow
def test_ordinary_data_needs_no_plain_code(op, dtype):
    """Short rows of integers are full of ties, and constant ones of exact zeros."""
    rng = np.random.default_rng(0)
    for kind in ("normal", "constant", "offset", "integers", "one-hot", "saturated", "nan"):
        for shape in [(64, 2), (40, 3), (3, 70)]:
            x = _ordinary(kind, rng, shape, dtype)
            dy = np.ones_like(getattr(halfulp, op)(x, axis=1))
            for target in VECTOR_TARGETS:
                for call in [(op, x), (f"grad.{op}", dy, x)]:
                    counts = slow_results(*call, axis=1, target=target)
                    plain = counts["double_double"] + counts["running_sum_exact"]
                    assert plain <= (kind == "saturated") * len(x) // 8, (call[0], kind, shape)


def _cancelling(dtype, rows, length):
    """Terms of every size cancel, and leave a sum just beside a tie."""
    info = ml_dtypes.finfo(dtype)
    rng = np.random.default_rng(0)
    half = hurtful(rng, (rows, length // 2), dtype, "all_exponents")
    rest = np.tile(_row([1, float(info.eps) / 2, float(info.smallest_subnormal)], dtype), (rows, 1))
    return np.concatenate([half, rest, -rng.permuted(half, axis=1)], axis=1)


@pytest.mark.parametrize("dtype", FLOATS[1:3], ids=str)
@pytest.mark.parametrize("is_across", [False, True])
@pytest.mark.parametrize(
    ("op", "tiers"),
    [
        ("sum", ["sum_digits", "double_double"]),
        ("mean", ["sum_digits"]),
        ("cumsum", ["running_sum_exact"]),
    ],
)
def test_sums_built_to_cancel_reach_every_tier(op, tiers, is_across, dtype):
    x = _cancelling(dtype, 33 if is_across else 3, 70)
    x = np.asfortranarray(x) if is_across else x
    y = assert_exact(op, x, axis=1)
    if op == "sum":
        assert np.all(y == 1 + float(ml_dtypes.finfo(dtype).eps))
    for target in VECTOR_TARGETS:
        counts = slow_results(op, x, axis=1, target=target)
        assert all(counts[tier] > 0 for tier in tiers), counts


@pytest.mark.parametrize(
    ("op", "x", "args", "y"),
    [
        # Without its last element, each result would be the tie between 256 and 258.
        ("vector_norm", [255, 32, 2.0**-100], {}, 258),
        ("vector_norm", [256, 1, 2.0**-100], {"ord": 1}, 258),
        ("std", [255, -255, 32, -32, 2.0**-100], {"correction": 18}, 258),
        ("var", [16, -16, 1, -1, 2.0**-100], {"correction": 18}, 258),
    ],
)
def test_near_ties_of_squares_and_magnitudes(op, x, args, y):
    x = _row(x + [0] * 15, BFLOAT16)
    assert assert_both_exact(op, x, **args)[0] == y
    for target in VECTOR_TARGETS:
        counts = slow_results(op, x, target=target, **args)
        assert counts["sum_second_pass"] == counts["sum_digits"] == 1


def test_a_share_is_a_tie_only_beside_scores_that_vanish():
    """Half of 3 units is a tie. A third score lowers it, unless it leaves a near tie."""
    unit = 2.0**-24
    for third, share in [(-300, unit), (-370, 2 * unit), (-60000, 2 * unit)]:
        x = _row([0, 0, third], FLOAT16)
        assert assert_exact("grad.logsumexp", _row(3 * unit, FLOAT16), x)[0] == share


@each_op
@pytest.mark.parametrize(
    "shape", [(70_001, 1), pytest.param((3001, 40), marks=pytest.mark.full)], ids=str
)
def test_threads_share_long_rows(op, shape):
    """The oracle would be slow on the nonlinear ops, so there the plain code stands in for it."""
    x = np.resize(_row([3, -1, 2.0**-10, 7, -9], FLOAT16), shape)
    if op in ("sum", "mean", "cumsum"):
        assert_both_exact(op, x, axis=0)
        return
    results = []
    for target in (halfulp.cpu_target(), "scalar"):
        with running_on(target, 3):
            y = getattr(halfulp, op)(x, axis=0)
            results.append((y, getattr(halfulp.grad, op)(np.ones_like(y), x, axis=0)))
    assert_same_bits(*results)


@pytest.mark.full
def test_a_row_past_32_bits():
    length = 2**32 + 1
    x = np.broadcast_to(_row(3, BFLOAT16), length)
    assert halfulp.sum(x, dtype="float64") == 3 * length
    assert (halfulp.mean(x), halfulp.var(x), halfulp.vector_norm(x)) == (3, 0, 3 * 2**16)


def test_the_oracle_agrees_with_rationals():
    x = hurtful(np.random.default_rng(0), (9,), np.dtype(np.float64), "normal")
    values = [Fraction(it) for it in x]
    mean = sum(values) / 9
    assert oracle.mean(x) == float(mean)
    assert oracle.var(x) == float(sum((it - mean) ** 2 for it in values) / 8)
    assert oracle.grad.var(np.array(1.0), x).tolist() == [float((it - mean) / 4) for it in values]
    assert oracle.cumsum(x, 0).tolist() == [float(sum(values[: i + 1])) for i in range(9)]


X = np.ones((2, 3), FLOAT16)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: halfulp.sum(X, 2), ValueError, "sum: axis must be from -2 to 1, got 2"),
        (lambda: halfulp.std(X, (1, -1)), ValueError, "std: axis must not name an axis twice"),
        (lambda: halfulp.mean(X, 0.5), TypeError, "mean: axis must be an integer"),
        (lambda: halfulp.mean(X, dim=0), TypeError, "mean: dim is PyTorch's name; use axis"),
        (lambda: halfulp.sum(X, dtype="int32"), TypeError, "sum: dtype must be one of float16"),
        (lambda: halfulp.sum(X.astype(int)), TypeError, "sum: the dtype of x must be one of"),
        (lambda: halfulp.cumsum(X, -3), ValueError, "cumsum: axis must be from -2 to 1"),
        (lambda: halfulp.vector_norm(X, 3), ValueError, "vector_norm: ord must be 1, 2 or inf"),
        (lambda: halfulp.vector_norm(X[:0], math.inf), ValueError, "vector_norm: .* not empty"),
        (lambda: halfulp.grad.sum(X, X, 0), ValueError, r"sum: grad_out must have shape \[3\]"),
        (
            lambda: halfulp.grad.sum(X[0], X, 0, dtype="float32"),
            TypeError,
            "sum: grad_out must have the result's dtype, float32",
        ),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=f"^{message}"):
        call()
