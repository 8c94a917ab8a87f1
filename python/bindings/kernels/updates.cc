#include "halfulp/update.h"
#include "kernels/kernels.h"
#include "ops/update/plan.h"

namespace halfulp::bindings {
namespace {

// The result keeps the order in memory of the first input that has its shape.
View result_of(Call& call, const char* op, std::initializer_list<NamedView> inputs) {
  const Dims shape = update_shape(Checks(op), inputs);
  const auto* model =
      std::ranges::find(inputs, shape, [](const NamedView& it) { return it.view.shape; });
  return call.like((model == inputs.end() ? inputs.begin() : model)->view, shape, call.dtype());
}

View gradient_of_input(Call& call, const ConstView& dy) {
  const ConstView input = call.differentiated_input_of_own_dtype(dy);
  return call.like(input, input.shape, input.dtype);
}

// The last parameter of a gradient kernel is the dtype of the op's result.
template <class Op>
void check_grad_out(Call& call, const ConstView& dy) {
  const DType dtype = call.dtype();
  if (dy.dtype == dtype) return;
  Checks(Op::kName).fail<TypeError>("grad_out must have the result's dtype, ", dtype, ", got ",
                                    dy.dtype);
}

struct Add {
  static constexpr const char* kName = "add";
  static constexpr auto kForward = add;
};
struct Sub {
  static constexpr const char* kName = "sub";
  static constexpr auto kForward = sub;
};
struct Lerp {
  static constexpr const char* kName = "lerp";
};
struct Addcmul {
  static constexpr const char* kName = "addcmul";
  static constexpr auto kForward = addcmul;
};
struct Addcdiv {
  static constexpr const char* kName = "addcdiv";
  static constexpr auto kForward = addcdiv;
};

template <class Op>
void scaled_sum(Call& call) {
  const ConstView& x = call.array();
  const ConstView& other = call.array();
  const double alpha = call.real();
  const View y = result_of(call, Op::kName, {{"x", x}, {"other", other}});
  call.fill([&](const Context& context) { Op::kForward(x, other, alpha, y, context); });
}

template <class Op>
void scaled_pair(Call& call) {
  const ConstView& x = call.array();
  const ConstView& tensor1 = call.array();
  const ConstView& tensor2 = call.array();
  const double value = call.real();
  const View y = result_of(call, Op::kName, {{"x", x}, {"tensor1", tensor1}, {"tensor2", tensor2}});
  call.fill([&](const Context& context) { Op::kForward(x, tensor1, tensor2, value, y, context); });
}

template <class Op>
void addend_gradient(Call& call) {
  const ConstView& dy = call.array();
  const View dx = gradient_of_input(call, dy);
  call.real();  // Only the other gradients need the scale.
  check_grad_out<Op>(call, dy);
  call.fill([&](const Context& /*context*/) { addend_backward(Op::kName, dy, dx); });
}

template <class Op, auto kBackward>
void other_gradient(Call& call) {
  const ConstView& dy = call.array();
  const View dother = gradient_of_input(call, dy);
  const double alpha = call.real();
  check_grad_out<Op>(call, dy);
  call.fill([&](const Context& context) { kBackward(dy, alpha, dother, context); });
}

template <class Op, auto kBackward>
void factor_gradient(Call& call) {
  const ConstView& dy = call.array();
  const ConstView& other = call.array();
  const View gradient = gradient_of_input(call, dy);
  const double value = call.real();
  check_grad_out<Op>(call, dy);
  call.fill([&](const Context& context) { kBackward(dy, other, value, gradient, context); });
}

void divisor_gradient(Call& call) {
  const ConstView& dy = call.array();
  const ConstView& tensor1 = call.array();
  const ConstView& tensor2 = call.array();
  const View gradient = gradient_of_input(call, dy);
  const double value = call.real();
  check_grad_out<Addcdiv>(call, dy);
  call.fill([&](const Context& context) {
    addcdiv_backward_tensor2(dy, tensor1, tensor2, value, gradient, context);
  });
}

void interpolated(Call& call) {
  const ConstView& x = call.array();
  const ConstView& end = call.array();
  const ConstView& weight = call.array();
  const View y = result_of(call, "lerp", {{"x", x}, {"end", end}, {"weight", weight}});
  call.fill([&](const Context& context) { lerp(x, end, weight, y, context); });
}

template <class Op, auto kBackward>
void end_gradient(Call& call) {
  const ConstView& dy = call.array();
  const ConstView& weight = call.array();
  const View gradient = gradient_of_input(call, dy);
  check_grad_out<Op>(call, dy);
  call.fill([&](const Context& context) { kBackward(dy, weight, gradient, context); });
}

void weight_gradient(Call& call) {
  const ConstView& dy = call.array();
  const ConstView& x = call.array();
  const ConstView& end = call.array();
  const View dweight = gradient_of_input(call, dy);
  check_grad_out<Lerp>(call, dy);
  call.fill([&](const Context& context) { lerp_backward_weight(dy, x, end, dweight, context); });
}

void stepped(Call& call) {
  const Device device = call.array().device;
  const double start = call.real();
  const double end = call.real();
  const double step = call.real();
  const View y = call.contiguous(arange_shape(start, end, step), call.dtype(), device);
  call.fill([&](const Context& context) { arange(start, step, y, context); });
}

void spaced(Call& call) {
  const Device device = call.array().device;
  const double start = call.real();
  const double end = call.real();
  const int64_t steps = call.integer();
  const Checks check("linspace");
  if (steps < 0) check.fail("steps must not be negative, got ", steps);
  check.result_shape({steps});
  const View y = call.contiguous({steps}, call.dtype(), device);
  call.fill([&](const Context& context) { linspace(start, end, y, context); });
}

}  // namespace

Kernels update_kernels() {
  return {{"add", scaled_sum<Add>},
          {"add_backward_x", addend_gradient<Add>},
          {"add_backward_other", other_gradient<Add, add_backward_other>},
          {"sub", scaled_sum<Sub>},
          {"sub_backward_x", addend_gradient<Sub>},
          {"sub_backward_other", other_gradient<Sub, sub_backward_other>},
          {"lerp", interpolated},
          {"lerp_backward_x", end_gradient<Lerp, lerp_backward_x>},
          {"lerp_backward_end", end_gradient<Lerp, lerp_backward_end>},
          {"lerp_backward_weight", weight_gradient},
          {"addcmul", scaled_pair<Addcmul>},
          {"addcmul_backward_x", addend_gradient<Addcmul>},
          {"addcmul_backward_tensor1", factor_gradient<Addcmul, addcmul_backward_factor>},
          {"addcmul_backward_tensor2", factor_gradient<Addcmul, addcmul_backward_factor>},
          {"addcdiv", scaled_pair<Addcdiv>},
          {"addcdiv_backward_x", addend_gradient<Addcdiv>},
          {"addcdiv_backward_tensor1", factor_gradient<Addcdiv, addcdiv_backward_tensor1>},
          {"addcdiv_backward_tensor2", divisor_gradient},
          {"arange", stepped},
          {"linspace", spaced}};
}

}  // namespace halfulp::bindings
