#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <type_traits>

#include "cpu/float_mode.h"
#include "cpu/simd/bands.h"
#include "cpu/simd/double_sums.h"
#include "cpu/simd/formats.h"
#include "cpu/simd/sum.h"

// Exact sums of float32, rounded once. Lengths and offsets count in halves, so a vector holds
// kLanes / 2 sums. A source(terms, from, j) loads term j of a vector. The floating-point mode must
// be the default, and a divisor must be below kLargestLateDivisor.
HALFULP_BEGIN_SIMD

// The usual source.
struct FloatsAt {
  HWY_INLINE Floats operator()(const Terms& terms, const uint16_t* from, int64_t j) const {
    return hn::BitCast(kF32, load(from + terms.offsets[j]));
  }
};

namespace detail {

using DoublePair = std::array<Doubles, 2>;

template <class Source>
HWY_INLINE DoublePair widened_term(const Source& source, const Terms& terms, const uint16_t* from,
                                   int64_t j) {
  // Two loads that convert take fewer instructions than splitting one vector.
  if constexpr (std::is_same_v<Source, FloatsAt>) {
    return load_doubles<Float32>(reinterpret_cast<const uint32_t*>(from + terms.offsets[j]));
  } else {
    return to_doubles(source(terms, from, j));
  }
}

// Turns sums into results.
class FloatQuotient {
 public:
  HWY_INLINE explicit FloatQuotient(int64_t divisor)
      : divides_(!std::has_single_bit(static_cast<uint64_t>(divisor))),
        by_(divides_ ? static_cast<double>(divisor) : 1 / static_cast<double>(divisor)) {}

  HWY_INLINE Words operator()(Doubles first, Doubles second) const {
    const Floats quotients = divides_ ? to_floats(first / all(by_), second / all(by_))
                                      : to_floats(first * all(by_), second * all(by_));
    return hn::BitCast(kU32, with_canonical_nan(quotients));
  }

 private:
  bool divides_;
  double by_;
};

// Adds kCount terms from `first` on, times `sign`, to the sums of the terms before them.
template <int kCount, class Source>
HWY_NOINLINE void add_pass(Terms terms, int64_t first, const Source source, const Grid& grid,
                           double sign, DoublePair* sums) {
  std::array<Doubles, kCount> factors;
  unrolled<kCount>([&](int j) HALFULP_INLINE { factors[j] = all(sign * terms.weight(first + j)); });
  for_each_vector<kCount>(grid, [&](const uint16_t* from, uint16_t*) HALFULP_INLINE {
    Doubles low = first == 0 ? all(0) : (*sums)[0];
    Doubles high = first == 0 ? all(0) : (*sums)[1];
    unrolled<kCount>([&](int j) HALFULP_INLINE {
      const DoublePair term = widened_term(source, terms, from, first + j);
      low = hn::MulAdd(term[0], factors[j], low);
      high = hn::MulAdd(term[1], factors[j], high);
    });
    (*sums)[0] = low;
    (*sums++)[1] = high;
  });
}

// Adds each vector's terms times `sign` in doubles, rounding upward. Returns whether that was
// exact. A pass of a few terms reads a few streams, and its additions need not wait for each other.
template <class Source>
HWY_NOINLINE bool add_upward(const Terms& terms, const Source& source, const Grid& grid,
                             double sign, DoublePair* sums) {
  constexpr int kMost = 5;
  const WatchedRounding watch(Direction::kUp);
  for (int64_t first = 0; first < terms.count; first += kMost) {
    with_count<1, kMost, 1>(terms.count - first, [&](auto count) HALFULP_INLINE {
      add_pass<count>(terms, first, source, grid, sign, sums);
    });
  }
  return watch.was_exact();
}

template <class Source>
HWY_NOINLINE void narrow_by_bands(const Terms& terms, const Source& source, const uint16_t* from,
                                  DoublePair& upper, DoublePair& negated_lower) {
  count_slow_path(SlowPath::kBandedSum, kLanes / 2);
  const RoundUpward mode;
  unrolled<2>([&](int i) HALFULP_INLINE {
    const auto bounds = bound_in_bands<Float32>(
        terms, [&](int64_t j) HALFULP_INLINE { return to_doubles(source(terms, from, j))[i]; });
    upper[i] = bounds[0];
    negated_lower[i] = bounds[1];
  });
}

// Stores a vector of sums that were not exact in doubles.
template <class Source>
HWY_NOINLINE void store_inexact(const Terms& terms, const Source& source, const uint16_t* from,
                                DoublePair& upper, DoublePair& negated_lower, uint32_t* results) {
  const FloatQuotient quotient(terms.divisor);
  const auto store_and_compare = [&]() HALFULP_INLINE {
    const DoublePair first = ends_of(upper[0], negated_lower[0]);
    const DoublePair second = ends_of(upper[1], negated_lower[1]);
    const Words high = quotient(first[1], second[1]);
    hn::StoreU(high, kU32, results);
    return lane_bits(kU32, hn::Ne(quotient(first[0], second[0]), high));
  };
  uint64_t open = store_and_compare();
  if (std::popcount(open) > 1) {
    narrow_by_bands(terms, source, from, upper, negated_lower);
    open = store_and_compare();
  }
  for (; open != 0; open &= open - 1) {
    const int lane = std::countr_zero(open);
    ExactSum<Float32> sum;
    for (int64_t j = 0; j < terms.count; ++j) {
      std::array<uint32_t, kLanes / 2> term;
      hn::StoreU(hn::BitCast(kU32, source(terms, from, j)), kU32, term.data());
      sum.add(term[lane], static_cast<int64_t>(terms.weight(j)));
    }
    results[lane] = sum.round({&terms.divisor, 1});
    count_slow_path(SlowPath::kExactSum);
  }
}

}  // namespace detail

template <class Source>
HWY_NOINLINE void sum_float_rows(const Terms& terms, const Source& source, const Rows& rows) {
  if (terms.count == 0) return clear_rows(rows);
  // In these three cases, one operation on floats rounds once. A divisor of 1 rules out weights.
  const auto map = [&](const auto& compute) HALFULP_INLINE {
    map_rows(rows, [=](const uint16_t* from) HALFULP_INLINE {
      const auto term = [&](int64_t j) HALFULP_INLINE { return source(terms, from, j); };
      // Adding +0 makes an exact zero +0.
      return hn::BitCast(kU16, with_canonical_nan(compute(term(0) + hn::Zero(kF32), term)));
    });
  };
  if (terms.count == 1 && terms.divisor == 1) {
    return map([](Floats first, const auto& /*term*/) HALFULP_INLINE { return first; });
  }
  if (terms.count == 2 && terms.divisor == 1) {
    return map([](Floats first, const auto& term) HALFULP_INLINE { return first + term(1); });
  }
  if (terms.count == 1 && terms.weights == nullptr && terms.divisor <= 1 << 24) {
    const Floats divisor = hn::Set(kF32, static_cast<float>(terms.divisor));
    return map([=](Floats first, const auto& /*term*/) HALFULP_INLINE { return first / divisor; });
  }
  for_each_grid(rows, [&](const Grid& grid) {
    std::array<detail::DoublePair, kChunk> upper;
    std::array<detail::DoublePair, kChunk> negated_lower;
    int i = 0;
    if (HWY_LIKELY(detail::add_upward(terms, source, grid, 1, upper.data()))) {
      const detail::FloatQuotient quotient(terms.divisor);
      const bool streams = grid.streams;
      return for_each_vector<1>(grid, [&](const uint16_t*, uint16_t* to) HALFULP_INLINE {
        store(hn::BitCast(kU16, quotient(upper[i][0], upper[i][1])), to, streams);
        ++i;
      });
    }
    count_slow_path(SlowPath::kDoubleSum, grid.size() * kLanes / 2);
    detail::add_upward(terms, source, grid, -1, negated_lower.data());
    for_each_vector<1>(grid, [&](const uint16_t* from, uint16_t* to) HALFULP_INLINE {
      detail::store_inexact(terms, source, from, upper[i], negated_lower[i],
                            reinterpret_cast<uint32_t*>(to));
      ++i;
    });
  });
}

// This is compiled once, in simd_sum.cc.
extern template void sum_float_rows(const Terms&, const FloatsAt&, const Rows&);

HALFULP_END_SIMD
