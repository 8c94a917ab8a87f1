#pragma once

#include <optional>

#include "halfulp/norm.h"
#include "ops/kernel_table.h"
#include "ops/norm/plan.h"

namespace halfulp::norm {

// The inputs of any norm, as its caller has them.
struct Inputs {
  ConstView x;
  std::optional<ConstView> weight{};
  std::optional<ConstView> bias{};
  std::optional<ConstView> running_mean{};
  std::optional<ConstView> running_variance{};
};

// What all the public functions do, and the bindings too. The first two checks touch no data.
void check_inputs(const Plan& plan, const Inputs& inputs);
void check_parameter(const Plan& plan, const char* name, const ConstView& view);
// Unless the plan is frozen, running statistics need the two further results.
void forward(const Plan& plan, const Inputs& inputs, const View& y, const View& new_mean = {},
             const View& new_variance = {});
void backward(const Plan& plan, const ConstView& dy, const Inputs& inputs,
              const NormGradients& gradients);
// Each row's mean and 1 / sqrt(variance + eps), with the reduced axes kept at length 1.
void statistics(const Plan& plan, const ConstView& x, const View& mean, const View& scale);

// The arrays of a kernel, which broadcast to the plan's shape and are not empty. One without data
// is absent.
struct Job {
  ConstView x{};
  ConstView dy{};
  ConstView weight{};
  ConstView bias{};
  ConstView mean{};  // These two are the running statistics.
  ConstView variance{};
  View result{};  // y or dx.
  // The new running mean and variance, the gradients of the weight and the bias, or the statistics.
  View first{};
  View second{};
};

}  // namespace halfulp::norm

namespace halfulp {
namespace cpu {

void normalize(const norm::Plan& plan, const norm::Job& job);
void normalize_backward(const norm::Plan& plan, const norm::Job& job);
void norm_statistics(const norm::Plan& plan, const norm::Job& job);

}  // namespace cpu

inline constexpr auto kNorm = on_cpu(is_floating, cpu::normalize);
inline constexpr auto kNormBackward = on_cpu(is_floating, cpu::normalize_backward);
inline constexpr auto kNormStatistics = on_cpu(is_floating, cpu::norm_statistics);

}  // namespace halfulp
