#include "core/checks.h"
#include "halfulp/conv.h"
#include "halfulp/matmul.h"
#include "kernels/kernels.h"
#include "ops/conv/plan.h"

namespace halfulp::bindings {
namespace {

// Allocates the gradient of the input whose layout comes next, in that input's order of axes.
View gradient_like_input(Call& call, const ConstView& dy) {
  const ConstView input = call.differentiated_input(dy);
  return call.like(input, input.shape, input.dtype);
}

// Matrix products

void product(Call& call) {
  const ConstView& a = call.array();
  const ConstView& b = call.array();
  const View y = call.contiguous(matmul_shape(a.shape, b.shape), a.dtype, a.device);
  call.fill([&](const Context& context) { matmul(a, b, y, context); });
}

template <auto kBackward>
void factor_gradient(Call& call) {
  const ConstView& dy = call.array();
  const ConstView& other = call.array();
  const View gradient = gradient_like_input(call, dy);
  call.fill([&](const Context& context) { kBackward(dy, other, gradient, context); });
}

void linear_layer(Call& call) {
  const ConstView& x = call.array();
  const ConstView& weight = call.array();
  const std::optional<ConstView> bias = call.optional_array();
  const Dims shape = linear_shape(x.shape, weight.shape);
  if (bias) Checks("linear").broadcasts_to("bias", bias->shape, shape);
  const View y = call.contiguous(shape, x.dtype, x.device);
  call.fill([&](const Context& context) { linear(x, weight, bias, y, context); });
}

void linear_bias_gradient(Call& call) {
  const ConstView& dy = call.array();
  const View dbias = gradient_like_input(call, dy);
  call.fill([&](const Context& context) { linear_backward_bias(dy, dbias, context); });
}

void scaled_product(Call& call) {
  const ConstView& x = call.array();
  const ConstView& a = call.array();
  const ConstView& b = call.array();
  const double beta = call.real();
  const double alpha = call.real();
  const View y = call.contiguous(addmm_shape(x.shape, a.shape, b.shape), x.dtype, x.device);
  call.fill([&](const Context& context) { addmm(x, a, b, beta, alpha, y, context); });
}

void scaled_addend_gradient(Call& call) {
  const ConstView& dy = call.array();
  const View dx = gradient_like_input(call, dy);
  const double beta = call.real();
  call.fill([&](const Context& context) { addmm_backward_x(dy, beta, dx, context); });
}

template <auto kBackward>
void scaled_factor_gradient(Call& call) {
  const ConstView& dy = call.array();
  const ConstView& other = call.array();
  const View gradient = gradient_like_input(call, dy);
  call.real();  // Only x's gradient needs beta.
  const double alpha = call.real();
  call.fill([&](const Context& context) { kBackward(dy, other, alpha, gradient, context); });
}

// Convolutions

ConvOptions conv_options(Call& call) {
  const auto list = [&] {
    const Integers values = call.integers();
    return std::vector<int64_t>(values.begin(), values.end());
  };
  return {.data_format = static_cast<DataFormat>(call.integer()),
          .stride = list(),
          .padding = list(),
          .dilation = list(),
          .same_padding = call.flag(),
          .groups = call.integer(),
          .transposed = call.flag(),
          .output_padding = list()};
}

void check_bias(const Dims& bias, const Dims& weight, const ConvOptions& options) {
  const Dims channels{options.transposed ? weight[1] * options.groups : weight[0]};
  if (bias == channels) return;
  Checks(conv_name(options)).fail("bias must have shape ", channels, ", got ", bias);
}

void convolution(Call& call) {
  const ConstView& x = call.array();
  const ConstView& weight = call.array();
  const std::optional<ConstView> bias = call.optional_array();
  const ConvOptions options = conv_options(call);
  const Dims shape = conv_shape(x.shape, weight.shape, options);
  if (bias) check_bias(bias->shape, weight.shape, options);
  const View y = call.like(x, shape, x.dtype);
  call.fill([&](const Context& context) { conv(x, weight, bias, options, y, context); });
}

template <auto kBackward>
void conv_factor_gradient(Call& call) {
  const ConstView& dy = call.array();
  const ConstView& other = call.array();
  const View gradient = gradient_like_input(call, dy);
  const ConvOptions options = conv_options(call);
  call.fill([&](const Context& context) { kBackward(dy, other, options, gradient, context); });
}

void conv_bias_gradient(Call& call) {
  const ConstView& dy = call.array();
  const View dbias = gradient_like_input(call, dy);
  const ConvOptions options = conv_options(call);
  call.fill([&](const Context& context) { conv_backward_bias(dy, options, dbias, context); });
}

}  // namespace

Kernels product_kernels() {
  return {{"matmul", product},
          {"matmul_backward_a", factor_gradient<matmul_backward_a>},
          {"matmul_backward_b", factor_gradient<matmul_backward_b>},
          {"linear", linear_layer},
          {"linear_backward_x", factor_gradient<linear_backward_x>},
          {"linear_backward_weight", factor_gradient<linear_backward_weight>},
          {"linear_backward_bias", linear_bias_gradient},
          {"addmm", scaled_product},
          {"addmm_backward_x", scaled_addend_gradient},
          {"addmm_backward_a", scaled_factor_gradient<addmm_backward_a>},
          {"addmm_backward_b", scaled_factor_gradient<addmm_backward_b>},
          {"conv", convolution},
          {"conv_backward_x", conv_factor_gradient<conv_backward_x>},
          {"conv_backward_weight", conv_factor_gradient<conv_backward_weight>},
          {"conv_backward_bias", conv_bias_gradient}};
}

}  // namespace halfulp::bindings
