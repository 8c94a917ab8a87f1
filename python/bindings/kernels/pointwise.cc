#include "halfulp/pointwise.h"

#include <tuple>

#include "core/checks.h"
#include "kernels/kernels.h"
#include "ops/pointwise/curve.h"

namespace halfulp::bindings {
namespace {

// Each of these reads an op's parameters, as the arguments that its functions take after x.

std::tuple<> nothing(Call& /*call*/) { return {}; }

std::tuple<double> number(Call& call) { return {call.real()}; }

std::tuple<GeluForm> gelu_form(Call& call) {
  return {call.flag() ? GeluForm::kTanh : GeluForm::kErf};
}

std::tuple<SoftplusOptions> softplus_options(Call& call) {
  return {SoftplusOptions{call.real(), call.real()}};
}

std::tuple<EluOptions> elu_options(Call& call) {
  return {EluOptions{call.real(), call.real(), call.real()}};
}

template <auto kFunction, auto kRead>
void values(Call& call) {
  const ConstView& x = call.array();
  const auto options = kRead(call);
  const View y = call.like(x, x.shape, x.dtype);
  call.fill([&](const Context& context) {
    std::apply([&](const auto&... each) { kFunction(x, each..., y, context); }, options);
  });
}

template <auto kBackward, auto kRead>
void gradient(Call& call) {
  const ConstView& dy = call.array();
  const ConstView& x = call.array();
  const ConstView layout = call.differentiated_input(dy);
  const auto options = kRead(call);
  const View dx = call.like(layout, layout.shape, layout.dtype);
  call.fill([&](const Context& context) {
    std::apply([&](const auto&... each) { kBackward(dy, x, each..., dx, context); }, options);
  });
}

void to_number(const ConstView& x, double exponent, const View& y, const Context& context) {
  pow(x, exponent, y, context);
}

void to_number_backward(const ConstView& dy, const ConstView& x, double exponent, const View& dx,
                        const Context& context) {
  pow_backward_x(dy, x, exponent, dx, context);
}

void of_number(const ConstView& exponent, double base, const View& y, const Context& context) {
  pow(base, exponent, y, context);
}

void of_number_backward(const ConstView& dy, const ConstView& exponent, double base,
                        const View& dexponent, const Context& context) {
  pow_backward_exponent(dy, base, exponent, dexponent, context);
}

void power(Call& call) {
  const ConstView& x = call.array();
  const ConstView& exponent = call.array();
  const Dims shape = pow_shape(x.shape, exponent.shape);
  Checks("pow").result_shape(shape);
  const View y = call.like(x.shape == shape ? x : exponent, shape, call.dtype());
  call.fill([&](const Context& context) { pow(x, exponent, y, context); });
}

template <bool kIsOfX>
void power_gradient(Call& call) {
  const ConstView& dy = call.array();
  const ConstView& x = call.array();
  const ConstView& exponent = call.array();
  const ConstView layout = call.differentiated_input_of_own_dtype(dy);
  if (const DType dtype = call.dtype(); dy.dtype != dtype) {
    Checks("pow").fail<TypeError>("grad_out must have the result's dtype, ", dtype, ", got ",
                                  dy.dtype);
  }
  const View result = call.like(layout, layout.shape, layout.dtype);
  call.fill([&](const Context& context) {
    kIsOfX ? pow_backward_x(dy, x, exponent, result, context)
           : pow_backward_exponent(dy, x, exponent, result, context);
  });
}

std::tuple<int64_t> axis(Call& call) { return {call.integer()}; }

void gated(Call& call) {
  const ConstView& x = call.array();
  const int64_t along = call.integer();
  const View y = call.like(x, glu_shape(x.shape, along), x.dtype);
  call.fill([&](const Context& context) { glu(x, along, y, context); });
}

}  // namespace

#define HALFULP_BIND_WITH(name, read) \
  {#name, values<halfulp::name, read>}, { #name "_backward", gradient < name##_backward, read> }
#define HALFULP_BIND(name, Formula) HALFULP_BIND_WITH(name, nothing),

Kernels pointwise_kernels() {
  return {HALFULP_SIMPLE_FUNCTIONS(HALFULP_BIND) HALFULP_BIND_WITH(lgamma, nothing),
          HALFULP_BIND_WITH(gelu, gelu_form),
          HALFULP_BIND_WITH(softplus, softplus_options),
          HALFULP_BIND_WITH(elu, elu_options),
          {"pow", power},
          {"pow_backward_x", power_gradient<true>},
          {"pow_backward_exponent", power_gradient<false>},
          {"pow_to_number", values<to_number, number>},
          {"pow_to_number_backward", gradient<to_number_backward, number>},
          {"pow_of_number", values<of_number, number>},
          {"pow_of_number_backward", gradient<of_number_backward, number>},
          {"glu", gated},
          {"glu_backward", gradient<glu_backward, axis>}};
}

}  // namespace halfulp::bindings
