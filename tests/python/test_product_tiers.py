"""Each tier of the products is reached by each method, and is right; ordinary data needs few."""

import ml_dtypes
import numpy as np
import pytest

import halfulp
from exactness import assert_exact, slow_results
from product_samples import near_ties, values
from samples import FLOATS

each_narrow = pytest.mark.parametrize("dtype", FLOATS[:3], ids=str)
VECTOR_TARGETS = halfulp.cpu_targets()[:-1]


def _stencil(a, b):
    x = np.tile(a.ravel(), (1, b.shape[1], 1))
    return "conv1d", x, b.T[:, None], None, len(b), 0, 1, b.shape[1]


# Each is a call whose sums are those of a @ b.
METHODS = {
    "one row": lambda a, b: ("linear", a[0], b.T.copy()),
    "one row, by columns": lambda a, b: ("matmul", a[0], b),
    "packed": lambda a, b: ("matmul", a, b),
    "a gradient": lambda a, b: ("grad.matmul", b, a.T, np.zeros((len(a), b.shape[1]), a.dtype)),
    "batched": lambda a, b: ("matmul", a[:, None, None], b.T[..., None]),
    "convolution": lambda a, b: ("conv1d", a.reshape(1, 1, -1), b.T[:, None], None, len(b)),
    "depthwise": _stencil,
}
each_method = pytest.mark.parametrize("method", METHODS)


def tiers(call):
    """The counts of each tier on each target, once the call's results are seen to be right."""
    assert_exact(*call)
    return [slow_results(*call, target=target) for target in VECTOR_TARGETS]


@each_narrow
@each_method
def test_an_inexact_sum_needs_a_bound(method, dtype):
    rng = np.random.default_rng(0)
    a, b = values(rng, (12, 43), dtype, "normal"), values(rng, (43, 20), dtype, "normal")
    # No double holds a sum with both of these products.
    a[:, 0] = b[0] = ml_dtypes.finfo(dtype).smallest_subnormal
    a[:, 1], b[1] = 64, 1
    for counts in tiers(METHODS[method](a, b)):
        assert counts["product_bounds"] > 0
        assert counts["product_exact"] < counts["product_bounds"] / 4


@each_narrow
@each_method
def test_ties_among_terms_that_cancel_need_every_tier(method, dtype):
    a, b, _ = near_ties(np.random.default_rng(0), 12, 20, 20, dtype)
    for counts in tiers(METHODS[method](a, b)):
        assert counts["product_exact"] > 0
        assert counts["product_second_pass"] > 0 or method not in ("one row", "packed")


@each_narrow
@each_method
@pytest.mark.parametrize("kind", ["normal", "integers", "zeros", "nan"])
def test_ordinary_data_needs_no_exact_sums(kind, method, dtype):
    rng = np.random.default_rng(0)
    drawn = "integers" if kind == "integers" else "normal"
    a, b = values(rng, (12, 43), dtype, drawn), values(rng, (43, 20), dtype, drawn)
    if kind == "zeros":
        a[::2] = 0
    if kind == "nan":
        a[:, 5] = np.nan
    for target in VECTOR_TARGETS:
        assert slow_results(*METHODS[method](a, b), target=target)["product_exact"] == 0
