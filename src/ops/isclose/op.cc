#include <bit>

#include "core/checks.h"
#include "halfulp/isclose.h"
#include "ops/isclose/kernels.h"

namespace halfulp {
namespace {

void check_tolerance(const Checks& check, const char* name, double tolerance) {
  // On the bits, so that the caller's flushing of subnormals has no say.
  const auto bits = std::bit_cast<uint64_t>(tolerance);
  if (bits >= Float64::kInfinity && bits != Float64::kSign) {
    check.fail(name, " must be finite and not negative, got ", tolerance);
  }
}

template <class Table>
auto* check_inputs(const Table& table, const Checks& check, const ConstView& x, const ConstView& y,
                   const CloseOptions& options) {
  check.input("x", x);
  auto* kernel = find_kernel(table, check, "x", x);
  check.input("y", y, y.shape, y.dtype, x.device);
  find_kernel(table, check, "y", y);
  check_tolerance(check, "rtol", options.rtol);
  check_tolerance(check, "atol", options.atol);
  return kernel;
}

}  // namespace

Dims isclose_shape(const Dims& x_shape, const Dims& y_shape) {
  return Checks("isclose").broadcast("x", x_shape, "y", y_shape);
}

void isclose(const ConstView& x, const ConstView& y, const CloseOptions& options, const View& close,
             const Context& context) {
  const Checks check("isclose");
  const auto kernel = check_inputs(kIsClose, check, x, y, options);
  check.output("the result", close, isclose_shape(x.shape, y.shape), DType::kBool, x.device);
  check.apart("the result", close, "x", x);
  check.apart("the result", close, "y", y);
  kernel(x, y, options, close, context);
}

bool allclose(const ConstView& x, const ConstView& y, const CloseOptions& options,
              const Context& context) {
  const Checks check("allclose");
  const auto kernel = check_inputs(kAllClose, check, x, y, options);
  return kernel(x, y, options, check.broadcast("x", x.shape, "y", y.shape), context);
}

}  // namespace halfulp
