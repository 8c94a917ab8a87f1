#pragma once

#include <bit>
#include <cstdint>

#include "cpu/product/simd_pack.h"

// From sums to results. The counts are multiples of the rounding step, or for bound_below, of
// kWidth.
HALFULP_BEGIN_SIMD

template <class F>
void scale_and_add(double* sums, int64_t count, double alpha, double beta, const void* addends) {
  const Doubles alphas = hn::Set(kF64, alpha);
  const Doubles betas = hn::Set(kF64, beta);
  for (int64_t i = 0; i < count; i += kStep) {
    std::array<Doubles, 2> added{hn::Zero(kF64), hn::Zero(kF64)};
    if (addends != nullptr) added = load_doubles<F>(static_cast<const BitsOf<F>*>(addends) + i);
    unrolled<2>([&](int half) HALFULP_INLINE {
      double* at = sums + i + half * kWidth;
      hn::Store(hn::MulAdd(alphas, hn::Load(kF64, at), hn::Mul(betas, added[half])), kF64, at);
    });
  }
}

inline void bound_below(const double* upper, int64_t count, double row_error,
                        const double* column_norms, double relative_error, double* lower) {
  const Doubles row = hn::Set(kF64, row_error);
  const Doubles relative = hn::Set(kF64, relative_error);
  // An infinite sum is its own lower bound, which a finite error leaves it.
  const Doubles finite = hn::Set(kF64, 0x1p1000);
  for (int64_t i = 0; i < count; i += kWidth) {
    const Doubles x = hn::Load(kF64, upper + i);
    const Doubles error = hn::MulAdd(row, hn::Load(kF64, column_norms + i),
                                     hn::Mul(relative, hn::Min(hn::Abs(x), finite)));
    hn::Store(hn::Sub(x, error), kF64, lower + i);
  }
}

// One vector of results, with +0 for any zero and the canonical NaN.
template <class F>
HWY_INLINE auto round_vector(const double* from) {
  if constexpr (Half<F>) {
    const auto quarter = [&](int i) HALFULP_INLINE {
      return round_to_odd(hn::Load(kF64, from + i * kWidth));
    };
    const Halves x = narrow<F, Order::kMemory>(
        {to_floats(quarter(0), quarter(1)), to_floats(quarter(2), quarter(3))});
    return with_canonical_nan<F>(hn::IfThenZeroElse(hn::Eq(x, splat(F::kSign)), x));
  } else {
    const Floats x = to_floats(hn::Load(kF64, from), hn::Load(kF64, from + kWidth));
    return hn::IfThenElse(hn::RebindMask(kU32, hn::IsNaN(x)), hn::Set(kU32, F::kNaN),
                          hn::BitCast(kU32, hn::Add(x, hn::Zero(kF32))));
  }
}

template <class F>
int64_t round_sums(const double* upper, const double* lower, int64_t count, void* results,
                   int32_t* undecided) {
  constexpr hn::ScalableTag<BitsOf<F>> kBits;
  constexpr int64_t kAtOnce = hn::MaxLanes(kBits);
  int64_t listed = 0;
  for (int64_t i = 0; i < count; i += kAtOnce) {
    const auto rounded = round_vector<F>(upper + i);
    hn::StoreU(rounded, kBits, static_cast<BitsOf<F>*>(results) + i);
    if (lower == nullptr) continue;
    const auto same = hn::Eq(rounded, round_vector<F>(lower + i));
    if (hn::AllTrue(kBits, same)) [[likely]]
      continue;
    for (uint64_t bits = lane_bits(kBits, hn::Not(same)); bits != 0; bits &= bits - 1) {
      undecided[listed++] = static_cast<int32_t>(i + std::countr_zero(bits));
    }
  }
  return listed;
}

HALFULP_END_SIMD
