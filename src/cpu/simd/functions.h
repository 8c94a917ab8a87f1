#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <limits>
#include <numbers>

#include "cpu/simd/vector.h"

// Elementary functions with proved errors, which hold when rounding to nearest, with or without a
// fused multiply and add. Below, u is the unit roundoff: 2^-53, or 2^-24 for floats.
HALFULP_BEGIN_SIMD

// The degree past which exp_of gains nothing.
template <class T>
inline constexpr int kFullExpDegree = sizeof(T) == 8 ? 13 : 7;

// exp_of gives 0 below -kExpRange, which is out by less than 2^-1021, or 2^-125 for floats.
// It gives infinity above kExpRange.
template <class T>
inline constexpr T kExpRange = sizeof(T) == 8 ? 708 : 86.9;

// The relative error of exp_of within that range. With |r| < 0.3467, the series leaves out less
// than e^|r| |r|^(n + 1) / (n + 1)! of e^r. The reduction errs by u/2. In Horner's rule, term k is
// rounded at most 2k + 1 times, which comes to (1 + 2|r|) e^(2|r|) u < 3.4 u. The rounding of the
// coefficients adds far less.
template <class T, int kDegree = kFullExpDegree<T>>
inline constexpr double kExpError = [] {
  double omitted = 1.415;
  for (int k = 1; k <= kDegree + 1; ++k) omitted *= 0.3467 / k;
  return omitted + 5 * (std::numeric_limits<T>::epsilon() / 2);
}();

// e^x = 2^k e^r, by the Taylor series of r = x - k ln 2. It is exactly 1 at 0, and keeps a NaN.
// A degree of 0 stands for the full one. Callers that have subtracted a maximum may promise x <= 0.
template <int kDegree = 0, bool kMayOverflow = true, class V>
HWY_INLINE V exp_of(V x) {
  constexpr hn::DFromV<V> d;
  constexpr hn::RebindToUnsigned<decltype(d)> kBits;
  using T = hn::TFromD<decltype(d)>;
  constexpr int kFraction = std::numeric_limits<T>::digits - 1;
  constexpr int kTerms = kDegree == 0 ? kFullExpDegree<T> : kDegree;
  // The first part of ln 2 is so short that its product with k is exact.
  constexpr T kLn2High = sizeof(T) == 8 ? 0x1.62e42feep-1 : 0x1.62e4p-1;
  constexpr T kLn2Low = sizeof(T) == 8 ? 0x1.a39ef35793c76p-33 : 0x1.7f7d1cp-20;
  // Adding this rounds to an integer, and leaves the exponent field of 2^k in the lowest bits.
  constexpr T kShift = 1.5 * (int64_t{1} << kFraction) + std::numeric_limits<T>::max_exponent - 1;
  constexpr auto kCoefficients = [] {
    std::array<T, kTerms + 1> inverses{1};
    double factorial = 1;
    for (int k = 1; k <= kTerms; ++k) inverses[k] = static_cast<T>(1 / (factorial *= k));
    return inverses;
  }();

  const V shifted = hn::MulAdd(x, hn::Set(d, std::numbers::log2e_v<T>), hn::Set(d, kShift));
  const V k = hn::Sub(shifted, hn::Set(d, kShift));
  const V r = hn::NegMulAdd(k, hn::Set(d, kLn2Low), hn::NegMulAdd(k, hn::Set(d, kLn2High), x));
  V series = hn::Set(d, kCoefficients[kTerms]);
  unrolled<kTerms>([&](int i) HALFULP_INLINE {
    series = hn::MulAdd(series, r, hn::Set(d, kCoefficients[kTerms - 1 - i]));
  });
  const V power = hn::BitCast(d, hn::ShiftLeft<kFraction>(hn::BitCast(kBits, shifted)));
  const V result = hn::IfThenZeroElse(hn::Lt(x, hn::Set(d, -kExpRange<T>)), hn::Mul(series, power));
  if constexpr (!kMayOverflow) return result;
  return hn::IfThenElse(hn::Gt(x, hn::Set(d, kExpRange<T>)),
                        hn::Set(d, std::numeric_limits<T>::infinity()), result);
}

// The relative error of log_of. s errs by 2 u, the series and its product by 2.3 u more, and the
// terms left out by u/4. Adding e ln 2, which errs by 1.4 u, cancels at most half of it.
inline constexpr double kLogError = 9 * 0x1p-53;

// log x = e ln 2 + 2 atanh(s), where x = 2^e m, m is within a factor of sqrt 2 of 1, and
// s = (m - 1) / (m + 1). x must not be a subnormal double. Special values follow IEEE.
HWY_INLINE Doubles log_of(Doubles x) {
  constexpr int kLastTerm = 9;
  constexpr auto kOne = std::bit_cast<uint64_t>(1.0);
  constexpr auto kLeast = std::bit_cast<uint64_t>(std::numbers::sqrt2 / 2);
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const auto set = [](double value) HALFULP_INLINE { return hn::Set(kF64, value); };

  const auto moved = hn::Add(hn::BitCast(kU64, x), hn::Set(kU64, kOne - kLeast));
  const Doubles field = hn::Or(hn::BitCast(kF64, hn::ShiftRight<52>(moved)), set(0x1p52));
  const Doubles exponent = hn::Sub(field, set(0x1p52 + Float64::kBias));
  const Doubles m = hn::BitCast(
      kF64, hn::Add(hn::And(moved, hn::Set(kU64, Float64::kFraction)), hn::Set(kU64, kLeast)));
  const Doubles s = hn::Div(hn::Sub(m, set(1)), hn::Add(m, set(1)));
  const Doubles square = hn::Mul(s, s);
  Doubles series = set(2.0 / (2 * kLastTerm + 1));
  unrolled<kLastTerm>([&](int i) HALFULP_INLINE {
    series = hn::MulAdd(series, square, set(2.0 / (2 * (kLastTerm - i) - 1)));
  });
  const Doubles ordinary = hn::MulAdd(exponent, set(std::numbers::ln2), hn::Mul(s, series));

  const auto is_ordinary = hn::And(hn::Gt(x, set(0)), hn::Lt(x, set(kInfinity)));
  if (HWY_LIKELY(hn::AllTrue(kF64, is_ordinary))) return ordinary;
  const Doubles special = hn::IfThenElse(hn::Eq(x, set(0)), set(-kInfinity), hn::Sqrt(x));
  return hn::IfThenElse(is_ordinary, ordinary, special);
}

HALFULP_END_SIMD
