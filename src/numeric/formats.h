#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <type_traits>

#include "numeric/portable.h"

namespace halfulp {

// An IEEE 754 binary format. Values are handled as bits, and nothing here depends on the rounding
// mode.
template <class BitsType, int kExponentWidth, int kFractionWidth>
struct Format {
  using Bits = BitsType;
  static constexpr int kFractionBits = kFractionWidth;
  static constexpr int kBias = (1 << (kExponentWidth - 1)) - 1;
  // The smallest subnormal, of which every finite value is a multiple, is 2^kUnitExponent.
  static constexpr int kUnitExponent = 1 - kBias - kFractionBits;

  static constexpr Bits kSign = Bits{1} << (kExponentWidth + kFractionBits);
  static constexpr Bits kMagnitude = kSign - 1;
  static constexpr Bits kFraction = (Bits{1} << kFractionBits) - 1;
  static constexpr Bits kInfinity = kMagnitude ^ kFraction;
  // The only NaN that halfulp computes.
  static constexpr Bits kNaN = kInfinity | (Bits{1} << (kFractionBits - 1));

  HALFULP_PORTABLE static constexpr bool is_nan(Bits x) { return (x & kMagnitude) > kInfinity; }
  HALFULP_PORTABLE static constexpr bool is_finite(Bits x) { return (x & kMagnitude) < kInfinity; }
  HALFULP_PORTABLE static constexpr bool is_negative(Bits x) { return (x & kSign) != 0; }

  // A finite magnitude is significand(x) * 2^(scale(x) + kUnitExponent).
  HALFULP_PORTABLE static constexpr int scale(Bits x) {
    return portable::max(static_cast<int>((x & kMagnitude) >> kFractionBits), 1) - 1;
  }
  HALFULP_PORTABLE static constexpr Bits significand(Bits x) {
    return (x & kMagnitude) - (static_cast<Bits>(scale(x)) << kFractionBits);
  }
};

using Float16 = Format<uint16_t, 5, 10>;
using BFloat16 = Format<uint16_t, 8, 7>;
using Float32 = Format<uint32_t, 8, 23>;
using Float64 = Format<uint64_t, 11, 52>;

template <class F>
using BitsOf = typename F::Bits;

template <class F>
concept Half = std::is_same_v<BitsOf<F>, uint16_t>;

// Ordered as the numbers are, with both zeros equal and NaN on top.
template <class F>
HALFULP_PORTABLE constexpr int64_t rank_for_maximum(BitsOf<F> x) {
  const auto magnitude = static_cast<int64_t>(x & F::kMagnitude);
  return F::is_nan(x) ? INT64_MAX : F::is_negative(x) ? -magnitude : magnitude;
}

// Rounds significand * 2^exponent to nearest, ties to even. `inexact` says that the value is above
// that by less than 2^exponent, which must then be at most half an ulp.
template <class F>
HALFULP_PORTABLE constexpr BitsOf<F> round_to(bool negative, uint64_t significand, int exponent,
                                              bool inexact) {
  const BitsOf<F> sign = negative ? F::kSign : 0;
  if (significand == 0) return sign;
  const int zeros = portable::countl_zero(significand);
  const int leading_exponent = exponent + 63 - zeros;
  if (leading_exponent > F::kBias) return sign | F::kInfinity;

  const int ulp_exponent = portable::max(leading_exponent - F::kFractionBits, F::kUnitExponent);
  const int dropped = ulp_exponent - exponent + zeros;
  if (dropped > 64) return sign;
  significand <<= zeros;
  const uint64_t kept = dropped == 64 ? 0 : significand >> dropped;
  const uint64_t rest = (significand << (64 - dropped)) | (inexact ? 1 : 0) | (kept & 1);
  const uint64_t up = rest > uint64_t{1} << 63 ? 1 : 0;
  // The leading bit and a carry add into the exponent field, up to infinity.
  const auto scale = static_cast<uint64_t>(ulp_exponent - F::kUnitExponent);
  return sign | static_cast<BitsOf<F>>((scale << F::kFractionBits) + kept + up);
}

// One rounding, or none.
template <class To, class From>
HALFULP_PORTABLE constexpr BitsOf<To> convert(BitsOf<From> x) {
  if (From::is_nan(x)) return To::kNaN;
  if (!From::is_finite(x)) return To::kInfinity | (From::is_negative(x) ? To::kSign : 0);
  return round_to<To>(From::is_negative(x), From::significand(x),
                      From::scale(x) + From::kUnitExponent, false);
}

template <class F>
HALFULP_PORTABLE constexpr BitsOf<F> from_double(double x) {
  return convert<F, Float64>(portable::bit_cast<uint64_t>(x));
}

// Exact, unless subnormals are being flushed.
template <class F>
HALFULP_PORTABLE constexpr double to_double(BitsOf<F> x) {
  if constexpr (std::is_same_v<F, Float64>) {
    return portable::bit_cast<double>(x);
  } else if constexpr (std::is_same_v<F, Float32>) {
    return portable::bit_cast<float>(x);
  } else if constexpr (std::is_same_v<F, BFloat16>) {
    return portable::bit_cast<float>(uint32_t{x} << 16);
  } else {
    const uint64_t sign = static_cast<uint64_t>(x & F::kSign) << 48;
    const uint64_t magnitude = static_cast<uint64_t>(x & F::kMagnitude) << 42;
    if (!F::is_finite(x)) return portable::bit_cast<double>(sign | magnitude | Float64::kInfinity);
    if ((x & F::kInfinity) == 0) return (sign != 0 ? -0x1p-24 : 0x1p-24) * (x & F::kFraction);
    return portable::bit_cast<double>(sign | magnitude) * 0x1p1008;
  }
}

}  // namespace halfulp
