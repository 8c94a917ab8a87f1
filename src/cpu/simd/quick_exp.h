#pragma once

#include <array>
#include <numbers>

#include "cpu/simd/vector.h"

// The exponential of a difference from a maximum, with only as many bits as the caller asks for.
HALFULP_BEGIN_SIMD

// Below -kQuickExpRange, quick_exp gives 0, which is out by less than 2^-865. Its other results
// stay normal when they are multiplied by any float.
inline constexpr double kQuickExpRange = 600;

namespace detail {

// AVX-512 looks up 2^(j/16) in two registers.
inline constexpr int kExpTableSize = HALFULP_AVX512 ? 16 : 1;

struct ExpPolynomial {
  static constexpr int kMostDegree = 15;

  std::array<double, kMostDegree + 1> coefficients{};
  int degree = kMostDegree;
  double error = 0x1p-60;  // Relative to e^r. At first, this is for the Taylor series' tail.
};

// The shortest polynomial within 2^-bits of e^r, for |r| <= h = 0.3467 / kExpTableSize, that
// Chebyshev economization finds. Each step takes the top term away with a multiple of T_n(r / h),
// which is at most 1 in size. 1.415 bounds e^h.
constexpr ExpPolynomial exp_polynomial(int bits) {
  constexpr int kSize = ExpPolynomial::kMostDegree + 1;
  constexpr double kReach = 0.3467 / kExpTableSize;
  std::array<std::array<double, kSize>, kSize> chebyshev{{{1}, {0, 1 / kReach}}};
  ExpPolynomial p{{1, 1}};
  for (int n = 2; n < kSize; ++n) {
    p.coefficients[n] = p.coefficients[n - 1] / n;
    for (int k = 0; k <= n; ++k) {
      chebyshev[n][k] = (k > 0 ? 2 / kReach * chebyshev[n - 1][k - 1] : 0) - chebyshev[n - 2][k];
    }
  }
  for (;; --p.degree) {
    const double multiple = p.coefficients[p.degree] / chebyshev[p.degree][p.degree];
    if ((p.error + 1.415 * multiple) * static_cast<double>(int64_t{1} << bits) > 1) return p;
    p.error += 1.415 * multiple;
    for (int k = 0; k <= p.degree; ++k) p.coefficients[k] -= multiple * chebyshev[p.degree][k];
  }
}

// With more bits than this, ln 2 comes in two parts.
inline constexpr int kMostBitsOfShortReduction = 40;

}  // namespace detail

// The relative error of quick_exp, in any target's arithmetic, when rounding to nearest. With
// u = 2^-53, Horner's rule errs by less than 4 u, the coefficients by 10 u, and the table, its
// product and the long reduction by 3 u. The short reduction errs by less than 1.4 |x| u.
template <int kBits>
inline constexpr double kQuickExpError = detail::exp_polynomial(kBits).error +
                                         0x1p-53 * (kBits > detail::kMostBitsOfShortReduction
                                                        ? 17
                                                        : 17 + 1.4 * kQuickExpRange);

// e^x = 2^k e^r for x <= kQuickExpRange, where k is a multiple of 1 / kExpTableSize. It keeps NaN.
template <int kBits>
HWY_INLINE Doubles quick_exp(Doubles x) {
  constexpr detail::ExpPolynomial kSeries = detail::exp_polynomial(kBits);
  // Adding this rounds k, and leaves the table's index, or else 2^k's exponent, in the lowest bits.
  constexpr double kShift = 0x1.8p52 / detail::kExpTableSize + Float64::kBias;
  const auto set = [](double value) HALFULP_INLINE { return hn::Set(kF64, value); };

  const Doubles shifted = hn::MulAdd(x, set(std::numbers::log2e), set(kShift));
  const Doubles k = hn::Sub(shifted, set(kShift));
  // The first part of ln 2 is so short that its product with k is exact.
  const Doubles r =
      kBits > detail::kMostBitsOfShortReduction
          ? hn::NegMulAdd(k, set(0x1.a39ef35793c76p-33), hn::NegMulAdd(k, set(0x1.62e42feep-1), x))
          : hn::NegMulAdd(k, set(std::numbers::ln2), x);
  Doubles series = set(kSeries.coefficients[kSeries.degree]);
  unrolled<kSeries.degree>([&](int i) HALFULP_INLINE {
    series = hn::MulAdd(series, r, set(kSeries.coefficients[kSeries.degree - 1 - i]));
  });
#if HALFULP_AVX512
  alignas(64) static constexpr auto kPowers = [] {
    std::array<double, detail::kExpTableSize> powers{};
    for (int j = 0; j < detail::kExpTableSize; ++j) {
      const long double exponent = std::numbers::ln2_v<long double> * j / detail::kExpTableSize;
      long double power = 1;
      for (int n = 24; n > 0; --n) power = 1 + power * exponent / n;
      powers[j] = static_cast<double>(power);
    }
    return powers;
  }();
  const Doubles power{_mm512_permutex2var_pd(hn::Load(kF64, kPowers.data()).raw,
                                             hn::BitCast(kU64, shifted).raw,
                                             hn::Load(kF64, kPowers.data() + 8).raw)};
  const __mmask8 is_near = _mm512_cmp_pd_mask(x.raw, set(-kQuickExpRange).raw, _CMP_NLT_UQ);
  return Doubles{_mm512_maskz_scalef_pd(is_near, hn::Mul(series, power).raw, k.raw)};
#else
  const Doubles power = hn::BitCast(kF64, hn::ShiftLeft<52>(hn::BitCast(kU64, shifted)));
  return hn::IfThenZeroElse(hn::Lt(x, set(-kQuickExpRange)), hn::Mul(series, power));
#endif
}

HALFULP_END_SIMD
