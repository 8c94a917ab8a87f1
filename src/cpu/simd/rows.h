#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "cpu/function_ref.h"
#include "cpu/simd/vector.h"
#include "cpu/terms.h"

// The loops of the kernels that work on Rows. The time of these kernels follows their count of
// instructions, so each loop moves two pointers and has its few terms unrolled. A result with more
// terms is made in passes.
HALFULP_BEGIN_SIMD

// The most vectors that go through the passes together.
inline constexpr int64_t kChunk = 64;

// Whole vectors of results, and where their sources are.
struct Grid {
  const uint16_t* from;
  uint16_t* to;
  Steps inner;
  Steps outer;
  Prefetcher* ahead;
  bool streams = false;

  [[nodiscard]] HWY_INLINE int64_t size() const { return inner.count * outer.count; }

  // into() gives this grid with its results in a buffer, and out_of() with its sources there. The
  // buffer has `each` halves for a vector.
  [[nodiscard]] HWY_INLINE Grid into(uint16_t* buffer, int64_t each) const {
    return {from,
            buffer,
            {inner.count, inner.from, each},
            {outer.count, outer.from, inner.count * each},
            ahead};
  }
  [[nodiscard]] HWY_INLINE Grid out_of(const uint16_t* buffer, int64_t each) const {
    return {buffer,
            to,
            {inner.count, each, inner.to},
            {outer.count, inner.count * each, outer.to},
            ahead};
  }
};

// Calls visit(from, to) for each vector, in order. kTerms is how many vectors a call loads, which
// sets how much is prefetched at each step. Stores may alias anything, so what `visit` reads should
// be in local variables.
template <int kTerms, class Visit>
HWY_INLINE void for_each_vector(const Grid& grid, const Visit& visit) {
  constexpr int kLines =
      std::clamp<int>((kTerms + 2) * sizeof(Halves) / kCacheLine, 1, sizeof(Halves) / 8);
  Prefetcher::Cursor ahead = grid.ahead->take(grid.size(), kLines);
  const int64_t from_step = grid.inner.from;
  const int64_t to_step = grid.inner.to;
  for (int64_t row = 0; row < grid.outer.count; ++row) {
    const uint16_t* from = grid.from + row * grid.outer.from;
    uint16_t* to = grid.to + row * grid.outer.to;
    int64_t left = grid.inner.count;
    do {
      ahead.step<kLines>();
      visit(opaque(from), opaque(to));
      from += from_step;
      to += to_step;
    } while (--left != 0);
  }
  grid.ahead->give_back(ahead);
}

// Calls visit(grid) for grids of at most kChunk vectors, which cover the rows. The last vector of a
// ragged row overlaps the one before it.
void for_each_grid(const Rows& rows, FunctionRef<void(const Grid&)> visit);

// Fills the rows' results with zeros.
void clear_rows(const Rows& rows);

// Stores compute(from) as each vector of results.
template <class Compute>
HWY_INLINE void map_rows(const Rows& rows, const Compute& shared_compute) {
  for_each_grid(rows, [&](const Grid& grid) {
    const Compute compute = shared_compute;
    const bool streams = grid.streams;
    for_each_vector<1>(grid, [&](const uint16_t* from, uint16_t* to)
                                 HALFULP_INLINE { store(compute(from), to, streams); });
  });
}

// Calls visit(make(0), make(1), ...), whose arguments the compiler keeps in registers more readily
// than an array's elements.
template <int kCount, class Make, class Visit>
HWY_INLINE void with_each(const Make& make, const Visit& visit) {
  [&]<int... kIndex>(std::integer_sequence<int, kIndex...>) HALFULP_INLINE {
    visit(make(kIndex)...);
  }
  (std::make_integer_sequence<int, kCount>());
}

HALFULP_END_SIMD
