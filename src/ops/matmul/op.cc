#include <bit>

#include "core/checks.h"
#include "core/contraction.h"
#include "halfulp/matmul.h"
#include "ops/matmul/kernels.h"
#include "ops/matmul/plan.h"

namespace halfulp {
namespace {

// The names of an op's two factors, and how it pairs their axes.
struct Form {
  const char* a;
  const char* b;
  MatmulPlan (*plan)(const Checks&, const Dims&, const Dims&);
};

constexpr Form kMatmulForm{"a", "b", MatmulPlan::of_matmul};
constexpr Form kLinearForm{"x", "weight", MatmulPlan::of_linear};

struct Addend {
  const char* name = "";
  const ConstView* view = nullptr;
  double beta = 1;
};

// A comparison would take a subnormal for zero, if the caller's floating-point mode flushes those.
bool is_zero(double x) { return std::bit_cast<uint64_t>(x) << 1 == 0; }

void forward(const Checks& check, const Form& form, const ConstView& a, const ConstView& b,
             double alpha, const Addend& addend, const View& y) {
  const MatmulPlan plan = form.plan(check, a.shape, b.shape);
  check.input(form.a, a);
  auto* kernel = find_kernel(kMatmul, check, form.a, a);
  check.companion(form.b, b, form.a, a);
  check.output("the result", y, plan.y_shape(), a.dtype, a.device);
  check.apart("the result", y, form.a, a);
  check.apart("the result", y, form.b, b);
  if (addend.view != nullptr) {
    check.companion(addend.name, *addend.view, form.a, a);
    check.broadcasts_to(addend.name, addend.view->shape, y.shape);
    check.apart("the result", y, addend.name, *addend.view);
  }
  Contraction product = plan.contraction({a, Role::kA}, {b, Role::kB}, y,
                                         is_zero(addend.beta) ? nullptr : addend.view);
  product.alpha = alpha;
  product.beta = addend.beta;
  kernel(product);
}

// The gradient of the factor that is not `other`.
void backward(const Checks& check, const Form& form, const ConstView& dy, Factor other,
              double alpha, const View& gradient) {
  const bool is_of_a = other.role == Role::kB;
  const char* other_name = is_of_a ? form.b : form.a;
  const MatmulPlan plan = is_of_a ? form.plan(check, gradient.shape, other.view.shape)
                                  : form.plan(check, other.view.shape, gradient.shape);
  auto* kernel =
      check_backward(kMatmul, check, dy, plan.y_shape(), gradient, is_of_a ? form.a : form.b);
  check.companion(other_name, other.view, "grad_out", dy);
  check.apart("the gradient", gradient, other_name, other.view);
  Contraction product = plan.contraction({dy, Role::kY}, other, gradient);
  product.alpha = alpha;
  kernel(product);
}

void addend_backward(const Checks& check, const char* name, const ConstView& dy, double beta,
                     const View& gradient) {
  auto* kernel = check_backward(kMatmul, check, dy, dy.shape, gradient, name);
  check.broadcasts_to(name, gradient.shape, dy.shape);
  Contraction sum = sum_over_broadcast(dy, beta, gradient);
  if (is_zero(beta)) sum.terms.push_back({0, {}});  // This leaves no terms at all.
  kernel(sum);
}

}  // namespace

Dims matmul_shape(const Dims& a_shape, const Dims& b_shape) {
  return MatmulPlan::of_matmul(Checks("matmul"), a_shape, b_shape).y_shape();
}

void matmul(const ConstView& a, const ConstView& b, const View& y, const Context& /*context*/) {
  forward(Checks("matmul"), kMatmulForm, a, b, 1, {}, y);
}

void matmul_backward_a(const ConstView& dy, const ConstView& b, const View& da,
                       const Context& /*context*/) {
  backward(Checks("matmul"), kMatmulForm, dy, {b, Role::kB}, 1, da);
}

void matmul_backward_b(const ConstView& dy, const ConstView& a, const View& db,
                       const Context& /*context*/) {
  backward(Checks("matmul"), kMatmulForm, dy, {a, Role::kA}, 1, db);
}

Dims linear_shape(const Dims& x_shape, const Dims& weight_shape) {
  return MatmulPlan::of_linear(Checks("linear"), x_shape, weight_shape).y_shape();
}

void linear(const ConstView& x, const ConstView& weight, const std::optional<ConstView>& bias,
            const View& y, const Context& /*context*/) {
  forward(Checks("linear"), kLinearForm, x, weight, 1, {"bias", bias ? &*bias : nullptr}, y);
}

void linear_backward_x(const ConstView& dy, const ConstView& weight, const View& dx,
                       const Context& /*context*/) {
  backward(Checks("linear"), kLinearForm, dy, {weight, Role::kB}, 1, dx);
}

void linear_backward_weight(const ConstView& dy, const ConstView& x, const View& dweight,
                            const Context& /*context*/) {
  backward(Checks("linear"), kLinearForm, dy, {x, Role::kA}, 1, dweight);
}

void linear_backward_bias(const ConstView& dy, const View& dbias, const Context& /*context*/) {
  addend_backward(Checks("linear"), "bias", dy, 1, dbias);
}

Dims addmm_shape(const Dims& x_shape, const Dims& a_shape, const Dims& b_shape) {
  const Checks check("addmm");
  const Dims y_shape = MatmulPlan::of_matmul(check, a_shape, b_shape).y_shape();
  check.broadcasts_to("x", x_shape, y_shape);
  return y_shape;
}

void addmm(const ConstView& x, const ConstView& a, const ConstView& b, double beta, double alpha,
           const View& y, const Context& /*context*/) {
  forward(Checks("addmm"), kMatmulForm, a, b, alpha, {"x", &x, beta}, y);
}

void addmm_backward_x(const ConstView& dy, double beta, const View& dx,
                      const Context& /*context*/) {
  addend_backward(Checks("addmm"), "x", dy, beta, dx);
}

void addmm_backward_a(const ConstView& dy, const ConstView& b, double alpha, const View& da,
                      const Context& /*context*/) {
  backward(Checks("addmm"), kMatmulForm, dy, {b, Role::kB}, alpha, da);
}

void addmm_backward_b(const ConstView& dy, const ConstView& a, double alpha, const View& db,
                      const Context& /*context*/) {
  backward(Checks("addmm"), kMatmulForm, dy, {a, Role::kA}, alpha, db);
}

}  // namespace halfulp
