#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <span>
#include <type_traits>

#include "cpu/simd/bands.h"
#include "cpu/simd/bounds.h"
#include "cpu/simd/half.h"
#include "cpu/simd/rows.h"
#include "cpu/simd/sum_passes.h"
#include "cpu/simd/vector.h"
#include "cpu/slow_paths.h"
#include "cpu/terms.h"
#include "numeric/exact_sum.h"

// Exact sums of vectors, rounded once, in three tiers: bounds in float32, bounds in float64, and
// integers lane by lane. All of it needs RoundUpward.
HALFULP_BEGIN_SIMD

// A source tells a kernel how to load the terms that a Terms lists. The usual one loads each term's
// lanes from consecutive addresses. Others skip every second element, or zero some lanes.
struct BitsAt {
  // The number of terms is always a multiple of this, so loops for other counts are not compiled.
  static constexpr int kTermsAtOnce = 1;

  struct Term {
    int64_t offset;

    [[nodiscard]] HWY_INLINE Halves bits(const uint16_t* from) const { return load(from + offset); }
  };

  // Term j of the pass that starts at `first`.
  [[nodiscard]] static HWY_INLINE Term term(const Terms& terms, int64_t first, int64_t j) {
    return {terms.offsets[first + j]};
  }
};

// The usual source for a sum, whose terms also have a value as floats.
template <class F>
struct TermsAt : BitsAt {
  // Whether its sums may have weights, and a divisor other than 1. A source that has no use for one
  // of these sets it to false, and the loops that handle it are not compiled.
  static constexpr bool kHasWeights = true;
  static constexpr bool kHasDivisor = true;

  struct Term : BitsAt::Term {
    [[nodiscard]] HWY_INLINE Widened value(const uint16_t* from) const {
      if constexpr (std::is_same_v<F, BFloat16>) return widen<F>(bits(from));
      // All terms share this pointer to the vector's upper half, which saves an addition for each.
      const uint16_t* upper = from + kLanes / 2;
      return {load_floats<F>(from + offset), load_floats<F>(opaque(upper) + offset)};
    }
  };

  [[nodiscard]] static HWY_INLINE Term term(const Terms& terms, int64_t first, int64_t j) {
    return {BitsAt::term(terms, first, j)};
  }
};

// A sum of one term: -0 becomes +0, and a NaN the canonical one.
template <class F>
HWY_INLINE Halves sum_of_one(Halves x) {
  if constexpr (Half<F>) {
    return with_canonical_nan<F>(hn::IfThenZeroElse(hn::Eq(x, splat(F::kSign)), x));
  } else {  // The vector holds half as many float32s.
    const auto bits = hn::BitCast(kU32, x);
    const auto is_nan = hn::RebindMask(kU32, hn::IsNaN(hn::BitCast(kF32, x)));
    const auto number = hn::IfThenZeroElse(hn::Eq(bits, hn::Set(kU32, F::kSign)), bits);
    return hn::BitCast(kU16, hn::IfThenElse(is_nan, hn::Set(kU32, F::kNaN), number));
  }
}

// A sum of one term over a divisor of at most kSmallDivisor.
template <class F>
HWY_INLINE Halves quotient_of_one(Halves x, Floats divisor) {
  const Widened term = widen<F>(sum_of_one<F>(x));
  return narrow<F>({hn::Div(term[0], divisor), hn::Div(term[1], divisor)});
}

// Returns the rounded bounds where they agree, and exact(lane) in the other lanes.
template <class Exact>
HWY_INLINE Halves settle(const Rounded& rounded, const Exact& exact) {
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

// Two halves need no bounds. If their sum in float32 is inexact, the smaller is under a quarter of
// an ulp of the larger, which is then the answer however the float32 was rounded.
template <class F>
HWY_INLINE Halves sum_of_two(const Widened& a, const Widened& b) {
  return sum_of_one<F>(narrow<F>({hn::Add(a[0], b[0]), hn::Add(a[1], b[1])}));
}

template <class F, class Source>
HWY_NOINLINE uint16_t sum_exactly(const Terms& terms, const Source& source, const uint16_t* from,
                                  int lane) {
  ExactSum<F> sum;
  for (int64_t j = 0; j < terms.count; ++j) {
    std::array<uint16_t, kLanes> term;
    store(source.term(terms, 0, j).bits(from), term.data());
    sum.add(term[lane], static_cast<int64_t>(terms.weight(j)));
  }
  return sum.round({&terms.divisor, 1});
}

template <class F, class Source>
HWY_NOINLINE void narrow_by_bands(const Terms& terms, const Source& source, const uint16_t* from,
                                  Bounds<double>& sum) {
  count_slow_path(SlowPath::kBandedSum, kLanes);
  unrolled<4>([&](int i) HALFULP_INLINE {
    const auto bounds = bound_in_bands<F>(terms, [&](int64_t j) HALFULP_INLINE {
      return to_doubles(widen<F>(source.term(terms, 0, j).bits(from))[i / 2])[i % 2];
    });
    sum.upper[i] = bounds[0];
    sum.negated_lower[i] = bounds[1];
  });
}

}  // namespace detail

// Computes one vector of sums that the bounds in float32 did not decide.
template <class F, class Source>
HWY_NOINLINE Halves sum_in_doubles(const Terms& terms, const Source& source, const uint16_t* from) {
  const auto round = [&](Bounds<double>& bounds) HALFULP_INLINE {
    if (terms.divisor != 1) bounds.divide(static_cast<double>(terms.divisor));
    return round_carefully<F>(bounds);
  };
  count_slow_path(SlowPath::kDoubleSum, kLanes);
  auto sum = Bounds<double>::zero();
  for (int64_t j = 0; j < terms.count; ++j) {
    sum.add(widen<F>(source.term(terms, 0, j).bits(from)), all(terms.weight(j)));
  }
  Rounded rounded = round(sum);
  if constexpr (std::is_same_v<F, BFloat16>) {  // Float16 has only one band.
    if (std::popcount(rounded.unsettled_lanes()) > 1) {
      Bounds<double> narrower;
      detail::narrow_by_bands<F>(terms, source, from, narrower);
      rounded = round(narrower);
    }
  }
  return settle(rounded,
                [&](int lane) { return detail::sum_exactly<F>(terms, source, from, lane); });
}

// Computes rows of exact sums, each rounded once.
template <class F, class Source>
HWY_NOINLINE void sum_rows(const Terms& terms, const Source& source, const Rows& rows) {
  if (terms.count == 0) return clear_rows(rows);
  const auto first = source.term(terms, 0, 0);
  if constexpr (Source::kTermsAtOnce == 1) {
    if (terms.count == 1 && terms.divisor == 1) {
      return map_rows(rows, [=](const uint16_t* from)
                                HALFULP_INLINE { return sum_of_one<F>(first.bits(from)); });
    }
  }
  if (terms.count == 2 && terms.divisor == 1) {
    const auto last = source.term(terms, 0, 1);
    return map_rows(rows, [=](const uint16_t* from) HALFULP_INLINE {
      return detail::sum_of_two<F>(first.value(from), last.value(from));
    });
  }
  if constexpr (Source::kHasWeights) {
    if (terms.count == 1 && terms.weights == nullptr && terms.divisor <= kSmallDivisor) {
      const Floats divisor = hn::Set(kF32, static_cast<float>(terms.divisor));
      return map_rows(rows, [=](const uint16_t* from) HALFULP_INLINE {
        return quotient_of_one<F>(first.bits(from), divisor);
      });
    }
  }
  for_each_grid(rows, [&](const Grid& grid) {
    sum_in_floats<F>(terms, source, grid, [&](const uint16_t* from, uint16_t* to) {
      store(sum_in_doubles<F>(terms, source, from), to);
    });
  });
}

// These are compiled once, in simd_sum.cc.
extern template Halves sum_in_doubles<Float16>(const Terms&, const TermsAt<Float16>&,
                                               const uint16_t*);
extern template Halves sum_in_doubles<BFloat16>(const Terms&, const TermsAt<BFloat16>&,
                                                const uint16_t*);
extern template void sum_into_buffer(const Terms&, const TermsAt<Float16>&, const Grid&);
extern template void sum_into_buffer(const Terms&, const TermsAt<BFloat16>&, const Grid&);
extern template void sum_rows<Float16>(const Terms&, const TermsAt<Float16>&, const Rows&);
extern template void sum_rows<BFloat16>(const Terms&, const TermsAt<BFloat16>&, const Rows&);

HALFULP_END_SIMD
