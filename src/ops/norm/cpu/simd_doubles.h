#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <limits>

#include "cpu/reduce/strip.h"
#include "ops/norm/cpu/simd.h"
#include "ops/norm/cpu/simd_estimate.h"
#include "ops/norm/cpu/simd_sums.h"

// y and dx in doubles: all of float32's, and the steps of halves that floats leave open.
HALFULP_BEGIN_SIMD
namespace norms {

// Up to 64 steps of a strip, with a bit for each from the first on.
using Steps = uint64_t;

// Calls visit(first, end, steps) for each run of at most 64 steps.
template <class Visit>
HWY_INLINE void for_each_run(const Strip& strip, const Visit& visit) {
  for (int64_t first = 0; first < strip.steps(); first += 64) {
    const int64_t count = std::min<int64_t>(strip.steps() - first, 64);
    visit(first, first + count, ~Steps{0} >> (64 - count));
  }
}

// A shortcut for the usual step of float32, in which no lane is open or NaN.
HWY_INLINE bool round_to_floats(const Stream& to, int64_t step, const DoubleLanes& lower,
                                const DoubleLanes& upper) {
  if (to.dtype != DType::kFloat32) return false;
  const FloatLanes low = to_floats(lower);
  const FloatLanes high = to_floats(upper);
  to.keep(step, high + float_lanes(0));  // That sum turns -0 into +0.
  return hn::AllTrue(kF32, hn::And(hn::Eq(low[0], high[0]), hn::Eq(low[1], high[1])));
}

HWY_INLINE uint64_t nan_lanes(const DoubleLanes& x) {
  uint64_t lanes = 0;
  unrolled<4>([&](int k)
                  HALFULP_INLINE { lanes |= lane_bits(kF64, hn::IsNaN(x[k])) << k * kLanes / 4; });
  return lanes;
}

HWY_NOINLINE inline void forward_in_doubles(const Strip& strip, const Line<double*>& line,
                                            int64_t first, Steps steps) {
  const DoubleLanes center = strip.per_row(line.center);
  DoubleLanes slope = strip.per_row(line.slope);
  DoubleLanes slope_error = strip.per_row(line.slope_error);
  DoubleLanes offset = strip.per_row(line.offset);
  DoubleLanes offset_error = strip.per_row(line.offset_error);
  const Stream x = strip[kX];
  const Stream y = strip[kResult];
  const Stream weight = strip[kWeight];
  const Stream bias = strip[kBias];
  // Rows that are all NaN need none of the work below.
  if (HWY_UNLIKELY(hn::AllTrue(kF64, hn::IsNaN(slope[0]))) &&
      std::popcount(nan_lanes(slope)) == kLanes) {
    const FloatLanes nan = float_lanes(std::numeric_limits<float>::quiet_NaN());
    for (; steps != 0; steps &= steps - 1) (void)y.round(first + std::countr_zero(steps), nan, nan);
    return;
  }
  const auto weigh = [&](int64_t i, DoubleLanes& value, DoubleLanes& error) HALFULP_INLINE {
    if (weight.data == nullptr) return;
    const DoubleLanes w = weight.doubles(i);
    value = value * w;
    error = error * absolute(w);
  };
  const auto add_bias = [&](int64_t i, DoubleLanes& value, DoubleLanes& error) HALFULP_INLINE {
    if (bias.data == nullptr) return;
    value += bias.doubles(i);
    error = multiply_add(absolute(value), double_lanes(4 * kDoubleRounding), error);
  };
  const bool varies = weight.stride != 0 || bias.stride != 0;
  if (!varies) {
    weigh(0, slope, slope_error);
    weigh(0, offset, offset_error);
    add_bias(0, offset, offset_error);
  }
  for (; steps != 0; steps &= steps - 1) {
    const int64_t i = first + std::countr_zero(steps);
    y.prefetch(i);
    const DoubleLanes d = x.doubles(i) - center;
    DoubleLanes value = multiply_add(d, slope, offset);
    DoubleLanes error = multiply_add(absolute(d), slope_error, offset_error);
    if (varies) {
      weigh(i, value, error);
      add_bias(i, value, error);
    }
    const DoubleLanes lower = value - error;
    const DoubleLanes upper = value + error;
    if (HWY_LIKELY(round_to_floats(y, i, lower, upper))) continue;
    uint64_t open = y.round(i, lower, upper);
    // A NaN is certain only if it comes from one. An infinity times an estimate may make others.
    if (uint64_t doubtful = nan_lanes(upper)) {
      doubtful &= ~nan_lanes(absolute(d) + absolute(strip.per_row(line.offset)));
      if (doubtful != 0 && weight.data != nullptr) doubtful &= ~nan_lanes(weight.doubles(i));
      if (doubtful != 0 && bias.data != nullptr) doubtful &= ~nan_lanes(bias.doubles(i));
      open |= doubtful;
    }
    strip.leave_open(i, open);
  }
}

// In a row that is not open, either all is finite or the slope is NaN.
HWY_NOINLINE inline void backward_in_doubles(const Strip& strip, const Line<double*>& line,
                                             int64_t first, Steps steps) {
  const DoubleLanes center = strip.per_row(line.center);
  const DoubleLanes slope = strip.per_row(line.slope);
  const DoubleLanes slope_error = strip.per_row(line.slope_error);
  const DoubleLanes offset = strip.per_row(line.offset);
  const DoubleLanes offset_error = strip.per_row(line.offset_error);
  const DoubleLanes gradient_center = strip.per_row(line.gradient_center);
  const DoubleLanes gain = strip.per_row(line.gain);
  const DoubleLanes gain_error = strip.per_row(line.gain_error);
  const Stream x = strip[kX];
  const Stream dx = strip[kResult];
  const WeightedGradient g(strip);
  for (; steps != 0; steps &= steps - 1) {
    const int64_t i = first + std::countr_zero(steps);
    dx.prefetch(i);
    const DoubleLanes d = x.doubles(i) - center;
    const DoubleLanes h = g[i] - gradient_center;
    const DoubleLanes value = multiply_add(h, gain, multiply_add(d, slope, offset));
    const DoubleLanes error =
        multiply_add(absolute(h), gain_error, multiply_add(absolute(d), slope_error, offset_error));
    const DoubleLanes lower = value - error;
    const DoubleLanes upper = value + error;
    if (HWY_LIKELY(round_to_floats(dx, i, lower, upper))) continue;
    strip.leave_open(i, dx.round(i, lower, upper));
  }
}

}  // namespace norms
HALFULP_END_SIMD
