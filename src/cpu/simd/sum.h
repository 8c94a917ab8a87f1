#pragma once

#include <array>
#include <bit>
#include <cstdint>

#include "cpu/simd/bounds.h"
#include "cpu/simd/half.h"
#include "cpu/simd/rows.h"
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
  const uint16_t* data;

  // The source whose origin is term j, which is at this offset.
  [[nodiscard]] HWY_INLINE TermsAt term(int64_t /*j*/, int64_t offset) const {
    return {data + offset};
  }
  [[nodiscard]] HWY_INLINE Halves bits(int64_t from) const { return load(data + from); }
  [[nodiscard]] HWY_INLINE Widened widened(int64_t from) const {
    return load_widened<F>(data + from);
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

// Two halves need no bounds. If their sum in float32 is inexact, the smaller is under a quarter of
// an ulp of the larger, which is then the answer however the float32 was rounded.
template <class F>
HWY_INLINE Halves sum_of_two(const Widened& a, const Widened& b) {
  return sum_of_one<F>(narrow<F>({hn::Add(a[0], b[0]), hn::Add(a[1], b[1])}));
}

template <class Real, size_t kCount, class Source>
HWY_INLINE std::array<Bounds<Real>, kCount> bound_sums(const Terms& terms, const Source& source,
                                                       const std::array<Spot, kCount>& spots) {
  std::array<Bounds<Real>, kCount> sums;
  const auto for_each_sum = [&](const auto& update) HALFULP_INLINE {
#pragma GCC unroll 4
    for (size_t i = 0; i < kCount; ++i) update(sums[i], spots[i].from);
  };
  for_each_sum([](Bounds<Real>& sum, int64_t) HALFULP_INLINE { sum = Bounds<Real>::zero(); });
  const auto add_terms = [&](const auto& add) HALFULP_INLINE {
    int64_t j = 0;
    do {
      const auto term = source.term(j, terms.offsets[j]);
      for_each_sum([&](Bounds<Real>& sum, int64_t from)
                       HALFULP_INLINE { add(sum, term.widened(from), j); });
    } while (++j < terms.count);
  };
  if (terms.weights == nullptr) {
    add_terms([](Bounds<Real>& sum, const Widened& term, int64_t)
                  HALFULP_INLINE { sum.add(term); });
  } else {
    add_terms([&](Bounds<Real>& sum, const Widened& term, int64_t j)
                  HALFULP_INLINE { sum.add(term, static_cast<Real>(terms.weights[j])); });
  }
  return sums;
}

// The sums that the first tier leaves to the second. Listing them keeps its loop free of calls,
// which would cost it its vector registers.
struct OpenSums {
  std::array<Spot, 32> spots;
  size_t count = 0;
};

// Goes on until the rows end or the list is full.
template <class F, class Source>
HWY_NOINLINE void sum_in_floats(const Terms& shared_terms, const Source source,
                                RowCursor& shared_cursor, uint16_t* to, OpenSums& open) {
  // Stores may alias anything, so only copies can stay in registers.
  const Terms terms = shared_terms;
  RowCursor cursor = shared_cursor;
  const bool is_power_of_two = (terms.divisor & (terms.divisor - 1)) == 0;
  const auto divisor = static_cast<float>(terms.divisor);
  const float reciprocal = 1 / divisor;
  size_t count = 0;
  cursor.while_batches([&]<size_t kCount>(const std::array<Spot, kCount>& spots) HALFULP_INLINE {
    auto sums = bound_sums<float>(terms, source, spots);
    if (!is_power_of_two) {
      for (Bounds<float>& sum : sums) sum.divide_quickly(divisor, reciprocal);
    } else if (terms.divisor != 1) {
      for (Bounds<float>& sum : sums) sum.multiply(reciprocal);
    }
#pragma GCC unroll 4
    for (size_t i = 0; i < kCount; ++i) {
      const Rounded rounded = round_quickly<F>(sums[i]);
      store(rounded.upper, to + spots[i].to);
      if (HWY_UNLIKELY(!rounded.all_settled_numbers<F>())) open.spots[count++] = spots[i];
    }
    return count + kBatch <= open.spots.size();
  });
  open.count = count;
  shared_cursor = cursor;
}

template <class F, class Source>
HWY_NOINLINE uint16_t sum_exactly(const Terms& terms, const Source& source, int64_t from,
                                  int lane) {
  ExactSum<F> sum;
  for (int64_t j = 0; j < terms.count; ++j) {
    std::array<uint16_t, kLanes> term;
    store(source.term(j, terms.offsets[j]).bits(from), term.data());
    sum.add(term[lane], terms.weights == nullptr ? 1 : static_cast<int64_t>(terms.weights[j]));
  }
  return sum.round({&terms.divisor, 1});
}

template <class F, class Source>
HWY_NOINLINE void sum_in_doubles(const Terms& terms, const Source& source, Spot spot,
                                 uint16_t* to) {
  const auto exactly = [&](int lane) { return sum_exactly<F>(terms, source, spot.from, lane); };
  Bounds<double> sum = bound_sums<double>(terms, source, std::array{spot})[0];
  if (terms.divisor != 1) sum.divide(static_cast<double>(terms.divisor));
  store(settle<F>(sum, exactly), to + spot.to);
}

}  // namespace detail

template <class F, class Source>
HWY_INLINE void sum_rows(const Terms& terms, const Source source, const Rows& rows, uint16_t* to) {
  if (terms.count == 0)
    return map_rows(rows, to, [](int64_t) HALFULP_INLINE { return hn::Zero(kU16); });
  if (terms.count <= 2 && terms.divisor == 1) {
    const auto first = source.term(0, terms.offsets[0]);
    const auto last = source.term(terms.count - 1, terms.offsets[terms.count - 1]);
    const auto one = [first](int64_t from)
                         HALFULP_INLINE { return sum_of_one<F>(first.bits(from)); };
    const auto two = [first, last](int64_t from) HALFULP_INLINE {
      return detail::sum_of_two<F>(first.widened(from), last.widened(from));
    };
    return terms.count == 1 ? map_rows(rows, to, one) : map_rows(rows, to, two);
  }
  if (!terms.try_float) {
    return for_each_batch(rows, [&](const auto& spots) {
      for (const Spot& spot : spots) detail::sum_in_doubles<F>(terms, source, spot, to);
    });
  }
  RowCursor cursor(rows);
  detail::OpenSums open;
  while (!cursor.done()) {
    detail::sum_in_floats<F>(terms, source, cursor, to, open);
    if (open.count > 0)
      count_slow_path(SlowPath::kDoubleSum, kLanes * static_cast<int64_t>(open.count));
    for (size_t i = 0; i < open.count; ++i)
      detail::sum_in_doubles<F>(terms, source, open.spots[i], to);
  }
}

HALFULP_END_SIMD
