// The drop-in's rules for fused optimizers. Each makes the calls that the optimizer's plain form in
// `torch.optim` makes, with the same numbers, and so gives the same bits.

#include <cmath>

#include "torch/rules.h"

namespace halfulp::bindings::pytorch {
namespace {

using enum Verdict;

// Given a Scalar, `mul_` would round it to the tensor's dtype first, which Python's call does not.
const at::Tensor& scale_in_place(const at::Tensor& tensor, double factor) {
  return tensor.mul_(as_operand(factor));
}

// What all the optimizers' arguments share. They start with lists, of the parameters and then of
// their gradients, and end with the scale of the gradients and whether those have overflowed.
class OptimizerStep {
 public:
  explicit OptimizerStep(Given given) : given_(given) {}

  [[nodiscard]] bool have_one_length(std::initializer_list<size_t> lists) const {
    return std::ranges::all_of(lists, [&](size_t i) {
      return given_[i].toListRef().size() == given_[0].toListRef().size();
    });
  }

  // How many parameters are to be updated.
  [[nodiscard]] size_t count() const {
    const c10::IValue& overflowed = given_.back();
    const bool is_skipped = !overflowed.isNone() && overflowed.toTensor().item().toDouble() == 1;
    return is_skipped ? 0 : given_[0].toListRef().size();
  }

  [[nodiscard]] const at::Tensor& tensor(size_t list, size_t i) const {
    return given_[list].toListRef()[i].toTensor();
  }

  // It is unscaled in place, as by `GradScaler.unscale_`.
  [[nodiscard]] at::Tensor gradient(size_t i, bool maximizes, double weight_decay) const {
    at::Tensor gradient = tensor(1, i);
    if (const c10::IValue& scale = given_[given_.size() - 2]; !scale.isNone()) {
      scale_in_place(gradient, static_cast<float>(1 / scale.toTensor().item().toDouble()));
    }
    if (maximizes) gradient = gradient.neg();
    return weight_decay == 0 ? gradient : gradient.add(tensor(0, i), weight_decay);
  }

 private:
  Given given_;
  c10::AutoGradMode unrecorded_{false};
};

// Python would divide a rate that is a tensor in that tensor's dtype.
double rate_over(const c10::IValue& rate, double divisor) {
  return rate.isTensor() ? rate.toTensor().div(divisor).item().toDouble()
                         : rate.toDouble() / divisor;
}

void decay_weights(const at::Tensor& parameter, const c10::IValue& rate, double weight_decay) {
  if (rate.isTensor()) {
    parameter.mul_(rate.toTensor().squeeze().mul(-weight_decay).add(1));
  } else {
    // A compiler must not fuse this product with the subtraction.
    const volatile double decay = rate.toDouble() * weight_decay;
    scale_in_place(parameter, 1 - decay);
  }
}

template <bool kDecouplesDecay>
Verdict fused_adam(Given given, Invocation& /*call*/, Tensors& /*results*/) {
  const OptimizerStep step(given);
  const c10::IValue& rate = given[6];
  const double beta1 = given[7].toDouble();
  const double beta2 = given[8].toDouble();
  const double weight_decay = given[9].toDouble();
  const double eps = given[10].toDouble();
  const bool is_amsgrad = given[11].toBool();
  if (!step.have_one_length({1, 2, 3, 5}) || (is_amsgrad && !step.have_one_length({4})))
    return kArguments;
  for (size_t i = 0, count = step.count(); i < count; ++i) {
    const at::Tensor& parameter = step.tensor(0, i);
    const at::Tensor& mean = step.tensor(2, i);
    const at::Tensor& square = step.tensor(3, i);
    if (kDecouplesDecay && weight_decay != 0) decay_weights(parameter, rate, weight_decay);
    const at::Tensor gradient =
        step.gradient(i, given[12].toBool(), kDecouplesDecay ? 0 : weight_decay);
    mean.lerp_(gradient, 1 - beta1);
    scale_in_place(square, beta2).addcmul_(gradient, gradient, 1 - beta2);
    if (is_amsgrad) step.tensor(4, i).copy_(step.tensor(4, i).maximum(square));
    const double steps = step.tensor(5, i).item().toDouble();
    const at::Tensor divisor = (is_amsgrad ? step.tensor(4, i) : square).sqrt();
    divisor.div_(as_operand(std::pow(1 - std::pow(beta2, steps), 0.5))).add_(eps);
    parameter.addcdiv_(mean, divisor, -rate_over(rate, 1 - std::pow(beta1, steps)));
  }
  return kTaken;
}

Verdict fused_sgd(Given given, Invocation& /*call*/, Tensors& /*results*/) {
  const OptimizerStep step(given);
  const double momentum = given[4].toDouble();
  const double dampening = given[6].toDouble();
  const bool is_nesterov = given[7].toBool();
  const bool is_first_step = given[9].toBool();
  if (!step.have_one_length({1}) || (momentum != 0 && !step.have_one_length({2})))
    return kArguments;
  for (size_t i = 0, count = step.count(); i < count; ++i) {
    at::Tensor direction = step.gradient(i, given[8].toBool(), given[3].toDouble());
    if (momentum != 0) {
      const at::Tensor& velocity = step.tensor(2, i);
      is_first_step ? velocity.copy_(direction)
                    : scale_in_place(velocity, momentum).add_(direction, 1 - dampening);
      direction = is_nesterov ? direction.add(velocity, momentum) : velocity;
    }
    step.tensor(0, i).add_(direction, -rate_over(given[5], 1));
  }
  return kTaken;
}

Verdict fused_adagrad(Given given, Invocation& /*call*/, Tensors& /*results*/) {
  const OptimizerStep step(given);
  if (!step.have_one_length({1, 2, 3})) return kArguments;
  for (size_t i = 0, count = step.count(); i < count; ++i) {
    const at::Tensor gradient = step.gradient(i, given[8].toBool(), given[6].toDouble());
    const at::Tensor& squares = step.tensor(2, i).addcmul_(gradient, gradient);
    const volatile double decay = (step.tensor(3, i).item().toDouble() - 1) * given[5].toDouble();
    step.tensor(0, i).addcdiv_(gradient, squares.sqrt().add_(given[7].toDouble()),
                               -rate_over(given[4], 1 + decay));
  }
  return kTaken;
}

}  // namespace

Rules optimizer_rules() {
  return {{"fused_adam", fused_adam<false>},
          {"fused_adamw", fused_adam<true>},
          {"fused_sgd", fused_sgd},
          {"fused_adagrad", fused_adagrad}};
}

}  // namespace halfulp::bindings::pytorch
