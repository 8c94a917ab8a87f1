#include "core/axes.h"
#include "core/checks.h"
#include "core/layout.h"
#include "cpu/float_mode.h"
#include "halfulp/dropout.h"
#include "ops/dropout/kernels.h"

namespace halfulp {

DropoutPlan plan_dropout(const Dims& shape, const DropoutOptions& options) {
  const cpu::DefaultFloatMode mode;
  const Checks check("dropout");
  check.shape("x", shape);
  if (!(options.p >= 0 && options.p <= 1)) check.fail("p must be from 0 to 1, got ", options.p);
  const AxisSet shared = checked_axes(check, options.shared_axes, shape.size());
  const Dims mask_shape = reduced_shape(shape, shared, /*keepdims=*/true);
  return {options.p, options.key,
          broadcast_strides(mask_shape, contiguous_strides(mask_shape), shape)};
}

void dropout(const ConstView& x, const DropoutOptions& options, const View& y,
             const Context& context) {
  const auto kernel = check_forward(kDropout, Checks("dropout"), x, x.shape, y);
  kernel(x, plan_dropout(x.shape, options), y, context);
}

void dropout_backward(const ConstView& dy, const DropoutOptions& options, const View& dx,
                      const Context& context) {
  const auto kernel = check_backward(kDropout, Checks("dropout"), dy, dx.shape, dx);
  kernel(dy, plan_dropout(dx.shape, options), dx, context);
}

}  // namespace halfulp
