"""`matmul`, `linear` and `addmm` against the oracle, on every target, thread count and layout."""

import itertools
import math

import ml_dtypes
import numpy as np
import pytest

import halfulp
from exactness import assert_exact, assert_same_bits, running_on, settings
from halfulp.testing import _oracle as oracle
from product_samples import PRODUCT_KINDS, assert_exact_both_ways, near_ties, operand, values
from samples import FLOATS, each_float, in_order, random_shape, scrambled

full = pytest.mark.full


def random_shapes(rng, most_terms):
    """Those of a, b and the result, with vectors and broadcast batches among them."""
    *batch, m, k, n = random_shape(rng, int(rng.choice([3, 3, 4, 5])), most_terms)
    a_batch, b_batch = (
        [length if rng.random() < 0.7 else 1 for length in batch][rng.choice([0, 0, 1]) :]
        for _ in "ab"
    )
    a = (k,) if rng.random() < 0.1 else (*a_batch, m, k)
    b = (k,) if rng.random() < 0.1 else (*b_batch, k, n)
    return a, b, np.matmul(np.zeros(a, bool), np.zeros(b, bool)).shape


def broadcast_source(rng, shape):
    return [length if rng.random() < 0.7 else 1 for length in shape][rng.integers(len(shape) + 1) :]


@each_float
@pytest.mark.parametrize(
    ("count", "most_terms"), [(1, 3000), pytest.param(4, 60000, marks=full)], ids=str
)
def test_random_calls(count, most_terms, dtype):
    rng = np.random.default_rng([count, FLOATS.index(dtype)])
    for kind in PRODUCT_KINDS * count:
        a, b, _ = random_shapes(rng, most_terms)
        assert_exact_both_ways(rng, "matmul", [a, b], dtype, kind)

        a, b, y = random_shapes(rng, most_terms)
        beta, alpha = rng.choice([1, 1, -1, 0.5, 3, 0.1, -1 / 3], 2).tolist()
        shapes = [broadcast_source(rng, y), a, b]
        assert_exact_both_ways(rng, "addmm", shapes, dtype, kind, beta=beta, alpha=alpha)

        x, b, _ = random_shapes(rng, most_terms)
        weight = b[-2:][::-1]
        bias = broadcast_source(rng, x[:-1] + weight[:-1]) if rng.random() < 0.3 else weight[:-1]
        assert_exact_both_ways(rng, "linear", [x, weight, bias][: rng.integers(2, 4)], dtype, kind)


@each_float
@pytest.mark.parametrize("pairs", [0, 1, 20, pytest.param(700, marks=full)])
@pytest.mark.parametrize(("rows", "columns"), [(1, 9), (4, 33), (13, 18)])
def test_a_tie_is_seen_among_terms_that_cancel(rows, columns, pairs, dtype):
    a, b, expected = near_ties(np.random.default_rng(pairs), rows, columns, pairs, dtype)
    assert_same_bits(assert_exact("matmul", a, b), expected)
    assert_same_bits(assert_exact("linear", -a, b.T.copy()), -expected)


def corner_cases(dtype):
    """Each is a row, a column and their product."""
    info, inf, nan = ml_dtypes.finfo(dtype), math.inf, math.nan
    most, least, normal = (float(it) for it in (info.max, info.smallest_subnormal, info.tiny))
    top_ulp = 2.0 ** (info.maxexp - 1 - info.nmant)
    return [
        ([most, most, -most], [1, 1, 1], most),
        ([most, most, 1], [most, -most, 3], 3),
        ([most, top_ulp, 0], [1, 0.5, 0], inf),
        ([most, top_ulp, least], [-1, -0.5, least], -most),
        ([least, 0, 0], [0.5, 0, 0], 0),
        ([least, 0, 0], [-0.5, 0, 0], 0),
        ([least, least, 0], [-0.5, -least, 0], -least),
        ([least, least, least], [0.5, 0.5, 0.5], 2 * least),
        ([normal, least, 0], [1, -0.5, 0], normal),
        ([least, 0, 0], [most, 0, 0], least * most),
        ([-0.0, 0, -1], [1, -1, 0], 0),
        ([1, -1, -0.0], [1, 1, 1], 0),
        ([inf, most, most], [least, -most, -most], inf),
        ([inf, -inf, 0], [-1, inf, 0], -inf),
        ([inf, inf, 0], [1, -least, 0], nan),
        ([inf, 1, 1], [0, 1, 1], nan),
        ([-nan, 1, 1], [0, inf, 1], nan),
    ]


@each_float
def test_overflow_underflow_and_values_that_are_not_finite(dtype):
    rows, columns, products = (
        np.array(it).astype(dtype) for it in zip(*corner_cases(dtype), strict=True)
    )
    assert_same_bits(assert_exact("linear", rows, columns).diagonal(), products)
    assert_same_bits(assert_exact("matmul", rows[:, None], columns[..., None]).ravel(), products)
    for row in rows:
        assert_exact("linear", row, columns)
        assert_exact("matmul", row, columns.T.copy())


@each_float
def test_the_bias_is_inside_the_rounding(dtype):
    big = 2 / float(ml_dtypes.finfo(dtype).eps)
    x, weight = np.full((6, 2), [big, 1]).astype(dtype), np.ones((9, 2), dtype)
    for rows in (x[:1], x):
        assert (assert_exact("linear", rows, weight, np.full(9, -big).astype(dtype)) == 1).all()


SCALES = [1, 0, -0.0, -1, 0.1, 1 + 2**-52, 3 * 2.0**-130, 2.0**140, 5e-324, -1.7e308]
SCALES += [math.inf, -math.inf, math.nan]


@each_float
@pytest.mark.parametrize("every", [11, pytest.param(1, marks=full)])
def test_odd_scales(every, dtype):
    rng = np.random.default_rng(0)
    pairs = [*itertools.product(SCALES, SCALES)][FLOATS.index(dtype) % every :: every]
    for (beta, alpha), kind in zip(pairs, itertools.cycle(PRODUCT_KINDS)):
        rows, terms = int(rng.choice([2, 7])), int(rng.choice([0, 1, 5, 5]))
        shapes = [broadcast_source(rng, (rows, 9)), (rows, terms), (terms, 9)]
        assert_exact_both_ways(rng, "addmm", shapes, dtype, kind, beta=beta, alpha=alpha)


@each_float
@pytest.mark.parametrize("scale", [0.1, 1e300, 1e-300, 5e-324])
def test_scaled_terms_cancel_exactly(scale, dtype):
    rng = np.random.default_rng(0)
    x = values(rng, (7, 9), dtype, "all_exponents")
    y = assert_exact("addmm", x, x, np.eye(9, dtype=dtype), beta=scale, alpha=-scale)
    assert_same_bits(y, np.zeros_like(x))


@each_float
def test_a_beta_of_zero_ignores_x_and_dy(dtype):
    x, ones = np.full((5, 5), np.nan, dtype), np.ones((5, 5), dtype)
    assert (assert_exact("addmm", x, ones, ones, beta=0) == 5).all()
    assert_same_bits(assert_exact("grad.addmm", x, x, ones, ones, beta=0)[0], np.zeros_like(x))


@each_float
def test_empty_and_single_axes(dtype):
    rng = np.random.default_rng(0)
    for batch, m, k, n in itertools.product([0, 1, 2], [0, 1, 5], [0, 1], [0, 1, 3]):
        op, shapes = [
            ("matmul", [(batch, m, k), (1, k, n)]),
            ("linear", [(batch, m, k), (n, k), (n,)]),
            ("addmm", [(m, 1), (m, k), (batch, k, n)]),
        ][rng.integers(3)]
        assert_exact_both_ways(rng, op, shapes, dtype, "normal")
    assert_exact_both_ways(rng, "matmul", [(0,), (0,)], dtype, "normal")


def assert_large_product(rng, sizes, dtype, kind, transposed, on):
    """The rows and columns are drawn from a few, so that the oracle has little to do."""
    m, k, n = sizes
    if kind == "near_ties":
        rows, columns, _ = near_ties(rng, min(m, 5), min(n, 7), (k - 3) // 2, dtype)
    else:
        rows, columns = (
            values(rng, (min(m, 5), k), dtype, kind),
            values(rng, (k, min(n, 7)), dtype, kind),
        )
    bias = values(rng, columns.shape[1:], dtype, "normal") * dtype.type(kind != "near_ties")
    i, j = rng.integers(len(rows), size=m), rng.integers(len(bias), size=n)
    expected = oracle.linear(rows, columns.T, bias)[np.ix_(i, j)]
    operands = zip([rows[i], columns.T[j]], transposed, strict=True)
    x, weight = (
        in_order(it, [1, 0] if is_transposed else [0, 1]) for it, is_transposed in operands
    )
    for target, threads in on:
        with running_on(target, threads):
            got = halfulp.linear(x, weight, bias[j])
        assert_same_bits(got, expected, (sizes, kind, transposed, target, threads))


# The kernels have a method for few rows or columns, work in blocks of some hundreds along each
# axis, and share a long sum among the threads.
LARGE = [
    (1, 1031, 1543),
    (3, 4099, 130),
    (4, 70, 2100),
    (5, 530, 301),
    (1100, 131, 2),
    (1050, 3, 1030),
    (130, 1100, 70),
    (270, 290, 280),
    (1, 100003, 1),
    (2, 40001, 5),
    (9, 20011, 14),
]
LARGER = [(1, 4096, 4100), (17, 2100, 1100), (1100, 600, 530), (2, 300007, 3), (30, 100000, 25)]
TRANSPOSES = list(itertools.product([False, True], repeat=2))


@pytest.mark.parametrize("sizes", LARGE, ids=str)
def test_across_the_edges_of_blocks(sizes):
    rng = np.random.default_rng(sizes)
    vector_targets = sorted(it for it in settings() if it[0] != "scalar")
    kinds = rng.permutation(["normal", "half_range", "integers", "one_special"])
    for transposed, dtype, kind in zip(
        TRANSPOSES, rng.permutation([0, 1, 1, 2]), kinds, strict=True
    ):
        assert_large_product(rng, sizes, FLOATS[dtype], kind, transposed, vector_targets)


@full
@pytest.mark.parametrize(
    ("sizes", "dtype"),
    [*itertools.product(LARGE, FLOATS), *itertools.product(LARGER, FLOATS[:3])],
    ids=str,
)
def test_across_the_edges_of_blocks_with_every_kind(sizes, dtype):
    rng = np.random.default_rng(sizes)
    # Exact sums of every element would take minutes.
    is_fast = dtype != np.float64 and sizes not in LARGER
    kinds = [*PRODUCT_KINDS, "near_ties"] if is_fast else ["normal", "half_range"]
    on = itertools.cycle(sorted(settings()))
    for kind, transposed in zip(kinds, itertools.cycle(TRANSPOSES[::-1])):
        assert_large_product(rng, sizes, dtype, kind, transposed, [next(on)])


@each_float
@pytest.mark.parametrize(
    "shapes",
    [
        [(700, 2, 3), (700, 3, 2)],
        [(30, 1, 1, 5), (17, 5, 1)],
        [(3, 600, 2), (2, 3)],
        pytest.param([(5000, 4, 7), (5000, 7, 3)], marks=full),
        pytest.param([(40, 1, 33, 20), (9, 20, 17)], marks=full),
    ],
    ids=str,
)
def test_many_small_products(shapes, dtype):
    assert_exact_both_ways(np.random.default_rng(0), "matmul", shapes, dtype, "half_range")


@each_float
def test_a_row_does_not_depend_on_the_batch(dtype):
    rng = np.random.default_rng(0)
    x, weight = values(rng, (40, 300), dtype, "normal"), operand(rng, (37, 300), dtype, "normal")
    # Its neighbours push the row's block onto each slower tier.
    for row, kind in enumerate(PRODUCT_KINDS, 1):
        x[row] = values(rng, [300], dtype, kind)
    alone = assert_exact("linear", x[0], weight)
    for rows in (1, 2, 3, 4, 5, 8, 17, 40):
        assert_same_bits(halfulp.linear(scrambled(rng, x[:rows]), weight)[0], alone)
        assert_same_bits(halfulp.linear(x[:rows][::-1, None], weight)[-1, 0], alone)
