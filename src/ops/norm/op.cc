#include <algorithm>
#include <array>
#include <cstring>

#include "core/checks.h"
#include "core/layout.h"
#include "halfulp/cast.h"
#include "halfulp/norm.h"
#include "ops/norm/kernels.h"
#include "ops/norm/plan.h"

namespace halfulp {
namespace norm {
namespace {

struct Named {
  const char* name;
  const std::optional<ConstView>& view;
};

std::array<Named, 4> parameters_of(const Plan& plan, const Inputs& inputs) {
  return {{{plan.weight_name, inputs.weight},
           {"bias", inputs.bias},
           {"running_mean", inputs.running_mean},
           {"running_var", inputs.running_variance}}};
}

Dims without_unit_axes(const Dims& shape) {
  Dims kept;
  for (const int64_t length : shape) {
    if (length != 1) kept.push_back(length);
  }
  return kept;
}

void check_views(const Checks& check, const Plan& plan, const Inputs& inputs) {
  for (const auto& [name, view] : parameters_of(plan, inputs)) {
    if (view) check.input(name, *view, view->shape, view->dtype, inputs.x.device);
  }
  check_inputs(plan, inputs);
}

void check_apart(const Checks& check, const Plan& plan, const char* name, const View& output,
                 const Inputs& inputs) {
  check.apart(name, output, plan.x_name, inputs.x);
  for (const auto& [other_name, other] : parameters_of(plan, inputs)) {
    if (other) check.apart(name, output, other_name, *other);
  }
}

// For an output that has the weight's shape.
void check_small_output(const Checks& check, const Plan& plan, const char* name, const View& output,
                        const Inputs& inputs) {
  check.output(name, output, output.shape, output.dtype, inputs.x.device);
  check_parameter(plan, name, output);
  check_apart(check, plan, name, output, inputs);
}

View writable(const ConstView& view) {
  return {const_cast<void*>(view.data), view.dtype, view.shape, view.strides, view.device};
}

Job job_of(const Plan& plan, const Inputs& inputs) {
  const auto parameter = [&](const std::optional<ConstView>& view) {
    return view ? plan.like_weight(*view) : ConstView{};
  };
  return {.x = plan.like_x(inputs.x),
          .weight = parameter(inputs.weight),
          .bias = parameter(inputs.bias),
          .mean = parameter(inputs.running_mean),
          .variance = parameter(inputs.running_variance)};
}

}  // namespace

void check_parameter(const Plan& plan, const char* name, const ConstView& view) {
  const Checks check(plan.name);
  if (!is_floating(view.dtype)) {
    check.fail<TypeError>("the dtype of ", name, " must be a floating one, got ", view.dtype);
  }
  if (!plan.ignores_unit_axes) {
    if (view.shape == plan.weight_shape) return;
    check.fail(name, " must have shape ", plan.weight_shape, ", got ", view.shape);
  }
  if (without_unit_axes(view.shape) == without_unit_axes(plan.weight_shape)) return;
  check.fail(name, " must have shape ", plan.weight_shape, ", apart from axes of length 1, got ",
             view.shape);
}

void check_inputs(const Plan& plan, const Inputs& inputs) {
  const Checks check(plan.name);
  for (const auto& [name, view] : parameters_of(plan, inputs)) {
    if (view) check_parameter(plan, name, *view);
  }
  const bool has_running = inputs.running_mean.has_value();
  if (has_running != inputs.running_variance.has_value()) {
    check.fail("running_mean and running_var must be given together");
  }
  if (plan.is_frozen && !has_running) check.fail("inference needs running_mean and running_var");
  if (!plan.is_frozen && has_running && plan.row_length() == 1) {
    check.fail("running_var needs more than 1 value in each variance, got x of shape ",
               plan.x_shape);
  }
}

void forward(const Plan& plan, const Inputs& inputs, const View& y, const View& new_mean,
             const View& new_variance) {
  const Checks check(plan.name);
  const ConstView& x = inputs.x;
  check.input(plan.x_name, x);
  auto* kernel = find_kernel(kNorm, check, plan.x_name, x);
  check_views(check, plan, inputs);
  check.output("the result", y, x.shape, x.dtype, x.device);
  check_apart(check, plan, "the result", y, inputs);
  const bool updates = inputs.running_mean && inputs.running_variance && !plan.is_frozen;
  if (updates) {
    check_small_output(check, plan, "new_mean", new_mean, inputs);
    check_small_output(check, plan, "new_variance", new_variance, inputs);
    check.apart("new_mean", new_mean, "new_variance", new_variance);
    check.apart("new_mean", new_mean, "the result", y);
    check.apart("new_variance", new_variance, "the result", y);
  }
  if (element_count(x.shape) == 0) {
    if (!updates) return;
    cast(*inputs.running_mean, new_mean);
    return cast(*inputs.running_variance, new_variance);
  }
  Job job = job_of(plan, inputs);
  job.result = writable(plan.like_x(y));
  if (updates) {
    job.first = writable(plan.like_weight(new_mean));
    job.second = writable(plan.like_weight(new_variance));
  }
  kernel(plan, job);
}

void backward(const Plan& plan, const ConstView& dy, const Inputs& inputs,
              const NormGradients& gradients) {
  const Checks check(plan.name);
  const ConstView& x = inputs.x;
  check.input(plan.x_name, x);
  auto* kernel = find_kernel(kNormBackward, check, plan.x_name, x);
  check_views(check, plan, inputs);
  check.input("grad_out", dy, x.shape, x.dtype, x.device);
  const auto& [dx, dweight, dbias] = gradients;
  if (dx) {
    check.output("the gradient", *dx, x.shape, x.dtype, x.device);
    check_apart(check, plan, "the gradient", *dx, inputs);
    check.apart("the gradient", *dx, "grad_out", dy);
  }
  for (const auto& [name, small] :
       {std::pair("the weight's gradient", &dweight), std::pair("the bias's gradient", &dbias)}) {
    if (!*small) continue;
    check_small_output(check, plan, name, **small, inputs);
    check.apart(name, **small, "grad_out", dy);
    if (dx) check.apart(name, **small, "the gradient", *dx);
  }
  if (dweight && dbias) check.apart("the weight's gradient", *dweight, "the bias's", *dbias);

  if (element_count(x.shape) == 0) {
    for (const std::optional<View>& sums : {dweight, dbias}) {
      const int64_t count = sums ? element_count(sums->shape) : 0;
      if (count > 0) std::memset(sums->data, 0, count * size_of(sums->dtype));
    }
    return;
  }
  Job job = job_of(plan, inputs);
  job.dy = plan.like_x(dy);
  if (dx) job.result = writable(plan.like_x(*dx));
  if (dweight) job.first = writable(plan.like_weight(*dweight));
  if (dbias) job.second = writable(plan.like_weight(*dbias));
  kernel(plan, job);
}

void statistics(const Plan& plan, const ConstView& x, const View& mean, const View& scale) {
  const Checks check(plan.name);
  check.input("x", x);
  find_kernel(kNormStatistics, check, "x", x)(plan, {.x = x, .first = mean, .second = scale});
}

}  // namespace norm

namespace {

using norm::Kind;

norm::Plan plan_channels(Kind kind, const ConstView& x, const ChannelNormOptions& options,
                         norm::Options more = {}) {
  more.kind = kind;
  more.eps = options.eps;
  more.data_format = options.data_format;
  return norm::make_plan(x.shape, more);
}

void train(Kind kind, norm::Inputs inputs, const std::optional<RunningUpdate>& update,
           const ChannelNormOptions& options, const View& y) {
  if (!update) return norm::forward(plan_channels(kind, inputs.x, options), inputs, y);
  inputs.running_mean = update->old.mean;
  inputs.running_variance = update->old.variance;
  norm::forward(plan_channels(kind, inputs.x, options, {.momentum = update->momentum}), inputs, y,
                update->new_mean, update->new_variance);
}

}  // namespace

void layer_norm(const ConstView& x, const Dims& normalized_shape,
                const std::optional<ConstView>& weight, const std::optional<ConstView>& bias,
                double eps, const View& y, const Context& /*context*/) {
  norm::forward(norm::make_plan(x.shape, {Kind::kLayer, eps, normalized_shape}), {x, weight, bias},
                y);
}

void layer_norm_backward(const ConstView& dy, const ConstView& x, const Dims& normalized_shape,
                         const std::optional<ConstView>& weight, double eps,
                         const NormGradients& gradients, const Context& /*context*/) {
  norm::backward(norm::make_plan(x.shape, {Kind::kLayer, eps, normalized_shape}), dy, {x, weight},
                 gradients);
}

void rms_norm(const ConstView& x, const Dims& normalized_shape,
              const std::optional<ConstView>& weight, double eps, const View& y,
              const Context& /*context*/) {
  norm::forward(norm::make_plan(x.shape, {Kind::kRms, eps, normalized_shape}), {x, weight}, y);
}

void rms_norm_backward(const ConstView& dy, const ConstView& x, const Dims& normalized_shape,
                       const std::optional<ConstView>& weight, double eps,
                       const NormGradients& gradients, const Context& /*context*/) {
  norm::backward(norm::make_plan(x.shape, {Kind::kRms, eps, normalized_shape}), dy, {x, weight},
                 gradients);
}

void group_norm(const ConstView& x, int64_t groups, const std::optional<ConstView>& weight,
                const std::optional<ConstView>& bias, const ChannelNormOptions& options,
                const View& y, const Context& /*context*/) {
  norm::forward(plan_channels(Kind::kGroup, x, options, {.groups = groups}), {x, weight, bias}, y);
}

void group_norm_backward(const ConstView& dy, const ConstView& x, int64_t groups,
                         const std::optional<ConstView>& weight, const ChannelNormOptions& options,
                         const NormGradients& gradients, const Context& /*context*/) {
  norm::backward(plan_channels(Kind::kGroup, x, options, {.groups = groups}), dy, {x, weight},
                 gradients);
}

void batch_norm(const ConstView& x, const std::optional<ConstView>& weight,
                const std::optional<ConstView>& bias, const std::optional<RunningUpdate>& update,
                const ChannelNormOptions& options, const View& y, const Context& /*context*/) {
  train(Kind::kBatch, {x, weight, bias}, update, options, y);
}

void batch_norm_backward(const ConstView& dy, const ConstView& x,
                         const std::optional<ConstView>& weight, const ChannelNormOptions& options,
                         const NormGradients& gradients, const Context& /*context*/) {
  norm::backward(plan_channels(Kind::kBatch, x, options), dy, {x, weight}, gradients);
}

void instance_norm(const ConstView& x, const std::optional<ConstView>& weight,
                   const std::optional<ConstView>& bias, const std::optional<RunningUpdate>& update,
                   const ChannelNormOptions& options, const View& y, const Context& /*context*/) {
  train(Kind::kInstance, {x, weight, bias}, update, options, y);
}

void instance_norm_backward(const ConstView& dy, const ConstView& x,
                            const std::optional<ConstView>& weight,
                            const ChannelNormOptions& options, const NormGradients& gradients,
                            const Context& /*context*/) {
  norm::backward(plan_channels(Kind::kInstance, x, options), dy, {x, weight}, gradients);
}

void frozen_norm(const ConstView& x, const RunningStatistics& running,
                 const std::optional<ConstView>& weight, const std::optional<ConstView>& bias,
                 const ChannelNormOptions& options, const View& y, const Context& /*context*/) {
  norm::forward(plan_channels(Kind::kBatch, x, options, {.is_frozen = true}),
                {x, weight, bias, running.mean, running.variance}, y);
}

void frozen_norm_backward(const ConstView& dy, const ConstView& x, const RunningStatistics& running,
                          const std::optional<ConstView>& weight, const ChannelNormOptions& options,
                          const NormGradients& gradients, const Context& /*context*/) {
  norm::backward(plan_channels(Kind::kBatch, x, options, {.is_frozen = true}), dy,
                 {x, weight, std::nullopt, running.mean, running.variance}, gradients);
}

void weight_norm(const ConstView& v, const ConstView& g, std::optional<int64_t> axis, const View& y,
                 const Context& /*context*/) {
  norm::forward(norm::make_plan(v.shape, {.kind = Kind::kWeight, .axis = axis}), {v, g}, y);
}

void weight_norm_backward(const ConstView& dy, const ConstView& v, const ConstView& g,
                          std::optional<int64_t> axis, const NormGradients& gradients,
                          const Context& /*context*/) {
  norm::backward(norm::make_plan(v.shape, {.kind = Kind::kWeight, .axis = axis}), dy, {v, g},
                 gradients);
}

}  // namespace halfulp
