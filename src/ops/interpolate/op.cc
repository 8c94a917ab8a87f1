#include "halfulp/interpolate.h"
#include "ops/interpolate/kernels.h"

namespace halfulp {

Dims interpolate_shape(const Dims& x_shape, const InterpolateOptions& options) {
  return plan_interpolate(Checks("interpolate"), x_shape, options).y_shape;
}

void interpolate(const ConstView& x, const InterpolateOptions& options, const View& y,
                 const Context& context) {
  const Checks check("interpolate");
  check.input("x", x);
  const InterpolatePlan plan = plan_interpolate(check, x.shape, options);
  const auto& table = is_nearest(options.mode) ? kInterpolateNearest : kInterpolate;
  check_forward(table, check, x, plan.y_shape, y)(x, plan, y, context);
}

void interpolate_backward(const ConstView& dy, const InterpolateOptions& options, const View& dx,
                          const Context& context) {
  const Checks check("interpolate");
  check.output("the gradient", dx);
  const InterpolatePlan plan = plan_interpolate(check, dx.shape, options);
  check_backward(kInterpolateBackward, check, dy, plan.y_shape, dx)(dy, plan, dx, context);
}

}  // namespace halfulp
