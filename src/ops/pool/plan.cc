#include "ops/pool/plan.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "core/layout.h"
#include "core/window_options.h"

namespace halfulp {
namespace {

const char* op_name(PoolKind kind, const PoolOptions& options) {
  static constexpr std::array<std::array<const char*, 3>, 4> kNames{{
      {"avg_pool1d", "avg_pool2d", "avg_pool3d"},
      {"adaptive_avg_pool1d", "adaptive_avg_pool2d", "adaptive_avg_pool3d"},
      {"max_pool1d", "max_pool2d", "max_pool3d"},
      {"adaptive_max_pool1d", "adaptive_max_pool2d", "adaptive_max_pool3d"},
  }};
  const int family = (kind == PoolKind::kMax ? 2 : 0) + (options.output_size.empty() ? 0 : 1);
  return kNames[family][std::min(spatial_rank(options.data_format), 3) - 1];
}

// The first output whose window misses the data, or -1.
int64_t first_empty_window(const PoolAxis& axis) {
  // A window can step over the data only if the dilation exceeds it. The pattern of such windows
  // repeats every cover_step outputs, and at most `length` outputs of a period hit the data, so the
  // loop ends within length + 1 rounds.
  const int64_t suspects = axis.dilation > axis.length ? axis.cover_step : 1;
  for (int64_t output = 0; output < std::min(suspects, axis.outputs); ++output) {
    if (axis.window(output).count == 0) return output;
  }
  return axis.window(axis.outputs - 1).count == 0 ? axis.outputs - 1 : -1;
}

class Planner {
 public:
  Planner(const Checks& check, const PoolOptions& options)
      : check_(check), options_(options), rank_(spatial_rank(options.data_format)) {}

  [[nodiscard]] PoolAxis adaptive_axis(int index, int64_t length) const {
    if (!options_.kernel_size.empty() || !options_.stride.empty() || !options_.padding.empty() ||
        !options_.dilation.empty() || options_.same_padding || options_.ceil_mode ||
        !options_.window_count.empty()) {
      check_.fail("output_size cannot be combined with the options of fixed windows");
    }
    const auto& sizes = options_.output_size;
    if (sizes.size() != 1 && sizes.size() != rank_) {
      check_.fail("output_size must hold 1 or ", rank_, " values, got ", sizes.size());
    }
    PoolAxis axis{.length = length, .counted = {0, length}};
    axis.outputs = sizes[sizes.size() == 1 ? 0 : index].value_or(length);
    if (axis.outputs < 1) check_.fail("output_size must be positive, got ", axis.outputs);
    axis.adaptive = length % axis.outputs != 0;
    if (!axis.adaptive) axis.kernel = axis.stride = length / axis.outputs;
    return axis;
  }

  [[nodiscard]] PoolAxis fixed_axis(int index, int64_t length) const {
    const WindowOptions read(check_, rank_, index);
    PoolAxis axis{.length = length};
    axis.kernel = read.value("kernel_size", options_.kernel_size);
    axis.stride = options_.stride.empty() ? axis.kernel : read.value("stride", options_.stride);
    axis.dilation = options_.dilation.empty() ? 1 : read.value("dilation", options_.dilation);
    const auto widths =
        read.padding(options_.padding, options_.same_padding, length, axis.extent(), axis.stride);
    const auto [before, after] = widths;
    if (Int128{length} + before + after + axis.extent() > kLargestPaddedLength) {
      check_.fail("the padded length of x must fit 64 bits, got ", length, " plus padding");
    }
    axis.before = before;
    axis.counted = options_.exclusive ? Range{0, length} : Range{-before, length + after};

    const int64_t room = length + before + after - axis.extent();
    axis.outputs = (options_.ceil_mode ? ceil_div : floor_div)(room, axis.stride) + 1;
    if (options_.ceil_mode && (axis.outputs - 1) * axis.stride >= length + before) --axis.outputs;
    if (!options_.window_count.empty()) {
      const int64_t starting_in_time = ceil_div(length + before, axis.stride);
      axis.outputs = read.value("window_count", options_.window_count, 1, starting_in_time);
    }
    if (axis.dilation > 1) {
      const int64_t common = std::gcd(axis.stride, axis.dilation);
      axis.cover_step = axis.dilation / common;
      axis.stride_inverse = modular_inverse(axis.stride / common, axis.cover_step);
    }

    const auto refuse = [&](const char* rule) {
      check_.fail(rule, ", got kernel_size ", axis.kernel, ", stride ", axis.stride, ", dilation ",
                  axis.dilation, " and padding [", axis.before, ", ", widths.second,
                  "] on an axis of length ", length);
    };
    if (axis.outputs < 1) refuse("at least one window must fit the padded input");
    if (first_empty_window(axis) >= 0) refuse("every window must have a tap in the data");
    return axis;
  }

 private:
  const Checks& check_;
  const PoolOptions& options_;
  size_t rank_;
};

}  // namespace

PoolPlan plan_pool(PoolKind kind, const Dims& x_shape, const PoolOptions& options) {
  PoolPlan plan{.name = op_name(kind, options), .y_shape = x_shape};
  const Checks check(plan.name);
  const int first = check.first_spatial_axis(x_shape, options.data_format);
  check.shape("x", x_shape);
  const int rank = spatial_rank(options.data_format);
  plan.source_axis = {x_shape.size() == rank + 2 ? 0 : -1,
                      is_channels_last(options.data_format) ? first + rank : first - 1, -1, -1, -1};

  const Planner planner(check, options);
  for (int i = 0; i < rank; ++i) {
    const int64_t length = x_shape[first + i];
    if (length == 0) check.fail("the spatial axes of x must not be empty, got shape ", x_shape);
    PoolAxis& axis = plan.axes[3 - rank + i];
    axis = options.output_size.empty() ? planner.fixed_axis(i, length)
                                       : planner.adaptive_axis(i, length);
    plan.source_axis[5 - rank + i] = first + i;
    plan.y_shape[first + i] = axis.outputs;
  }
  check.result_shape(plan.y_shape);

  if (const auto divisor = options.divisor_override) {
    if (*divisor < 1 || *divisor > kLargestWindowOption) {
      check.fail("divisor_override must be from 1 to ", kLargestWindowOption, ", got ", *divisor);
    }
    plan.axes[0].fixed_divisor = plan.axes[1].fixed_divisor = 1;
    plan.axes[2].fixed_divisor = *divisor;
  }
  return plan;
}

}  // namespace halfulp
