"""halfulp's own kernels are exactly rounded in the eyes of the harness."""

from harness_support import in_both_dtypes

import halfulp
from halfulp.testing import assert_correct
from halfulp.testing._ops import OPS


@in_both_dtypes("op", list(OPS))
def test_exactly_rounded_through_torch_autograd(op, dtype):
    report = assert_correct(op, getattr(halfulp, op), dtype=dtype)
    assert report.forward.not_offered == 0
    assert (report.backward is None) == (op in ("isclose", "allclose", "eye"))
