#pragma once

#include <array>
#include <cstdint>

#include "cpu/simd/vector.h"
#include "cpu/terms.h"

HALFULP_BEGIN_SIMD

// Vectors that go through a list of terms together. That hides the latency of each one's chain,
// and shares out the cost of the loop. Their accumulators must fit the registers.
inline constexpr size_t kBatch = HALFULP_AVX512 || HWY_ARCH_ARM ? 4 : 2;

// One vector of results, as offsets.
struct Spot {
  int64_t from;
  int64_t to;
};

// Goes through the vectors of some rows in order. The last of a row may overlap the one before it.
class RowCursor {
 public:
  explicit HWY_INLINE RowCursor(const Rows& rows)
      : rows_(rows.merged()), left_(rows_.count * ((rows_.length + kLanes - 1) / kLanes)) {}

  [[nodiscard]] HWY_INLINE bool done() const { return left_ == 0; }

  // Calls visit(array of spots) while any are left and it returns true.
  template <class Visit>
  HWY_INLINE void while_batches(const Visit& visit) {
    Prefetcher::Cursor ahead = *rows_.ahead;
    bool going = true;
    while (going && left_ >= static_cast<int64_t>(kBatch)) {
      ahead.advance(kBatch);
      going = visit(take<kBatch>());
    }
    while (going && left_ > 0) {
      ahead.advance(1);
      going = visit(take<1>());
    }
    *rows_.ahead = ahead;
  }

 private:
  template <size_t kCount>
  HWY_INLINE std::array<Spot, kCount> take() {
    std::array<Spot, kCount> spots;
    const int64_t last = rows_.length - kLanes;
#pragma GCC unroll 4
    for (Spot& spot : spots) {
      if (lane_ < last) {
        spot = {row_.from + lane_, row_.to + lane_};
        lane_ += kLanes;
      } else {
        spot = {row_.from + last, row_.to + last};
        row_ = {row_.from + rows_.from_stride, row_.to + rows_.to_stride};
        lane_ = 0;
      }
    }
    left_ -= kCount;
    return spots;
  }

  Rows rows_;
  Spot row_{};
  int64_t lane_ = 0;
  int64_t left_;
};

template <class Visit>
HWY_INLINE void for_each_batch(const Rows& rows, const Visit& visit) {
  RowCursor(rows).while_batches([&](const auto& spots) HALFULP_INLINE {
    visit(spots);
    return true;
  });
}

// For kernels too light to gain from batches: to[spot.to] = compute(spot.from).
template <class Compute>
HWY_NOINLINE void map_rows(const Rows& shared_rows, uint16_t* to, const Compute compute) {
  const Rows rows = shared_rows.merged();
  Prefetcher::Cursor ahead = *rows.ahead;
  for (int64_t row = 0, from = 0; row < rows.count;
       ++row, from += rows.from_stride, to += rows.to_stride) {
    cover_with_vectors(rows.length, [&](int64_t i) HALFULP_INLINE {
      ahead.advance(1);
      store(compute(from + i), to + i);
    });
  }
  *rows.ahead = ahead;
}

HALFULP_END_SIMD
