#include "halfulp/softmax.h"

#include <cstring>

#include "core/axes.h"
#include "core/checks.h"
#include "core/dtype.h"
#include "core/layout.h"
#include "halfulp/loss.h"
#include "kernels/kernels.h"
#include "ops/softmax/arguments.h"

// The last parameter of each of these ops is the dtype of its result.
namespace halfulp::bindings {
namespace {

View gradient_like_input(Call& call, const ConstView& dy) {
  const ConstView input = call.differentiated_input_of_own_dtype(dy);
  return call.like(input, input.shape, input.dtype);
}

void check_dy(Call& call, const char* op, const ConstView& dy) {
  const DType dtype = call.dtype();
  if (dy.dtype == dtype) return;
  Checks(op).fail<TypeError>("grad_out must have the result's dtype, ", dtype, ", got ", dy.dtype);
}

MaskedRows masked_rows(Call& call) { return call.flag() ? MaskedRows::kZero : MaskedRows::kNaN; }

template <bool kIsLog>
void scores(Call& call) {
  const ConstView& x = call.array();
  const int axis =
      checked_axis(Checks(kIsLog ? "log_softmax" : "softmax"), call.integer(), x.shape.size());
  const MaskedRows rows = kIsLog ? MaskedRows::kNaN : masked_rows(call);
  const View y = call.like(x, x.shape, call.dtype());
  call.fill([&](const Context& context) {
    kIsLog ? log_softmax(x, axis, y, context) : softmax(x, axis, y, rows, context);
  });
}

template <bool kIsLog>
void scores_gradient(Call& call) {
  const ConstView& dy = call.array();
  const ConstView& x = call.array();
  const View dx = gradient_like_input(call, dy);
  const int64_t axis = call.integer();
  const MaskedRows rows = kIsLog ? MaskedRows::kNaN : masked_rows(call);
  check_dy(call, kIsLog ? "log_softmax" : "softmax", dy);
  call.fill([&](const Context& context) {
    kIsLog ? log_softmax_backward(dy, x, axis, dx, context)
           : softmax_backward(dy, x, axis, dx, rows, context);
  });
}

// A number out of range stays so, for the op to refuse.
LossReduction reduction(Call& call) {
  return static_cast<LossReduction>(std::min<uint64_t>(call.integer(), UINT8_MAX));
}

constexpr const char* loss_name(bool takes_logits) {
  return takes_logits ? "cross_entropy" : "nll_loss";
}

LossOptions loss_options(Call& call, bool takes_logits) {
  return {call.integer(), reduction(call), takes_logits ? call.real() : 0};
}

template <bool kTakesLogits>
void class_loss(Call& call) {
  const ConstView& x = call.array();
  const ConstView& target = call.array();
  const std::optional<ConstView> weight = call.optional_array();
  const LossOptions options = loss_options(call, kTakesLogits);
  check_class_loss(Checks(loss_name(kTakesLogits)), x.shape, target, weight, options, kTakesLogits);
  const View y =
      call.contiguous(class_loss_shape(x.shape, options.reduction), call.dtype(), x.device);
  call.fill([&](const Context& context) {
    (kTakesLogits ? cross_entropy : nll_loss)(x, target, weight, options, y, context);
  });
}

// The arguments of the gradient kernels of the losses over classes.
struct LossGradient {
  LossGradient(Call& call, bool takes_logits, bool reads_x = true)
      : dy(call.array()),
        x(reads_x ? call.array() : ConstView{}),
        target(call.array()),
        weight(call.optional_array()),
        gradient(gradient_like_input(call, dy)),
        options(loss_options(call, takes_logits)) {
    check_dy(call, loss_name(takes_logits), dy);
  }

  ConstView dy;
  ConstView x;
  ConstView target;
  std::optional<ConstView> weight;
  View gradient;
  LossOptions options;
};

void logits_gradient(Call& call) {
  const LossGradient it(call, true);
  call.fill([&](const Context& context) {
    cross_entropy_backward_x(it.dy, it.x, it.target, it.weight, it.options, it.gradient, context);
  });
}

void log_probabilities_gradient(Call& call) {
  const LossGradient it(call, false, false);
  call.fill([&](const Context& context) {
    nll_loss_backward_x(it.dy, it.target, it.weight, it.options, it.gradient, context);
  });
}

void target_gradient(Call& call) {
  const LossGradient it(call, true);
  const View& gradient = it.gradient;
  call.fill([&](const Context& context) {
    // A Paddle graph asks for every gradient, even that of integer classes.
    if (is_floating(gradient.dtype) || gradient.device != Device{}) {
      cross_entropy_backward_target(it.dy, it.x, it.target, it.weight, it.options, gradient,
                                    context);
    } else if (const int64_t count = element_count(gradient.shape); count > 0) {
      std::memset(gradient.data, 0, count * size_of(gradient.dtype));
    }
  });
}

template <bool kTakesLogits>
void weight_gradient(Call& call) {
  const LossGradient it(call, kTakesLogits);
  if (!it.weight) Checks(loss_name(kTakesLogits)).fail("an absent weight has no gradient");
  call.fill([&](const Context& context) {
    (kTakesLogits ? cross_entropy_backward_weight : nll_loss_backward_weight)(
        it.dy, it.x, it.target, *it.weight, it.options, it.gradient, context);
  });
}

void squared_error(Call& call) {
  const ConstView& x = call.array();
  const ConstView& target = call.array();
  const LossReduction how = reduction(call);
  const View y = call.like(x, mse_loss_shape(x.shape, target.shape, how), call.dtype());
  call.fill([&](const Context& context) { mse_loss(x, target, how, y, context); });
}

template <auto kBackward>
void squared_error_gradient(Call& call) {
  const ConstView& dy = call.array();
  const ConstView& x = call.array();
  const ConstView& target = call.array();
  const View gradient = gradient_like_input(call, dy);
  const LossReduction how = reduction(call);
  check_dy(call, "mse_loss", dy);
  call.fill([&](const Context& context) { kBackward(dy, x, target, how, gradient, context); });
}

}  // namespace

Kernels softmax_kernels() {
  return {{"softmax", scores<false>},
          {"softmax_backward", scores_gradient<false>},
          {"log_softmax", scores<true>},
          {"log_softmax_backward", scores_gradient<true>},
          {"cross_entropy", class_loss<true>},
          {"cross_entropy_backward_x", logits_gradient},
          {"cross_entropy_backward_target", target_gradient},
          {"cross_entropy_backward_weight", weight_gradient<true>},
          {"nll_loss", class_loss<false>},
          {"nll_loss_backward_x", log_probabilities_gradient},
          {"nll_loss_backward_weight", weight_gradient<false>},
          {"mse_loss", squared_error},
          {"mse_loss_backward_x", squared_error_gradient<mse_loss_backward_x>},
          {"mse_loss_backward_target", squared_error_gradient<mse_loss_backward_target>}};
}

}  // namespace halfulp::bindings
