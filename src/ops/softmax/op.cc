#include "core/axes.h"
#include "core/checks.h"
#include "core/layout.h"
#include "halfulp/loss.h"
#include "halfulp/softmax.h"
#include "ops/softmax/arguments.h"
#include "ops/softmax/kernels.h"

namespace halfulp {
namespace {

using cpu::scores::Formula;
using cpu::scores::Loss;
using cpu::scores::Problem;

// The checks of a call's arrays. x gives the device. Each floating array may have its own dtype.
class Arrays {
 public:
  Arrays(const Checks& check, const ConstView& x, const ConstView* dy, const View& out)
      : check_(check), device_(x.device), dy_(dy), out_(out) {
    check.input("x", x);
    find_kernel(kScores, check, "x", x);
  }

  void input(const char* name, const ConstView& view, bool may_hold_integers = false) const {
    check_.input(name, view, view.shape, view.dtype, device_);
    if (!may_hold_integers) find_kernel(kScores, check_, name, view);
  }

  // Checks the output, and dy if there is one.
  void output(const Dims& y_shape, const Dims& gradient_shape) const {
    check_.output(name(), out_, dy_ != nullptr ? gradient_shape : y_shape, out_.dtype, device_);
    find_kernel(kScores, check_, name(), out_);
    if (dy_ == nullptr) return;
    check_.input("grad_out", *dy_, y_shape, dy_->dtype, device_);
    find_kernel(kScores, check_, "grad_out", *dy_);
    apart("grad_out", *dy_);
  }

  void apart(const char* other, const ConstView& view) const {
    check_.apart(name(), out_, other, view);
  }

 private:
  [[nodiscard]] const char* name() const { return dy_ != nullptr ? "the gradient" : "the result"; }

  const Checks& check_;
  Device device_;
  const ConstView* dy_;
  const View& out_;
};

void check_reduction(const Checks& check, LossReduction reduction) {
  if (reduction > LossReduction::kSum) check.fail("reduction must be none, mean or sum");
}

void run_softmax(Formula formula, const char* name, const ConstView* dy, const ConstView& x,
                 int64_t axis, const View& out, MaskedRows masked_rows) {
  const Checks check(name);
  const Arrays arrays(check, x, dy, out);
  const int own_axis = checked_axis(check, axis, x.shape.size());
  if (masked_rows > MaskedRows::kZero) check.fail("masked_rows must be kNaN or kZero");
  arrays.output(x.shape, x.shape);
  arrays.apart("x", x);
  const Problem problem{formula, name, x, own_axis, out, dy ? *dy : ConstView{}, masked_rows};
  find_kernel(kScores, check, "x", x)(problem);
}

// Without an x, the output stands for it.
void run_class_loss(Formula formula, const ConstView* dy, const ConstView* given_x,
                    const Loss& loss, const View& out) {
  const char* name = loss.takes_logits ? "cross_entropy" : "nll_loss";
  const Checks check(name);
  const ConstView x = given_x != nullptr ? *given_x : out;
  const Arrays arrays(check, x, dy, out);
  arrays.input("target", loss.target, /*may_hold_integers=*/true);
  if (loss.weight) arrays.input("weight", *loss.weight);
  check_class_loss(check, x.shape, loss.target, loss.weight, loss.options, loss.takes_logits);
  if (formula == Formula::kTargetGradient && loss.has_indices()) {
    check.fail<TypeError>("a target of dtype ", loss.target.dtype, " has no gradient");
  }

  const int axis = class_axis(x.shape.size());
  arrays.output(class_loss_shape(x.shape, loss.options.reduction),
                formula == Formula::kWeightGradient ? Dims{x.shape[axis]} : x.shape);
  if (given_x != nullptr) arrays.apart("x", x);
  arrays.apart("target", loss.target);
  if (loss.weight) arrays.apart("weight", *loss.weight);
  const Problem problem{formula,          name, x, axis, out, dy ? *dy : ConstView{},
                        MaskedRows::kNaN, loss};
  find_kernel(kScores, check, "x", x)(problem);
}

// The gradient of the target is that of x, with the two exchanged.
void run_squared_error(const ConstView* dy, const ConstView& x, const ConstView& target,
                       LossReduction reduction, const View& out, bool is_for_target) {
  const Checks check("mse_loss");
  const Arrays arrays(check, x, dy, out);
  arrays.input("target", target);
  const ConstView& own = is_for_target ? target : x;
  arrays.output(mse_loss_shape(x.shape, target.shape, reduction), own.shape);
  arrays.apart("x", x);
  arrays.apart("target", target);
  const Dims shape = mse_loss_shape(x.shape, target.shape, LossReduction::kNone);
  const int64_t divisor = reduction == LossReduction::kMean ? element_count(shape) : 1;
  find_kernel(kSquaredError, check, "x",
              x)({own, is_for_target ? x : target, dy ? std::optional(*dy) : std::nullopt, out,
                  shape, static_cast<double>(divisor)});
}

}  // namespace

void check_class_loss(const Checks& check, const Dims& x_shape, const ConstView& target,
                      const std::optional<ConstView>& weight, const LossOptions& options,
                      bool takes_logits) {
  if (x_shape.size() == 0) check.fail("x must have an axis of classes, got shape ", x_shape);
  check_reduction(check, options.reduction);
  const double smoothing = options.label_smoothing;
  if (!(smoothing >= 0 && smoothing <= (takes_logits ? 1 : 0))) {
    check.fail("label_smoothing must be ", takes_logits ? "from 0 to 1" : "0", ", got ", smoothing);
  }
  if (target.dtype == DType::kBool || (is_floating(target.dtype) && !takes_logits)) {
    check.fail<TypeError>("target must hold integers", takes_logits ? " or probabilities" : "",
                          ", got dtype ", target.dtype);
  }
  if (!is_floating(target.dtype)) {
    const Dims rows = class_loss_shape(x_shape, LossReduction::kNone);
    if (target.shape != rows) {
      check.fail("a target of dtype ", target.dtype, " holds classes, and must have shape ", rows,
                 " for x of shape ", x_shape, ", got ", target.shape);
    }
  } else if (target.shape != x_shape) {
    check.fail("a target of probabilities must have x's shape, ", x_shape, ", got ", target.shape);
  } else if (options.ignore_index >= 0) {
    check.fail("ignore_index must be negative for a target of probabilities, got ",
               options.ignore_index);
  }
  const Dims classes{x_shape[class_axis(x_shape.size())]};
  if (weight && weight->shape != classes) {
    check.fail("weight must have shape ", classes, ", got ", weight->shape);
  }
}

void softmax(const ConstView& x, int64_t axis, const View& y, MaskedRows masked_rows,
             const Context& /*context*/) {
  run_softmax(Formula::kSoftmax, "softmax", nullptr, x, axis, y, masked_rows);
}

void softmax_backward(const ConstView& dy, const ConstView& x, int64_t axis, const View& dx,
                      MaskedRows masked_rows, const Context& /*context*/) {
  run_softmax(Formula::kSoftmaxGradient, "softmax", &dy, x, axis, dx, masked_rows);
}

void log_softmax(const ConstView& x, int64_t axis, const View& y, const Context& /*context*/) {
  run_softmax(Formula::kLogSoftmax, "log_softmax", nullptr, x, axis, y, MaskedRows::kNaN);
}

void log_softmax_backward(const ConstView& dy, const ConstView& x, int64_t axis, const View& dx,
                          const Context& /*context*/) {
  run_softmax(Formula::kLogGradient, "log_softmax", &dy, x, axis, dx, MaskedRows::kNaN);
}

Dims class_loss_shape(const Dims& x_shape, LossReduction reduction) {
  const Checks check("class_loss_shape");
  check.shape("x", x_shape);
  if (x_shape.size() == 0) check.fail("x must have an axis of classes, got shape ", x_shape);
  check_reduction(check, reduction);
  if (reduction != LossReduction::kNone) return {};
  return reduced_shape(x_shape, AxisSet{1} << class_axis(x_shape.size()), false);
}

void cross_entropy(const ConstView& x, const ConstView& target,
                   const std::optional<ConstView>& weight, const LossOptions& options,
                   const View& y, const Context& /*context*/) {
  run_class_loss(Formula::kLoss, nullptr, &x, {target, weight, options}, y);
}

void cross_entropy_backward_x(const ConstView& dy, const ConstView& x, const ConstView& target,
                              const std::optional<ConstView>& weight, const LossOptions& options,
                              const View& dx, const Context& /*context*/) {
  run_class_loss(Formula::kLogGradient, &dy, &x, {target, weight, options}, dx);
}

void cross_entropy_backward_target(const ConstView& dy, const ConstView& x, const ConstView& target,
                                   const std::optional<ConstView>& weight,
                                   const LossOptions& options, const View& dtarget,
                                   const Context& /*context*/) {
  run_class_loss(Formula::kTargetGradient, &dy, &x, {target, weight, options}, dtarget);
}

void cross_entropy_backward_weight(const ConstView& dy, const ConstView& x, const ConstView& target,
                                   const ConstView& weight, const LossOptions& options,
                                   const View& dweight, const Context& /*context*/) {
  run_class_loss(Formula::kWeightGradient, &dy, &x, {target, weight, options}, dweight);
}

void nll_loss(const ConstView& x, const ConstView& target, const std::optional<ConstView>& weight,
              const LossOptions& options, const View& y, const Context& /*context*/) {
  run_class_loss(Formula::kLoss, nullptr, &x, {target, weight, options, false}, y);
}

void nll_loss_backward_x(const ConstView& dy, const ConstView& target,
                         const std::optional<ConstView>& weight, const LossOptions& options,
                         const View& dx, const Context& /*context*/) {
  run_class_loss(Formula::kLogGradient, &dy, nullptr, {target, weight, options, false}, dx);
}

void nll_loss_backward_weight(const ConstView& dy, const ConstView& x, const ConstView& target,
                              const ConstView& weight, const LossOptions& options,
                              const View& dweight, const Context& /*context*/) {
  run_class_loss(Formula::kWeightGradient, &dy, &x, {target, weight, options, false}, dweight);
}

Dims mse_loss_shape(const Dims& x_shape, const Dims& target_shape, LossReduction reduction) {
  const Checks check("mse_loss");
  check.shape("x", x_shape);
  check.shape("target", target_shape);
  check_reduction(check, reduction);
  const Dims shape = check.broadcast("x", x_shape, "target", target_shape);
  check.result_shape(shape);
  return reduction == LossReduction::kNone ? shape : Dims{};
}

void mse_loss(const ConstView& x, const ConstView& target, LossReduction reduction, const View& y,
              const Context& /*context*/) {
  run_squared_error(nullptr, x, target, reduction, y, false);
}

void mse_loss_backward_x(const ConstView& dy, const ConstView& x, const ConstView& target,
                         LossReduction reduction, const View& dx, const Context& /*context*/) {
  run_squared_error(&dy, x, target, reduction, dx, false);
}

void mse_loss_backward_target(const ConstView& dy, const ConstView& x, const ConstView& target,
                              LossReduction reduction, const View& dtarget,
                              const Context& /*context*/) {
  run_squared_error(&dy, x, target, reduction, dtarget, true);
}

}  // namespace halfulp
