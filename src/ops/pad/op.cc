#include "core/checks.h"
#include "core/layout.h"
#include "halfulp/pad.h"
#include "ops/pad/kernels.h"
#include "ops/pad/plan.h"

namespace halfulp {

Dims pad_shape(const Dims& x_shape, const PadOptions& options) {
  return plan_pad(x_shape, options).y_shape;
}

void pad(const ConstView& x, const PadOptions& options, const View& y, const Context& context) {
  const PadPlan plan = plan_pad(x.shape, options);
  const auto kernel = check_forward(kPad, Checks("pad"), x, plan.y_shape, y);
  const uint64_t constant = pad_constant(options.value, x.dtype);
  if (element_count(y.shape) > 0) kernel(plan, x, constant, y, context);
}

void pad_backward(const ConstView& dy, const PadOptions& options, const View& dx,
                  const Context& context) {
  const PadPlan plan = plan_pad(dx.shape, options);
  const auto kernel = check_backward(kPadBackward, Checks("pad"), dy, plan.y_shape, dx);
  if (element_count(dx.shape) > 0) kernel(plan, dy, dx, context);
}

}  // namespace halfulp
