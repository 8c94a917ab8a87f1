#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "cpu/simd/half.h"
#include "ops/pointwise/simd.h"

// The inner loops that read the tables of the half dtypes.
HALFULP_BEGIN_SIMD

// Lists first + i for each bit i of `lanes`, as far as `end`. Returns how many those are.
inline int list_lanes(uint64_t lanes, int first, int end, uint16_t* list) {
  int count = 0;
  for (; lanes != 0 && first + std::countr_zero(lanes) < end; lanes &= lanes - 1) {
    list[count++] = first + std::countr_zero(lanes);
  }
  return count;
}

// The time of a look-up goes into loads and stores, so x is read two elements at a time.
HWY_INLINE std::array<uint32_t, 2> load_pair(const uint16_t* x) {
  static_assert(std::endian::native == std::endian::little);
  uint32_t pair = 0;
  std::memcpy(&pair, x, sizeof(pair));
  return {pair & 0xFFFF, pair >> 16};
}

inline void look_up(const uint16_t* table, const uint16_t* x, uint16_t* y, int64_t count) {
  const hn::FixedTag<uint16_t, 8> d;
  int64_t i = 0;
  for (; i + 8 <= count; i += 8) {
    prefetch_ahead(x + i, y + i);
    auto values = hn::Zero(d);
#pragma GCC unroll 4
    for (int lane = 0; lane < 8; lane += 2) {
      const auto [first, second] = load_pair(x + i + lane);
      values = hn::InsertLane(values, lane, table[first]);
      values = hn::InsertLane(values, lane + 1, table[second]);
    }
    hn::StoreU(values, d, y + i);
  }
  for (; i < count; ++i) y[i] = table[x[i]];
}

// The entries for two vectors' worth of x: those at even and at odd places, or the two halves.
// Scalar loads beat gather instructions.
template <bool kAlternate, class D>
HWY_INLINE std::array<hn::Vec<D>, 2> load_entries(D d, const uint32_t* table, const uint16_t* x) {
  constexpr int kCount = hn::MaxLanes(D());
  if constexpr (kCount > 4) {
    const auto low = load_entries<kAlternate>(hn::Half<D>(), table, x);
    const auto high = load_entries<kAlternate>(hn::Half<D>(), table, x + kCount);
    if (kAlternate) return {hn::Combine(d, high[0], low[0]), hn::Combine(d, high[1], low[1])};
    return {hn::Combine(d, low[1], low[0]), hn::Combine(d, high[1], high[0])};
  } else {
    std::array<hn::Vec<D>, 2> entries;
    unrolled<8>([&](int i) HALFULP_INLINE {
      const uint32_t entry = table[load_pair(x + i / 2 * 2)[i % 2]];
      const int lane = kAlternate ? i / 2 : i % 4;
      auto& vector = entries[kAlternate ? i % 2 : i / 4];
      vector = lane == 0 ? hn::Set(d, entry) : hn::InsertLane(vector, lane, entry);
    });
    return entries;
  }
}

// Stores kLanes products, and returns a bit for each that is undecided.
template <class F>
HWY_INLINE uint64_t store_products(const uint32_t* table, const uint16_t* x, const uint16_t* from,
                                   uint16_t* to) {
  constexpr bool kIsBFloat16 = std::is_same_v<F, BFloat16>;
  const auto entries = load_entries<kIsBFloat16>(kU32, table, x);
  const Widened factors = load_widened<F>(from);
  const auto flag = hn::Set(kU32, pointwise::kInexactEntry);
  const auto is_inexact = [&]() HALFULP_INLINE {
    const auto [first, second] =
        std::array{hn::BitCast(kU16, entries[0]), hn::BitCast(kU16, entries[1])};
    return hn::TestBit(
        kIsBFloat16 ? detail::interleave_low(first, second) : hn::ConcatEven(kU16, second, first),
        splat(pointwise::kInexactEntry));
  };
  Halves results;
  Mask is_near_tie;
  if constexpr (kIsBFloat16) {
    // An inexact entry and the rounding leave a product less than 3 float32 steps from the real
    // one.
    Widened products;
    unrolled<2>([&](int i) HALFULP_INLINE {
      products[i] = factors[i] * hn::BitCast(kF32, hn::AndNot(flag, entries[i]));
    });
    results = narrow<F>(products);
    const Halves dropped =
        detail::interleave_low(hn::BitCast(kU16, products[0]), hn::BitCast(kU16, products[1]));
    // Adding 2 takes the five patterns round 0x8000 to the least five signed numbers.
    const Keys moved = as_signed(hn::Add(dropped, splat(2)));
    is_near_tie = hn::And(greater(as_signed(splat(0x8005)), moved), is_inexact());
  } else {
    // These products are all normal in float32. So those with the floats 3 steps to either side of
    // an inexact entry enclose the real one, even after their rounding.
    Widened smaller;
    Widened larger;
    unrolled<2>([&](int i) HALFULP_INLINE {
      const auto once = hn::And(entries[i], flag);
      const auto twice = hn::Add(once, once);
      smaller[i] = factors[i] * hn::BitCast(kF32, hn::Sub(entries[i], hn::ShiftLeft<2>(once)));
      larger[i] = factors[i] * hn::BitCast(kF32, hn::Add(entries[i], twice));
    });
    results = narrow<F>(smaller);
    is_near_tie = hn::Ne(results, narrow<F>(larger));
  }
  const Mask is_doubtful = hn::Or(is_near_tie, is_nan<F>(results));
  if (HWY_LIKELY(hn::AllFalse(kU16, is_doubtful))) {
    store(results, to);
    return 0;
  }
  // A NaN is the result if it came from the factor, or from an exact entry.
  const Mask is_open = hn::AndNot(is_nan<F>(load(from)), hn::And(is_doubtful, is_inexact()));
  store(with_canonical_nan<F>(results), to);
  return lane_bits(kU16, is_open);
}

template <class F>
int multiply_by_entries(const uint32_t* table, const uint16_t* x, const uint16_t* factors,
                        uint16_t* y, int count, uint16_t* open) {
  if (count < kLanes) {
    std::array<std::array<uint16_t, kLanes>, 4> padded{};
    auto& [points, weights, results, list] = padded;
    std::copy_n(x, count, points.begin());
    std::copy_n(factors, count, weights.begin());
    const int listed = multiply_by_entries<F>(table, points.data(), weights.data(), results.data(),
                                              kLanes, list.data());
    std::copy_n(results.begin(), count, y);
    return std::copy_if(list.begin(), list.begin() + listed, open,
                        [&](int i) { return i < count; }) -
           open;
  }
  int open_count = 0;
  int listed_until = 0;
  cover_with_vectors(count, [&](int64_t i) HALFULP_INLINE {
    prefetch_ahead(x + i, factors + i, y + i);
    const uint64_t lanes = store_products<F>(table, x + i, factors + i, y + i);
    if (HWY_UNLIKELY(lanes != 0)) {
      // The last vector may overlap the one before.
      const int first = std::max(static_cast<int>(i), listed_until);
      open_count += list_lanes(lanes >> (first - i), first, count, open + open_count);
      listed_until = static_cast<int>(i + kLanes);
    }
  });
  return open_count;
}

HALFULP_END_SIMD
