#pragma once

#include <array>
#include <cstdint>

#include "cpu/simd/vector.h"
#include "cpu/terms.h"

// The tier for sums whose terms cancel across more exponents than a double holds. Each band of
// exponents gets a sum of its own. Those are added from the largest down, so large terms cancel
// before small ones can be lost to them. It needs RoundUpward.
HALFULP_BEGIN_SIMD

// Returns upper bounds on a sum and on its negative. term(j) gives term j, a bfloat16 or a float32,
// before its weight.
template <class F, class Term>
HWY_INLINE std::array<Doubles, 2> bound_in_bands(const Terms& terms, const Term& term) {
  // A band's terms span 32 + 7 bits in bfloat16, and 16 + 23 in float32. That leaves 14 of a
  // double's 53 for their total weight.
  constexpr double kMostExactWeight = 1 << 14;
  constexpr int kExponents = Half<F> ? 32 : 16;
  constexpr int kBands = 256 / kExponents;
  const auto with_exponent = [](uint64_t field) HALFULP_INLINE {
    return hn::BitCast(kF64, hn::Set(kU64, field << Float64::kFractionBits));
  };
  // The difference of the two biases is a multiple of a band's width.
  const auto start_of = [&](int band) HALFULP_INLINE {
    return with_exponent(Float64::kBias - F::kBias + (kBands - 1 - band) * kExponents);
  };

  std::array<Doubles, 2> bounds;
#pragma GCC unroll 1
  for (const double sign : {1, -1}) {
    std::array<Doubles, kBands> sums;
    unrolled<kBands>([&](int band) HALFULP_INLINE { sums[band] = all(0); });
    double total_weight = 0;
    for (int64_t j = 0; j < terms.count; ++j) {
      const Doubles x = term(j);
      const Doubles start = hn::And(x, with_exponent(2048 - kExponents));
      const Doubles weighted = x * all(sign * terms.weight(j));
      total_weight += terms.weight(j);
      unrolled<kBands>([&](int band) HALFULP_INLINE {
        // The first band also takes infinities and NaN, and the last one subnormals.
        const auto is_in = band == 0            ? hn::Ge(start, start_of(band))
                           : band == kBands - 1 ? hn::Le(start, start_of(band))
                                                : hn::Eq(start, start_of(band));
        sums[band] = hn::IfThenElse(is_in, sums[band] + weighted, sums[band]);
      });
    }
    Doubles upper = all(0);
    Doubles negated_lower = all(0);
    unrolled<kBands>([&](int band) HALFULP_INLINE {
      upper = upper + sums[band];
      negated_lower = negated_lower - sums[band];
    });
    // Exact bands give both bounds in one pass. Otherwise the negatives need a pass of their own.
    if (sign < 0) return {bounds[0], upper};
    bounds = {upper, negated_lower};
    if (total_weight <= kMostExactWeight) break;
  }
  return bounds;
}

HALFULP_END_SIMD
