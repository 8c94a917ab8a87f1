#include <algorithm>

#include "core/checks.h"
#include "core/dtype.h"
#include "core/layout.h"
#include "halfulp/eye.h"
#include "ops/eye/kernels.h"

namespace halfulp {
namespace {

Progression diagonal_of(const View& y, int64_t k) {
  if (k <= -y.shape[0] || k >= y.shape[1]) return {};
  const int64_t row = std::max<int64_t>(-k, 0);
  const int64_t column = std::max<int64_t>(k, 0);
  const int64_t count = std::min(y.shape[0] - row, y.shape[1] - column);
  return {row * y.strides[0] + column * y.strides[1], count,
          count > 1 ? y.strides[0] + y.strides[1] : 1};
}

uint64_t one_in(DType dtype) {
  if (!is_floating(dtype)) return 1;
  return with_format(dtype, []<class F>(F) -> uint64_t { return from_double<F>(1); });
}

}  // namespace

Dims eye_shape(int64_t num_rows, int64_t num_columns) {
  const Checks check("eye");
  if (num_rows < 0) check.fail("num_rows must not be negative, got ", num_rows);
  if (num_columns < 0) check.fail("num_columns must not be negative, got ", num_columns);
  const Dims shape{num_rows, num_columns};
  check.result_shape(shape);
  return shape;
}

void eye(int64_t k, const View& y, const Context& context) {
  const Checks check("eye");
  check.output("the result", y);
  if (y.shape.size() != 2) check.fail("the result must have 2 axes, got shape ", y.shape);
  const auto kernel = find_kernel(kEye, check, "the result", y);
  if (element_count(y.shape) > 0) kernel(diagonal_of(y, k), one_in(y.dtype), y, context);
}

}  // namespace halfulp
