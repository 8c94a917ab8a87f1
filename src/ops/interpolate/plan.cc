#include "ops/interpolate/plan.h"

#include <bit>
#include <cmath>
#include <numeric>

#include "core/layout.h"
#include "core/window_options.h"
#include "cpu/float_mode.h"

namespace halfulp {
namespace {

// Up to here, every denominator is a double, and every position's numerator fits 128 bits.
constexpr int64_t kLongestAxis = int64_t{1} << 52;

// PyTorch has another nearest kernel for 2d results whose height and width add up to at most this.
constexpr int64_t kSmallImage = 128;

// The distance between outputs, in pixels.
struct Spacing {
  Int128 top;
  int64_t bottom;
};

Spacing ratio(int64_t top, int64_t bottom) {
  const int64_t common = std::gcd(top, bottom);
  return {top / common, bottom / common};
}

Spacing reciprocal(double scale) {
  int exponent = 0;
  const auto significand = static_cast<uint64_t>(std::ldexp(std::frexp(scale, &exponent), 53));
  const int zeros = std::min(std::countr_zero(significand), 53 - exponent);
  return {Int128{1} << (53 - exponent - zeros), static_cast<int64_t>(significand >> zeros)};
}

// Returns 0 if the axis has none.
double scale_of(const Checks& check, const InterpolateOptions& options, int rank, int axis) {
  const std::vector<double>& scales = options.scale_factor;
  if (scales.empty()) {
    if (options.size.empty()) check.fail("either size or scale_factor must be given");
    return 0;
  }
  if (scales.size() != 1 && std::ssize(scales) != rank) {
    check.fail("scale_factor must hold one value, or one for each of the ", rank,
               " spatial axes, got ", scales.size());
  }
  const double scale = scales[scales.size() == 1 ? 0 : axis];
  if (scale == 0 && !options.size.empty()) return 0;
  if (!(scale >= 0x1p-52 && scale <= 0x1p52)) {
    check.fail("scale_factor must be positive, from 2^-52 to 2^52, got ", scale);
  }
  return scale;
}

int64_t scaled_length(const Checks& check, int64_t pixels, double scale) {
  const double length = std::floor(static_cast<double>(pixels) * scale);
  if (length < 1 || length > kLongestAxis) {
    check.fail("scale_factor ", scale, " must leave from 1 to 2^52 outputs of an axis of ", pixels);
  }
  return static_cast<int64_t>(length);
}

void place_nearest(ResizedAxis& axis, double scale) {
  const bool is_whole = axis.outputs == axis.pixels || axis.outputs == 2 * axis.pixels;
  const bool ignores_scale =
      axis.mode == InterpolateMode::kNearest && axis.is_small_image && is_whole;
  axis.nearest_step = scale == 0 || ignores_scale
                          ? static_cast<float>(axis.pixels) / static_cast<float>(axis.outputs)
                          : static_cast<float>(1 / scale);
}

void place_outputs(ResizedAxis& axis, double scale, bool align_corners) {
  // As in PyTorch, a linear axis that keeps its length is copied, whatever its scale.
  if (axis.mode == InterpolateMode::kLinear && axis.outputs == axis.pixels) return;
  if (align_corners) {
    const Spacing spacing =
        axis.outputs > 1 ? ratio(axis.pixels - 1, axis.outputs - 1) : Spacing{0, 1};
    axis.step = spacing.top;
    axis.denominator = spacing.bottom;
    return;
  }
  // Output i lies at (i + 1/2) spacing - 1/2.
  const auto [top, bottom] = scale == 0 ? ratio(axis.pixels, axis.outputs) : reciprocal(scale);
  const int common = (top - bottom) % 2 == 0 ? 2 : 1;
  axis.start = (top - bottom) / common;
  axis.step = 2 * top / common;
  axis.denominator = 2 * bottom / common;
}

}  // namespace

Position ResizedAxis::position(int64_t output) const {
  if (is_nearest(mode)) {
    float at = static_cast<float>(output) * nearest_step;
    if (mode == InterpolateMode::kNearestExact) {
      const float centre = static_cast<float>(output) + 0.5F;
      at = is_small_image ? centre * nearest_step
                          : std::max(std::fma(centre, nearest_step, -0.5F), 0.0F) + 0.5F;
    }
    return {std::min(static_cast<int64_t>(at), pixels - 1), 0};
  }
  const Int128 at = start + output * step;
  const bool is_cubic = mode == InterpolateMode::kBicubic;
  if (at < 0) return is_cubic ? Position{-1, static_cast<int64_t>(at) + denominator} : Position{};
  // A long division takes several times as long as a short one.
  const auto pixel = at <= INT64_MAX ? static_cast<int64_t>(at) / denominator
                                     : static_cast<int64_t>(at / denominator);
  if (!is_cubic && pixel >= pixels - 1) return {pixels - 1, 0};
  if (pixel >= pixels) return {pixels - 1, denominator};
  return {pixel, static_cast<int64_t>(at - Int128{pixel} * denominator)};
}

Range ResizedAxis::readers_of(Range read) const {
  const auto first_from = [&](int64_t pixel) {
    Range open{0, outputs};
    while (!open.empty()) {
      const int64_t middle = std::midpoint(open.begin, open.end - 1);
      open =
          position(middle).pixel < pixel ? Range{middle + 1, open.end} : Range{open.begin, middle};
    }
    return open.begin;
  };
  if (is_nearest(mode)) return {first_from(read.begin), first_from(read.end)};
  return {first_from(read.begin - reach()), first_from(read.end + reach() - 1)};
}

InterpolatePlan plan_interpolate(const Checks& check, const Dims& x_shape,
                                 const InterpolateOptions& options) {
  const cpu::DefaultFloatMode float_mode;
  check.shape("x", x_shape);
  const int first_axis = check.first_spatial_axis(x_shape, options.data_format);
  const int rank = spatial_rank(options.data_format);
  if (options.mode > InterpolateMode::kBicubic) check.fail("mode is not valid");
  if (options.mode == InterpolateMode::kBicubic && rank != 2) {
    check.fail("mode bicubic needs 2 spatial axes, got ", rank);
  }
  if (options.align_corners && is_nearest(options.mode)) {
    check.fail("align_corners does not apply to a nearest mode");
  }

  InterpolatePlan plan{{}, rank, first_axis, is_channels_last(options.data_format), x_shape};
  std::array<double, kMostResizedAxes> scales{};
  for (int i = 0; i < rank; ++i) {
    const int64_t pixels = x_shape[first_axis + i];
    if (pixels < 1 || pixels > kLongestAxis) {
      check.fail("each spatial axis of x must have from 1 to 2^52 pixels, got shape ", x_shape);
    }
    const double scale = scale_of(check, options, rank, i);
    const int64_t outputs =
        options.size.empty()
            ? scaled_length(check, pixels, scale)
            : WindowOptions(check, rank, i).value("size", options.size, 1, kLongestAxis);
    if (scale != 0 && static_cast<double>(outputs) / scale > 2 * kLongestAxis) {
      check.fail("size ", outputs, " and scale_factor ", scale, " must not reach past pixel 2^53");
    }
    scales[i] = options.recompute_scale_factor ? 0 : scale;
    plan.y_shape[first_axis + i] = outputs;
  }
  check.result_shape(plan.y_shape);

  for (int i = 0; i < rank; ++i) {
    ResizedAxis& axis = plan.axes[kMostResizedAxes - rank + i];
    axis = {options.mode, x_shape[first_axis + i], plan.y_shape[first_axis + i]};
    if (is_nearest(options.mode)) {
      axis.is_small_image =
          rank == 2 && plan.y_shape[first_axis] + plan.y_shape[first_axis + 1] <= kSmallImage;
      place_nearest(axis, scales[i]);
    } else {
      place_outputs(axis, scales[i], options.align_corners);
    }
  }
  return plan;
}

}  // namespace halfulp
