#include "core/checks.h"
#include "core/layout.h"
#include "halfulp/conv.h"
#include "ops/conv/kernels.h"
#include "ops/conv/plan.h"

namespace halfulp {

using enum ConvJob::Wanted;

Dims conv_shape(const Dims& x_shape, const Dims& weight_shape, const ConvOptions& options) {
  return plan_conv(x_shape, weight_shape, options).y_shape;
}

void conv(const ConstView& x, const ConstView& weight, const std::optional<ConstView>& bias,
          const ConvOptions& options, const View& y, const Context& /*context*/) {
  const ConvPlan plan = plan_conv(x.shape, weight.shape, options);
  const Checks check(plan.name);
  auto* kernel = check_forward(kConv, check, x, plan.y_shape, y);
  check.companion("weight", weight, "x", x);
  check.apart("the result", y, "weight", weight);
  if (bias) {
    check.companion("bias", *bias, "x", x);
    check.input("bias", *bias, {y.shape[plan.channel_axis]}, x.dtype, x.device);
    check.apart("the result", y, "bias", *bias);
  }
  if (element_count(y.shape) == 0) return;
  kernel(plan, {plan.transposed ? kImage : kFeatures, x, weight, bias ? &*bias : nullptr, y});
}

void conv_backward_x(const ConstView& dy, const ConstView& weight, const ConvOptions& options,
                     const View& dx, const Context& /*context*/) {
  const ConvPlan plan = plan_conv(dx.shape, weight.shape, options);
  const Checks check(plan.name);
  auto* kernel = check_backward(kConv, check, dy, plan.y_shape, dx);
  check.companion("weight", weight, "grad_out", dy);
  check.apart("the gradient", dx, "weight", weight);
  if (element_count(dx.shape) == 0) return;
  kernel(plan, {plan.transposed ? kFeatures : kImage, dy, weight, nullptr, dx});
}

void conv_backward_weight(const ConstView& dy, const ConstView& x, const ConvOptions& options,
                          const View& dweight, const Context& /*context*/) {
  const ConvPlan plan = plan_conv(x.shape, dweight.shape, options);
  const Checks check(plan.name);
  auto* kernel = check_backward(kConv, check, dy, plan.y_shape, dweight, "weight");
  check.companion("x", x, "grad_out", dy);
  check.apart("the gradient", dweight, "x", x);
  if (element_count(dweight.shape) == 0) return;
  kernel(plan, {kWeight, plan.transposed ? dy : x, plan.transposed ? x : dy, nullptr, dweight});
}

void conv_backward_bias(const ConstView& dy, const ConvOptions& options, const View& dbias,
                        const Context& /*context*/) {
  const Checks check(conv_name(options));
  const int first = check.first_spatial_axis(dy.shape, options.data_format);
  const int channel_axis = is_channels_last(options.data_format) ? dy.shape.size() - 1 : first - 1;
  auto* kernel = check_backward(kConvBackwardBias, check, dy, dy.shape, dbias, "bias");
  check.output("the gradient", dbias, {dy.shape[channel_axis]}, dy.dtype, dy.device);
  View sums = dbias;
  while (sums.shape.size() < dy.shape.size() - channel_axis) {
    sums.shape.push_back(1);
    sums.strides.push_back(1);
  }
  kernel(dy, sums);
}

}  // namespace halfulp
