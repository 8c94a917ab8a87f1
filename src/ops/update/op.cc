#include <cmath>

#include "cpu/copy.h"
#include "cpu/float_mode.h"
#include "halfulp/update.h"
#include "ops/update/kernels.h"
#include "ops/update/plan.h"

namespace halfulp {
namespace {

using cpu::Term;
using cpu::Update;
using cpu::view_of;

void check_floating(const Checks& check, const char* name, const ConstView& view) {
  if (is_floating(view.dtype)) return;
  check.fail<TypeError>("the dtype of ", name,
                        " must be one of float16, bfloat16, float32, float64, got ", view.dtype);
}

bool is_same_view(const ConstView& a, const ConstView& b) {
  return a.data == b.data && a.dtype == b.dtype && a.shape == b.shape && a.strides == b.strides;
}

void forward(const char* op, std::initializer_list<NamedView> inputs, const Update& formula,
             const View& y) {
  const Checks check(op);
  const ConstView& x = inputs.begin()->view;
  for (const auto& [name, view] : inputs) check.input(name, view, view.shape, view.dtype, x.device);
  auto* kernel = find_kernel(kUpdate, check, "x", x);
  check.output("the result", y, update_shape(check, inputs), y.dtype, x.device);
  check_floating(check, "the result", y);
  for (const auto& [name, view] : inputs) {
    if (!is_same_view(view, y)) check.apart("the result", y, name, view);
  }
  kernel(formula, y.shape, y);
}

// `saved` lists the inputs that the formula reads beside dy.
void backward(const char* op, const ConstView& dy, std::initializer_list<NamedView> saved,
              const Update& formula, const char* input, const View& result, bool may_copy = false) {
  const Checks check(op);
  check.output("the gradient", result);
  auto* kernel = find_kernel(kUpdate, check, input, result);
  check.input("grad_out", dy, dy.shape, dy.dtype, result.device);
  check_floating(check, "grad_out", dy);
  check.apart("the gradient", result, "grad_out", dy);
  check.broadcasts_to(input, result.shape, dy.shape);
  for (const auto& [name, view] : saved) {
    check.input(name, view, view.shape, view.dtype, result.device);
    check_floating(check, name, view);
    check.broadcasts_to(name, view.shape, dy.shape);
    check.apart("the gradient", result, name, view);
  }
  if (may_copy && dy.dtype == result.dtype && dy.shape == result.shape) {
    return cpu::parallel_copy(cpu::CopyLoop(dy.shape, {result.strides, dy.strides}), result.data,
                              dy.data, size_of(dy.dtype));
  }
  kernel(formula, dy.shape, result);
}

void fill_vector(const char* op, const cpu::Ramp& ramp, const View& y) {
  const Checks check(op);
  check.output("the result", y);
  if (y.shape.size() != 1) check.fail("the result must have 1 axis, got shape ", y.shape);
  find_kernel(kRamp, check, "the result", y)(ramp, y);
}

}  // namespace

Dims update_shape(const Checks& check, std::initializer_list<NamedView> inputs) {
  Dims shape;
  for (const NamedView& input : inputs) {
    check_floating(check, input.name, input.view);
    // Shapes broadcast together if each pair does, and the message can then name that pair.
    for (const NamedView* earlier = inputs.begin(); earlier != &input; ++earlier) {
      if (earlier->view.shape == input.view.shape) continue;
      (void)check.broadcast(earlier->name, earlier->view.shape, input.name, input.view.shape);
    }
    shape = check.broadcast("x", shape, input.name, input.view.shape);
  }
  check.result_shape(shape);
  return shape;
}

void addend_backward(const char* op, const ConstView& dy, const View& dx) {
  backward(op, dy, {}, {.a = dy}, "x", dx, /*may_copy=*/true);
}

void add(const ConstView& x, const ConstView& other, double alpha, const View& y,
         const Context& /*context*/) {
  forward("add", {{"x", x}, {"other", other}}, {.addend = x, .scale = view_of(alpha), .a = other},
          y);
}

void add_backward_x(const ConstView& dy, const View& dx, const Context& /*context*/) {
  addend_backward("add", dy, dx);
}

void add_backward_other(const ConstView& dy, double alpha, const View& dother,
                        const Context& /*context*/) {
  backward("add", dy, {}, {.scale = view_of(alpha), .a = dy}, "other", dother);
}

void sub(const ConstView& x, const ConstView& other, double alpha, const View& y,
         const Context& /*context*/) {
  const double scale = -alpha;
  forward("sub", {{"x", x}, {"other", other}}, {.addend = x, .scale = view_of(scale), .a = other},
          y);
}

void sub_backward_other(const ConstView& dy, double alpha, const View& dother,
                        const Context& /*context*/) {
  const double scale = -alpha;
  backward("sub", dy, {}, {.scale = view_of(scale), .a = dy}, "other", dother);
}

void lerp(const ConstView& x, const ConstView& end, const ConstView& weight, const View& y,
          const Context& /*context*/) {
  forward("lerp", {{"x", x}, {"end", end}, {"weight", weight}},
          {.term = Term::kDifference, .addend = x, .scale = weight, .a = end, .b = x}, y);
}

void lerp_backward_x(const ConstView& dy, const ConstView& weight, const View& dx,
                     const Context& /*context*/) {
  backward("lerp", dy, {{"weight", weight}},
           {.term = Term::kDifference, .scale = dy, .a = view_of(Update::kOne), .b = weight}, "x",
           dx);
}

void lerp_backward_end(const ConstView& dy, const ConstView& weight, const View& dend,
                       const Context& /*context*/) {
  backward("lerp", dy, {{"weight", weight}}, {.scale = weight, .a = dy}, "end", dend);
}

void lerp_backward_weight(const ConstView& dy, const ConstView& x, const ConstView& end,
                          const View& dweight, const Context& /*context*/) {
  backward("lerp", dy, {{"x", x}, {"end", end}},
           {.term = Term::kDifference, .scale = dy, .a = end, .b = x}, "weight", dweight);
}

void addcmul(const ConstView& x, const ConstView& tensor1, const ConstView& tensor2, double value,
             const View& y, const Context& /*context*/) {
  forward(
      "addcmul", {{"x", x}, {"tensor1", tensor1}, {"tensor2", tensor2}},
      {.term = Term::kProduct, .addend = x, .scale = view_of(value), .a = tensor1, .b = tensor2},
      y);
}

void addcmul_backward_factor(const ConstView& dy, const ConstView& other, double value,
                             const View& dfactor, const Context& /*context*/) {
  backward("addcmul", dy, {{"a factor", other}},
           {.term = Term::kProduct, .scale = view_of(value), .a = dy, .b = other}, "a factor",
           dfactor);
}

void addcdiv(const ConstView& x, const ConstView& tensor1, const ConstView& tensor2, double value,
             const View& y, const Context& /*context*/) {
  forward(
      "addcdiv", {{"x", x}, {"tensor1", tensor1}, {"tensor2", tensor2}},
      {.term = Term::kQuotient, .addend = x, .scale = view_of(value), .a = tensor1, .b = tensor2},
      y);
}

void addcdiv_backward_tensor1(const ConstView& dy, const ConstView& tensor2, double value,
                              const View& dtensor1, const Context& /*context*/) {
  backward("addcdiv", dy, {{"tensor2", tensor2}},
           {.term = Term::kQuotient, .scale = view_of(value), .a = dy, .b = tensor2}, "tensor1",
           dtensor1);
}

void addcdiv_backward_tensor2(const ConstView& dy, const ConstView& tensor1,
                              const ConstView& tensor2, double value, const View& dtensor2,
                              const Context& /*context*/) {
  const double scale = -value;
  backward(
      "addcdiv", dy, {{"tensor1", tensor1}, {"tensor2", tensor2}},
      {.term = Term::kOverSquare, .scale = view_of(scale), .a = dy, .b = tensor1, .c = tensor2},
      "tensor2", dtensor2);
}

Dims arange_shape(double start, double end, double step) {
  const Checks check("arange");
  // The compiler cannot move arithmetic on these out of the reach of the mode.
  const volatile double first = start;
  const volatile double increment = step;
  const cpu::DefaultFloatMode mode;
  if (!std::isfinite(start) || !std::isfinite(end)) {
    check.fail("start and end must be finite, got ", start, " and ", end);
  }
  if (!std::isfinite(step) || increment == 0)
    check.fail("step must be finite and not 0, got ", step);
  if (increment > 0 ? end < first : end > first) {
    check.fail("step must lead from start to end, got ", step, " from ", start, " to ", end);
  }
  const double length = std::ceil((end - first) / increment);
  if (!(length < 0x1p59))
    check.fail("the size of the result must fit 64 bits, got length ", length);
  return {static_cast<int64_t>(length)};
}

void arange(double start, double step, const View& y, const Context& /*context*/) {
  fill_vector("arange", {start, step}, y);
}

void linspace(double start, double end, const View& y, const Context& /*context*/) {
  const bool has_steps = y.shape.size() == 1 && y.shape[0] > 1;
  fill_vector(
      "linspace",
      has_steps ? cpu::Ramp{start, end, start, y.shape[0] - 1} : cpu::Ramp{start, Update::kNothing},
      y);
}

}  // namespace halfulp
