#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <numeric>

#include "core/checks.h"
#include "halfulp/array.h"
#include "halfulp/pool.h"
#include "numeric/integer.h"

namespace halfulp {

// The windows along one spatial axis. Each has at least one tap in the data. The default is the
// unit axis that turns a 1d or 2d pooling into a 3d one.
struct PoolAxis {
  int64_t length = 1;
  int64_t outputs = 1;
  bool adaptive = false;  // If so, the next four do not apply.
  int64_t kernel = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t before = 0;
  Range counted{0, 1};         // The taps in this range make up the divisor...
  int64_t fixed_divisor = 0;   // ...unless this is set...
  int64_t divided_length = 0;  // ...or it is that of adaptive windows over this length.
  int64_t cover_step = 1;      // dilation / gcd(stride, dilation)
  int64_t stride_inverse = 0;  // Of stride / gcd, modulo cover_step.

  [[nodiscard]] HALFULP_PORTABLE constexpr int64_t extent() const {
    return dilation * (kernel - 1) + 1;
  }

  // The positions in the data that an output reads.
  [[nodiscard]] HALFULP_PORTABLE constexpr Progression window(int64_t output) const {
    return adaptive ? share(output, length, outputs) : taps_within(output, {0, length});
  }

  // This axis's factor of an output's divisor.
  [[nodiscard]] HALFULP_PORTABLE constexpr int64_t divisor(int64_t output) const {
    if (fixed_divisor != 0) return fixed_divisor;
    if (divided_length != 0) return share(output, divided_length, outputs).count;
    return (adaptive ? window(output) : taps_within(output, counted)).count;
  }

  // The outputs whose windows reach from before a position to after it.
  [[nodiscard]] HALFULP_PORTABLE constexpr Range spanning(int64_t position) const {
    const int64_t padded = position + before;
    return intersect({ceil_div(padded - extent() + 1, stride), padded / stride + 1}, {0, outputs});
  }

  // The outputs that read a position.
  [[nodiscard]] HALFULP_PORTABLE constexpr Progression readers(int64_t position) const {
    if (adaptive) return share(position, outputs, length);
    const Range near = spanning(position);
    if (near.empty()) return {};
    if (dilation == 1) return {near.begin, near.size()};
    // Solves output * stride = position + before, modulo the dilation.
    const int64_t common = dilation / cover_step;
    if ((position + before) % common != 0) return {};
    const int64_t residue = (position + before) / common % cover_step * stride_inverse;
    const int64_t first = near.begin + floor_mod(residue - near.begin, cover_step);
    return {first, portable::max<int64_t>(ceil_div(near.end - first, cover_step), 0), cover_step};
  }

  // Which of an output's taps in the data a position is.
  [[nodiscard]] HALFULP_PORTABLE constexpr int64_t tap_number(int64_t output,
                                                              int64_t position) const {
    const int64_t distance = position - window(output).first;
    return dilation == 1 ? distance : distance / dilation;
  }

  // No window has more taps in the data.
  [[nodiscard]] HALFULP_PORTABLE constexpr int64_t most_taps() const {
    if (adaptive) return portable::min(length, ceil_div(length, outputs) + 1);
    return portable::min(kernel, ceil_div(length, dilation));
  }

  // No output has a larger divisor.
  [[nodiscard]] HALFULP_PORTABLE constexpr int64_t largest_divisor() const {
    if (fixed_divisor != 0) return fixed_divisor;
    if (divided_length != 0) return ceil_div(divided_length, outputs) + 1;
    return adaptive ? most_taps() : portable::min(kernel, ceil_div(counted.size(), dilation));
  }

 private:
  // What part `part` of `parts` touches of `whole` things.
  HALFULP_PORTABLE static constexpr Progression share(int64_t part, int64_t whole, int64_t parts) {
    if ((whole | parts) <= INT32_MAX) {  // A long division is far slower, above all on a GPU.
      const int64_t first = part * whole / parts;
      return {first, ((part + 1) * whole + parts - 1) / parts - first};
    }
    const auto begin = static_cast<int64_t>(Int128{part} * whole / parts);
    const auto end = static_cast<int64_t>((Int128{part + 1} * whole + parts - 1) / parts);
    return {begin, end - begin};
  }

  [[nodiscard]] HALFULP_PORTABLE constexpr Progression taps_within(int64_t output,
                                                                   Range range) const {
    const int64_t start = output * stride - before;
    const auto taps_below = [&](int64_t limit) {
      const int64_t taps = dilation == 1 ? limit - start : ceil_div(limit - start, dilation);
      return portable::clamp<int64_t>(taps, 0, kernel);
    };
    const int64_t skipped = taps_below(range.begin);
    return {start + skipped * dilation, taps_below(range.end) - skipped, dilation};
  }
};

enum class PoolKind : uint8_t { kAverage, kMax };

// Depth, height and width.
using Index3 = std::array<int64_t, 3>;

// A checked pooling. Kernels see its arrays as [batch, channel, depth, height, width].
struct PoolPlan {
  static constexpr int kFirstSpatial = 2;

  const char* name = "";
  std::array<PoolAxis, 3> axes{};
  Dims y_shape;
  std::array<int, 5> source_axis{};  // Where each of the five axes is in x, or -1.

  template <class AnyView>
  [[nodiscard]] AnyView in_five_axes(AnyView view) const {
    Dims shape;
    Dims strides;
    for (const int axis : source_axis) {
      shape.push_back(axis < 0 ? 1 : view.shape[axis]);
      strides.push_back(axis < 0 ? 0 : view.strides[axis]);
    }
    view.shape = shape;
    view.strides = strides;
    return view;
  }

  // A winner is a tap's number within its window: the dot product of these with its tap numbers.
  [[nodiscard]] Index3 winner_radix() const {
    return {axes[1].most_taps() * axes[2].most_taps(), axes[2].most_taps(), 1};
  }
  [[nodiscard]] int64_t winner_count() const { return axes[0].most_taps() * winner_radix()[0]; }
  [[nodiscard]] DType winners_dtype() const {
    return winner_count() <= 1 << 16 ? DType::kInt16 : DType::kInt64;  // The first may wrap.
  }

  // An index is the dot product of these with a position.
  [[nodiscard]] Index3 index_radix() const {
    return {axes[1].length * axes[2].length, axes[2].length, 1};
  }
};

PoolPlan plan_pool(PoolKind kind, const Dims& x_shape, const PoolOptions& options);

}  // namespace halfulp
