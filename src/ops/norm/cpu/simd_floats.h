#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "cpu/reduce/strip.h"
#include "ops/norm/cpu/simd.h"
#include "ops/norm/cpu/simd_doubles.h"
#include "ops/norm/cpu/underflow_watch.h"

// y and dx of halves in floats, which settles all but a few steps in a hundred. F is the format of
// x, and lanes are in the order that it widens to most cheaply. W is that of the weight and the
// bias, or void if they do not vary along a strip.
HALFULP_BEGIN_SIMD
namespace norms {

template <Half F>
HWY_INLINE FloatLanes in_order_of(const FloatLanes& x) {
  if constexpr (std::is_same_v<F, Float16>) return x;
  return {hn::ConcatEven(kF32, x[1], x[0]), hn::ConcatOdd(kF32, x[1], x[0])};
}

template <Half F>
HWY_INLINE FloatLanes per_row(const Strip& strip, const float* values) {
  FloatLanes lanes = strip.per_row(values);
  if (strip.is_across()) lanes = in_order_of<F>(lanes);
  return {lanes[0], lanes[1]};
}

template <Half F, class W = F>
HWY_INLINE FloatLanes floats_at(const Stream& stream, int64_t step) {
  if constexpr (Half<W>) {
    return load_widened<W>(stream.at<uint16_t>(step));
  } else {
    return in_order_of<F>(load_lanes(stream.at<float>(step)));
  }
}

// The weight or the bias, or kIfAbsent in its place.
template <Half F, class W, int kIfAbsent>
class Parameter {
 public:
  HWY_INLINE explicit Parameter(const Stream& stream) : stream_(stream) {
    if constexpr (std::is_void_v<W>) {
      same_ = stream.data == nullptr ? float_lanes(kIfAbsent) : in_order_of<F>(stream.floats(0));
    } else if (stream.data == nullptr) {
      static constexpr auto kConstants = [] {
        std::array<BitsOf<W>, kLanes> constants{};
        constants.fill(from_double<W>(kIfAbsent));
        return constants;
      }();
      stream_.data = reinterpret_cast<std::byte*>(const_cast<BitsOf<W>*>(kConstants.data()));
    }
  }

  HWY_INLINE FloatLanes operator[](int64_t step) const {
    if constexpr (std::is_void_v<W>) {
      return same_;
    } else {
      return floats_at<F, W>(stream_, step);
    }
  }

 private:
  Stream stream_;
  FloatLanes same_;
};

HWY_INLINE auto finite_lanes(const FloatLanes& sizes) {
  return hn::Lt(hn::Add(sizes[0], sizes[1]), hn::Set(kF32, std::numeric_limits<float>::infinity()));
}

// Stores values and returns whether all are finite and clear of every tie. Before its last
// rounding, a value errs by at most `margin` in float16, and by half of it in bfloat16.
template <Half F>
HWY_INLINE bool round_if_clear(const FloatLanes& value, const FloatLanes& margin, uint16_t* to) {
  const auto positive_zero = [](Halves x) HALFULP_INLINE {
    return hn::IfThenZeroElse(hn::Eq(x, splat(F::kSign)), x);
  };
  if constexpr (std::is_same_v<F, BFloat16>) {
    // One tie shares a value's upper 16 bits. The last rounding at most doubles the distance from
    // it, and every other tie is at least half as far away. An infinity's tie is a NaN.
    const auto half = hn::Set(kU32, 0x8000);
    const auto is_clear = [&](int k) HALFULP_INLINE {
      const auto tie = hn::OrAnd(half, hn::BitCast(kU32, value[k]), hn::Set(kU32, 0xFFFF0000));
      return hn::Gt(hn::Abs(hn::Sub(value[k], hn::BitCast(kF32, tie))), margin[k]);
    };
    const auto rounded = [&](int k) HALFULP_INLINE {
      return hn::BitCast(kU16, hn::Add(hn::BitCast(kU32, value[k]), half));
    };
    store(positive_zero(detail::interleave_high(rounded(0), rounded(1))), to);
    return hn::AllTrue(kF32, hn::And(is_clear(0), is_clear(1)));
  } else {
    // The value and its bounds are each rounded once. Every tie is far above any underflow.
    const FloatLanes error = multiply_add(absolute(value), float_lanes(0x1.01p-23F), margin);
    const Halves lower = positive_zero(narrow<F>(value - error));
    const Halves upper = positive_zero(narrow<F>(value + error));
    store(upper, to);
    return hn::AllTrue(kU16, hn::Eq(lower, upper)) && hn::AllTrue(kF32, finite_lanes(error));
  }
}

// Runs attempt(step) on a strip unless it has no usable line, and kInDoubles on what that leaves.
template <auto kInDoubles, class Attempt>
HWY_INLINE void try_steps(const Strip& strip, const Lines& lines, const FloatLanes& offset_error,
                          const Attempt& attempt) {
  const bool is_usable = hn::AllTrue(kF32, finite_lanes(offset_error));
  for_each_run(strip, [&](int64_t first, int64_t end, Steps all_steps) HALFULP_INLINE {
    Steps left = is_usable ? 0 : all_steps;
    for (int64_t i = is_usable ? first : end; i < end; ++i) {
      left |= Steps{!attempt(i)} << (i - first);
    }
    if (HWY_UNLIKELY(left != 0)) kInDoubles(Strip(strip), lines.doubles, first, left);
  });
}

struct Forward {
  static constexpr auto kInDoubles = forward_in_doubles;

  template <Half F, class W>
  HWY_NOINLINE static void in_floats(const Tile& tile, const Lines& lines) {
    const Line<float*> line = lines.floats;
    const bool has_parameters =
        tile.operands[kWeight].data != nullptr || tile.operands[kBias].data != nullptr;
    for (Strip strip(tile); strip.next();) {
      const FloatLanes center = per_row<F>(strip, line.center);
      FloatLanes slope = per_row<F>(strip, line.slope);
      FloatLanes slope_error = per_row<F>(strip, line.slope_error);
      FloatLanes offset = per_row<F>(strip, line.offset);
      FloatLanes offset_error = per_row<F>(strip, line.offset_error);
      const Stream x = strip[kX];
      const Stream y = strip[kResult];
      const Parameter<F, W, 1> weight(strip[kWeight]);
      const Parameter<F, W, 0> bias(strip[kBias]);
      if (std::is_void_v<W> && has_parameters) {
        // The slope's rounding here stands for that of the value before the weight.
        slope = slope * weight[0];
        slope_error = slope_error * absolute(weight[0]);
        offset = multiply_add(offset, weight[0], bias[0]);
        offset_error = multiply_add(absolute(offset), float_lanes(0x1.01p-24F * kMargins<F>),
                                    offset_error * absolute(weight[0]));
      }
      try_steps<kInDoubles>(strip, lines, offset_error, [&](int64_t i) HALFULP_INLINE {
        __builtin_prefetch(x.at<std::byte>(i) + x.ahead);
        __builtin_prefetch(y.at<std::byte>(i) + y.ahead);
        const FloatLanes d = floats_at<F>(x, i) - center;
        FloatLanes value = multiply_add(d, slope, offset);
        FloatLanes margin = multiply_add(absolute(d), slope_error, offset_error);
        if constexpr (!std::is_void_v<W>) {
          const FloatLanes w = weight[i];
          value = multiply_add(value, w, bias[i]);
          margin = margin * absolute(w);
        }
        return round_if_clear<F>(value, margin, y.at<uint16_t>(i));
      });
    }
  }
};

struct Backward {
  static constexpr auto kInDoubles = backward_in_doubles;

  template <Half F, class W>
  HWY_NOINLINE static void in_floats(const Tile& tile, const Lines& lines) {
    const Line<float*> line = lines.floats;
    for (Strip strip(tile); strip.next();) {
      const FloatLanes center = per_row<F>(strip, line.center);
      const FloatLanes slope = per_row<F>(strip, line.slope);
      const FloatLanes slope_error = per_row<F>(strip, line.slope_error);
      const FloatLanes offset = per_row<F>(strip, line.offset);
      const FloatLanes offset_error = per_row<F>(strip, line.offset_error);
      const FloatLanes uncenter = float_lanes(0) - per_row<F>(strip, line.gradient_center);
      const FloatLanes gain = per_row<F>(strip, line.gain);
      const FloatLanes gain_error = per_row<F>(strip, line.gain_error);
      const Stream x = strip[kX];
      const Stream dy = strip[kDy];
      const Stream dx = strip[kResult];
      const Parameter<F, W, 1> weight(strip[kWeight]);
      try_steps<kInDoubles>(strip, lines, offset_error, [&](int64_t i) HALFULP_INLINE {
        __builtin_prefetch(x.at<std::byte>(i) + x.ahead);
        __builtin_prefetch(dy.at<std::byte>(i) + dy.ahead);
        __builtin_prefetch(dx.at<std::byte>(i) + dx.ahead);
        const FloatLanes d = floats_at<F>(x, i) - center;
        const FloatLanes h = multiply_add(floats_at<F>(dy, i), weight[i], uncenter);
        const FloatLanes value = multiply_add(h, gain, multiply_add(d, slope, offset));
        const FloatLanes margin = multiply_add(
            absolute(h), gain_error, multiply_add(absolute(d), slope_error, offset_error));
        return round_if_clear<F>(value, margin, dx.at<uint16_t>(i));
      });
    }
  }
};

// Returns false if there is no kernel for the dtypes of the weight and the bias.
template <class Pass, Half F>
bool try_floats(const Tile& tile, const Lines& lines) {
  const Tile::Array& weight = tile.operands[kWeight];
  const Tile::Array& bias = tile.operands[kBias];
  const auto are_all = [&](DType dtype) {
    return (weight.data == nullptr || weight.dtype == dtype) &&
           (bias.data == nullptr || bias.dtype == dtype);
  };
  if (weight.element_stride == 0 && bias.element_stride == 0) {
    Pass::template in_floats<F, void>(tile, lines);
  } else if (are_all(tile.operands[kX].dtype)) {
    Pass::template in_floats<F, F>(tile, lines);
  } else if (are_all(DType::kFloat32)) {
    Pass::template in_floats<F, Float32>(tile, lines);
  } else {
    return false;
  }
  return true;
}

template <class Pass>
void write_elements(const Tile& tile, const Lines& lines) {
  const DType dtype = tile.operands[kX].dtype;
  if (dtype == DType::kFloat16 && try_floats<Pass, Float16>(tile, lines)) return;
  if (dtype == DType::kBFloat16) {
    // bfloat16 has a float's range, so no bound could cover an underflow and still show a zero.
    const UnderflowWatch underflows;
    if (try_floats<Pass, BFloat16>(tile, lines) && !underflows.has_seen_any()) return;
  }
  for (Strip strip(tile); strip.next();) {
    for_each_run(strip, [&](int64_t first, int64_t /*end*/, Steps steps) HALFULP_INLINE {
      Pass::kInDoubles(strip, lines.doubles, first, steps);
    });
  }
}

}  // namespace norms
HALFULP_END_SIMD
