#include "core/axes.h"
#include "core/checks.h"
#include "core/layout.h"
#include "halfulp/pointwise.h"
#include "ops/pointwise/kernels.h"

namespace halfulp {
namespace {

void check_apart_or_same(const Checks& check, const View& y, const char* name, const ConstView& x) {
  const bool is_same =
      y.data == x.data && y.dtype == x.dtype && y.shape == x.shape && y.strides == x.strides;
  if (!is_same) check.apart("the result", y, name, x);
}

template <class Table>
auto* check_values(const Table& table, const Checks& check, const char* name, const ConstView& x,
                   const View& y) {
  check.input(name, x);
  auto* kernel = find_kernel(table, check, name, x);
  check.output("the result", y, x.shape, x.dtype, x.device);
  check_apart_or_same(check, y, name, x);
  return kernel;
}

template <class Table>
auto* check_gradient(const Table& table, const Checks& check, const char* name, const ConstView& dy,
                     const Dims& y_shape, const ConstView& x, const View& dx) {
  auto* kernel = check_backward(table, check, dy, y_shape, dx, name);
  check.input(name, x, dx.shape, dx.dtype, dx.device);
  check.apart("the gradient", dx, name, x);
  return kernel;
}

void forward(const char* op, const Curve& curve, const ConstView& x, const View& y,
             const char* name = "x") {
  check_values(kPointwise, Checks(op), name, x, y)({curve, &x}, y);
}

void backward(const char* op, const Curve& curve, const ConstView& dy, const ConstView& x,
              const View& dx, const char* name = "x") {
  check_gradient(kPointwise, Checks(op), name, dy, dx.shape, x, dx)({curve.derivative(), &x, &dy},
                                                                    dx);
}

Curve curve_of(GeluForm form) {
  if (form > GeluForm::kTanh) Checks("gelu").fail("approximate is not a valid GeluForm");
  return {form == GeluForm::kTanh ? Function::kGeluTanh : Function::kGelu};
}

Curve curve_of(const SoftplusOptions& options) {
  return {Function::kSoftplus, {options.beta, options.threshold}};
}

Curve curve_of(const EluOptions& options) {
  return {Function::kElu, {options.alpha, options.scale, options.input_scale}};
}

// Any further array of a `pow` of two, whose dtypes may all differ.
void check_power_array(const Checks& check, const char* name, const ConstView& view,
                       Device device) {
  check.input(name, view);
  check.input(name, view, view.shape, view.dtype, device);
  find_kernel(kPointwise, check, name, view);
}

void power_backward(Function function, const ConstView& dy, const ConstView& x,
                    const ConstView& exponent, const View& gradient) {
  const Checks check("pow");
  check.input("x", x);
  auto* kernel = find_kernel(kPointwise, check, "x", x);
  check_power_array(check, "exponent", exponent, x.device);
  check_power_array(check, "grad_out", dy, x.device);
  check.input("grad_out", dy, pow_shape(x.shape, exponent.shape), dy.dtype, x.device);
  const bool is_of_x = function == Function::kPower;
  const ConstView& own = is_of_x ? x : exponent;
  check_power_array(check, "the gradient", gradient, x.device);
  check.output("the gradient", gradient, own.shape, gradient.dtype, own.device);
  check.apart("the gradient", gradient, "grad_out", dy);
  check.apart("the gradient", gradient, "x", x);
  check.apart("the gradient", gradient, "exponent", exponent);
  kernel({Curve{function}.derivative(), &own, &dy, nullptr, is_of_x ? &exponent : &x}, gradient);
}

// The two halves of an array along an axis, which glu_shape has checked.
template <class AnyView>
std::array<AnyView, 2> halves_of(AnyView whole, int64_t axis) {
  const int at = checked_axis(Checks("glu"), axis, whole.shape.size());
  whole.shape[at] /= 2;
  AnyView second = whole;
  using Byte = std::conditional_t<std::is_same_v<AnyView, View>, char, const char>;
  if (element_count(whole.shape) > 0) {
    second.data =
        static_cast<Byte*>(whole.data) + whole.shape[at] * whole.strides[at] * size_of(whole.dtype);
  }
  return {whole, second};
}

}  // namespace

#define HALFULP_DEFINE(name, Formula)                                                             \
  void name(const ConstView& x, const View& y, const Context&) {                                  \
    forward(#name, {Function::k##Formula}, x, y);                                                 \
  }                                                                                               \
  void name##_backward(const ConstView& dy, const ConstView& x, const View& dx, const Context&) { \
    backward(#name, {Function::k##Formula}, dy, x, dx);                                           \
  }
HALFULP_SIMPLE_FUNCTIONS(HALFULP_DEFINE)

void gelu(const ConstView& x, GeluForm approximate, const View& y, const Context& /*context*/) {
  forward("gelu", curve_of(approximate), x, y);
}

void gelu_backward(const ConstView& dy, const ConstView& x, GeluForm approximate, const View& dx,
                   const Context& /*context*/) {
  backward("gelu", curve_of(approximate), dy, x, dx);
}

void softplus(const ConstView& x, const SoftplusOptions& options, const View& y,
              const Context& /*context*/) {
  forward("softplus", curve_of(options), x, y);
}

void softplus_backward(const ConstView& dy, const ConstView& x, const SoftplusOptions& options,
                       const View& dx, const Context& /*context*/) {
  backward("softplus", curve_of(options), dy, x, dx);
}

void elu(const ConstView& x, const EluOptions& options, const View& y, const Context& /*context*/) {
  forward("elu", curve_of(options), x, y);
}

void elu_backward(const ConstView& dy, const ConstView& x, const EluOptions& options,
                  const View& dx, const Context& /*context*/) {
  backward("elu", curve_of(options), dy, x, dx);
}

void lgamma(const ConstView& x, const View& y, const Context& context) {
  check_values(kLgamma, Checks("lgamma"), "x", x, y)(x, y, context);
}

void lgamma_backward(const ConstView& dy, const ConstView& x, const View& dx,
                     const Context& context) {
  check_gradient(kLgammaBackward, Checks("lgamma"), "x", dy, dx.shape, x, dx)(dy, x, dx, context);
}

void pow(const ConstView& x, double exponent, const View& y, const Context& /*context*/) {
  forward("pow", {Function::kPower, {exponent}}, x, y);
}

void pow_backward_x(const ConstView& dy, const ConstView& x, double exponent, const View& dx,
                    const Context& /*context*/) {
  backward("pow", {Function::kPower, {exponent}}, dy, x, dx);
}

void pow(double x, const ConstView& exponent, const View& y, const Context& /*context*/) {
  forward("pow", {Function::kExponential, {x}}, exponent, y, "exponent");
}

void pow_backward_exponent(const ConstView& dy, double x, const ConstView& exponent,
                           const View& dexponent, const Context& /*context*/) {
  backward("pow", {Function::kExponential, {x}}, dy, exponent, dexponent, "exponent");
}

Dims pow_shape(const Dims& x_shape, const Dims& exponent_shape) {
  return Checks("pow").broadcast("x", x_shape, "exponent", exponent_shape);
}

void pow(const ConstView& x, const ConstView& exponent, const View& y, const Context& /*context*/) {
  const Checks check("pow");
  check.input("x", x);
  auto* kernel = find_kernel(kPointwise, check, "x", x);
  check_power_array(check, "exponent", exponent, x.device);
  check_power_array(check, "the result", y, x.device);
  check.output("the result", y, pow_shape(x.shape, exponent.shape), y.dtype, x.device);
  check_apart_or_same(check, y, "x", x);
  check_apart_or_same(check, y, "exponent", exponent);
  kernel({{Function::kPower}, &x, nullptr, nullptr, &exponent}, y);
}

void pow_backward_x(const ConstView& dy, const ConstView& x, const ConstView& exponent,
                    const View& dx, const Context& /*context*/) {
  power_backward(Function::kPower, dy, x, exponent, dx);
}

void pow_backward_exponent(const ConstView& dy, const ConstView& x, const ConstView& exponent,
                           const View& dexponent, const Context& /*context*/) {
  power_backward(Function::kExponential, dy, x, exponent, dexponent);
}

Dims glu_shape(const Dims& x_shape, int64_t axis) {
  const Checks check("glu");
  check.shape("x", x_shape);
  if (x_shape.size() == 0) check.fail("x must have at least one axis, got shape []");
  const int at = checked_axis(check, axis, x_shape.size());
  if (x_shape[at] % 2 != 0) {
    check.fail("x must have an even length along axis ", axis, ", got shape ", x_shape);
  }
  Dims y_shape = x_shape;
  y_shape[at] /= 2;
  return y_shape;
}

void glu(const ConstView& x, int64_t axis, const View& y, const Context& /*context*/) {
  auto* kernel = check_forward(kPointwise, Checks("glu"), x, glu_shape(x.shape, axis), y);
  const auto [value, gate] = halves_of(x, axis);
  kernel({{Function::kSigmoid}, &gate, &value}, y);
}

void glu_backward(const ConstView& dy, const ConstView& x, int64_t axis, const View& dx,
                  const Context& /*context*/) {
  auto* kernel =
      check_gradient(kPointwise, Checks("glu"), "x", dy, glu_shape(dx.shape, axis), x, dx);
  const auto [value, gate] = halves_of(x, axis);
  const auto [dvalue, dgate] = halves_of(dx, axis);
  const Curve sigmoid{Function::kSigmoid};
  kernel({sigmoid, &gate, &dy}, dvalue);
  kernel({sigmoid.derivative(), &gate, &dy, &value}, dgate);
}

}  // namespace halfulp
