#include <algorithm>

#include "core/checks.h"
#include "core/layout.h"
#include "halfulp/frame.h"
#include "ops/frame/kernels.h"
#include "ops/frame/plan.h"

namespace halfulp {
namespace {

FramePlan plan_frame(const Dims& x_shape, const FrameOptions& options) {
  const Checks check("frame");
  check.shape("x", x_shape);
  const int rank = x_shape.size();
  if (rank == 0 || rank == kMaxRank) {
    check.fail("x must have from 1 to ", kMaxRank - 1, " axes, got shape ", x_shape);
  }
  if (options.axis < -rank || options.axis >= rank) {
    check.fail("axis must be from ", -rank, " to ", rank - 1, ", got ", options.axis);
  }
  FramePlan plan{.axis = static_cast<int>(floor_mod(options.axis, rank))};
  const int64_t length = x_shape[plan.axis];
  if (options.frame_length < 1 || options.frame_length > length) {
    check.fail("frame_length must be from 1 to the axis's length, ", length, ", got ",
               options.frame_length);
  }
  if (options.hop_length < 1) check.fail("hop_length must be positive, got ", options.hop_length);

  plan.frame_length = options.frame_length;
  plan.hop = std::min(options.hop_length, length);  // Any longer hop gives one frame too.
  plan.frames = 1 + (length - plan.frame_length) / plan.hop;
  plan.frame_axis = plan.axis + (options.axis < 0 ? 1 : 0);
  plan.tap_axis = plan.axis + (options.axis < 0 ? 0 : 1);
  plan.y_shape = x_shape;
  plan.y_shape.push_back(0);
  for (int axis = 0; axis < rank; ++axis) plan.y_shape[plan.in_y(axis)] = x_shape[axis];
  plan.y_shape[plan.frame_axis] = plan.frames;
  plan.y_shape[plan.tap_axis] = plan.frame_length;
  check.result_shape(plan.y_shape);
  return plan;
}

}  // namespace

Dims frame_shape(const Dims& x_shape, const FrameOptions& options) {
  return plan_frame(x_shape, options).y_shape;
}

void frame(const ConstView& x, const FrameOptions& options, const View& y, const Context& context) {
  const FramePlan plan = plan_frame(x.shape, options);
  const auto kernel = check_forward(kFrame, Checks("frame"), x, plan.y_shape, y);
  if (element_count(y.shape) > 0) kernel(plan, x, y, context);
}

void frame_backward(const ConstView& dy, const FrameOptions& options, const View& dx,
                    const Context& context) {
  const FramePlan plan = plan_frame(dx.shape, options);
  const auto kernel = check_backward(kFrameBackward, Checks("frame"), dy, plan.y_shape, dx);
  if (element_count(dx.shape) > 0) kernel(plan, dy, dx, context);
}

}  // namespace halfulp
