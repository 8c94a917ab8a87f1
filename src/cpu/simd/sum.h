#pragma once

#include <array>
#include <bit>
#include <cstdint>

#include "cpu/simd/bounds.h"
#include "cpu/simd/half.h"
#include "cpu/simd/vector.h"
#include "cpu/slow_paths.h"
#include "cpu/terms.h"
#include "numeric/exact_sum.h"

// Exact sums of vectors, rounded once, in three tiers: bounds in float32, bounds in float64, and
// integers lane by lane. All of it needs RoundUpward.
HALFULP_BEGIN_SIMD

// The usual source of terms. Another may, for one, zero some lanes.
template <class F>
struct TermsAt {
  const uint16_t* origin;

  [[nodiscard]] HWY_INLINE Halves bits(const Terms& terms, int64_t j) const {
    return load(origin + terms.offsets[j]);
  }
  [[nodiscard]] HWY_INLINE Widened widened(const Terms& terms, int64_t j) const {
    return load_widened<F>(origin + terms.offsets[j]);
  }
};

// A sum of one term: -0 becomes +0, and a NaN the canonical one.
template <class F>
HWY_INLINE Halves sum_of_one(Halves x) {
  return with_canonical_nan<F>(hn::IfThenZeroElse(hn::Eq(x, splat(F::kSign)), x));
}

// The rounded bounds, with exact(lane) in each lane that they leave open.
template <class F, class Exact>
HWY_INLINE Halves settle(const Bounds<double>& bounds, const Exact& exact) {
  const Rounded rounded = round_carefully<F>(bounds);
  uint64_t open = rounded.unsettled_lanes();
  if (HWY_LIKELY(open == 0)) return rounded.upper;
  count_slow_path(SlowPath::kExactSum, std::popcount(open));
  std::array<uint16_t, kLanes> results;
  store(rounded.upper, results.data());
  for (; open != 0; open &= open - 1) {
    const int lane = std::countr_zero(open);
    results[lane] = exact(lane);
  }
  return load(results.data());
}

namespace detail {

template <class Real, class Source>
HWY_INLINE Bounds<Real> bound_terms(const Terms& terms, const Source& source) {
  auto bounds = Bounds<Real>::zero();
  if (terms.weights == nullptr) {
    for (int64_t j = 0; j < terms.count; ++j) bounds.add(source.widened(terms, j));
  } else {
    for (int64_t j = 0; j < terms.count; ++j) {
      bounds.add(source.widened(terms, j), static_cast<Real>(terms.weights[j]));
    }
  }
  return bounds;
}

template <class F, class Source>
HWY_NOINLINE uint16_t sum_lane(const Terms& terms, Source source, int lane) {
  ExactSum<F> sum;
  for (int64_t j = 0; j < terms.count; ++j) {
    std::array<uint16_t, kLanes> term;
    store(source.bits(terms, j), term.data());
    sum.add(term[lane], terms.weights == nullptr ? 1 : static_cast<int64_t>(terms.weights[j]));
  }
  return sum.round({&terms.divisor, 1});
}

template <class F, class Source>
HWY_NOINLINE Halves sum_in_doubles(const Terms& terms, Source source) {
  if (terms.try_float) count_slow_path(SlowPath::kDoubleSum, kLanes);
  auto bounds = bound_terms<double>(terms, source);
  if (terms.divisor != 1) bounds.divide(static_cast<double>(terms.divisor));
  return settle<F>(bounds, [&](int lane) { return sum_lane<F>(terms, source, lane); });
}

}  // namespace detail

template <class F, class Source>
HWY_INLINE Halves sum_terms(const Terms& terms, const Source& source) {
  if (terms.count == 1 && terms.divisor == 1) return sum_of_one<F>(source.bits(terms, 0));
  if (HWY_LIKELY(terms.try_float)) {
    auto bounds = detail::bound_terms<float>(terms, source);
    if (terms.reciprocal == 0) {
      bounds.divide(terms.float_divisor);
    } else if (terms.divisor != 1) {
      bounds.multiply(terms.reciprocal);
    }
    const Rounded rounded = round_quickly<F>(bounds);
    if (HWY_LIKELY(rounded.settled())) return with_canonical_nan<F>(rounded.upper);
  }
  return detail::sum_in_doubles<F>(terms, source);
}

HALFULP_END_SIMD
