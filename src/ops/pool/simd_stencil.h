#pragma once

#include <array>
#include <cstdint>

#include "cpu/simd/half.h"
#include "cpu/simd/rows.h"
#include "cpu/simd/sum.h"
#include "cpu/simd/vector.h"
#include "ops/pool/cpu_stencils.h"
#include "ops/pool/cpu_tile.h"

// Pooling kernels that go through each result's stencil.
HALFULP_BEGIN_SIMD

// Calls compute(stencil, code, rows, offset in tile.in, offset in tile.out) for each run of each
// row. With kCopyRepeats, results that equal earlier ones are copied instead.
template <bool kCopyRepeats, class Compute>
HWY_INLINE void for_each_run(const PoolTile& tile, const Stencils& stencils,
                             const Compute& compute) {
  const Index3 stride = tile.out.stride;
  const auto copy_back = [&](int64_t to, int64_t count, int64_t step, int64_t distance) {
    uint16_t* out = tile.out.data + to;
    // Results side by side that all repeat are copies of the one before the first.
    map_rows({count, tile.lanes, step == distance ? 0 : step, step, tile.ahead}, out,
             [twin = out - distance](int64_t from) HALFULP_INLINE { return load(twin + from); });
  };
  for (int64_t d = 0; d < tile.results[0].size(); ++d) {
    for (int64_t h = 0; h < tile.results[1].size(); ++h) {
      const StencilPlace slice = stencils.places(0)[d];
      const StencilPlace row = stencils.places(1)[h];
      const int64_t out = dot({d, h, 0}, stride);
      if (kCopyRepeats && (row.repeats || slice.repeats)) {
        copy_back(out, tile.results[2].size(), stride[2], stride[row.repeats ? 1 : 0]);
        continue;
      }
      const Stencil* of_row = stencils.of_row(slice, row);
      for (const StencilRun& run : stencils.runs()) {
        const int64_t to = out + run.first * stride[2];
        if (kCopyRepeats && run.place.repeats) {
          copy_back(to, run.count, run.step * stride[2], stride[2]);
          continue;
        }
        compute(of_row[run.place.pattern],
                static_cast<uint16_t>(slice.code + row.code + run.place.code),
                Rows{run.count, tile.lanes, run.offset_step, run.step * stride[2], tile.ahead},
                slice.offset + row.offset + run.place.offset, to);
      }
    }
  }
}

template <class F>
void sum_by_stencil(const PoolTile& tile, const Stencils& stencils) {
  for_each_run<true>(
      tile, stencils,
      [&](const Stencil& stencil, uint16_t, const Rows& rows, int64_t from, int64_t to) {
        sum_rows<F>(stencil.terms, TermsAt<F>{tile.in.data + from}, rows, tile.out.data + to);
      });
}

// Read as integers, the largest signed one is the maximum if it is not negative, and otherwise the
// smallest is. A negative NaN shows as the largest unsigned one. This needs no conversion.
template <class F>
struct RunningMaximum {
  Halves most_unsigned;
  Keys most;
  Keys least;

  static HWY_INLINE RunningMaximum of(Halves x) { return {x, as_signed(x), as_signed(x)}; }

  HWY_INLINE void add(Halves x) {
    most_unsigned = hn::Max(most_unsigned, x);
    most = hn::Max(most, as_signed(x));
    least = hn::Min(least, as_signed(x));
  }

  [[nodiscard]] HWY_INLINE Halves value() const {
    const Halves result = as_bits(hn::IfNegativeThenElse(most, least, most));
    const Mask has_nan = hn::Or(greater(most, as_signed(splat(F::kInfinity))),
                                hn::Gt(most_unsigned, splat(F::kSign | F::kInfinity)));
    return hn::IfThenElse(has_nan, splat(F::kNaN), result);
  }
};

// The code of the first source that equals each maximum as a number, or is NaN like it.
template <class F, size_t kCount>
HWY_INLINE void find_winners(const Stencil& stencil, const uint16_t* x,
                             const std::array<Spot, kCount>& spots,
                             const std::array<Halves, kCount>& maxima, uint16_t* winners) {
  // If +0 is the maximum, -0 equals it. If -0 is, there is no +0.
  std::array<Halves, kCount> masks;
  std::array<Halves, kCount> codes;
  bool any_nan = false;
  for (size_t i = 0; i < kCount; ++i) {
    masks[i] =
        hn::IfThenElse(hn::Eq(maxima[i], hn::Zero(kU16)), splat(F::kMagnitude), splat(0xFFFF));
    codes[i] = splat(stencil.codes[stencil.terms.count - 1]);
    any_nan |= !hn::AllFalse(kU16, hn::Eq(maxima[i], splat(F::kNaN)));
  }
  const auto search = [&](const auto& comparable) HALFULP_INLINE {
    for (int64_t j = stencil.terms.count - 2; j >= 0; --j) {
      const uint16_t* sources = x + stencil.terms.offsets[j];
      const Halves code = splat(stencil.codes[j]);
#pragma GCC unroll 4
      for (size_t i = 0; i < kCount; ++i) {
        const Halves source = hn::And(comparable(load(sources + spots[i].from)), masks[i]);
        codes[i] = hn::IfThenElse(hn::Eq(source, maxima[i]), code, codes[i]);
      }
    }
  };
  if (HWY_UNLIKELY(any_nan)) {
    search([](Halves bits) HALFULP_INLINE { return with_canonical_nan<F>(bits); });
  } else {
    search([](Halves bits) HALFULP_INLINE { return bits; });
  }
  for (size_t i = 0; i < kCount; ++i) store(codes[i], winners + spots[i].to);
}

template <class F, bool kWinners>
HWY_NOINLINE void max_rows(const Stencil& shared_stencil, const uint16_t* x, const Rows& rows,
                           uint16_t* y, uint16_t* winners) {
  const Stencil stencil = shared_stencil;  // Stores may alias anything but a copy.
  for_each_batch(rows, [&]<size_t kCount>(const std::array<Spot, kCount>& spots) HALFULP_INLINE {
    std::array<RunningMaximum<F>, kCount> running;
    for (size_t i = 0; i < kCount; ++i) running[i] = RunningMaximum<F>::of(load(x + spots[i].from));
    for (int64_t j = 1; j < stencil.terms.count; ++j) {
      const uint16_t* sources = x + stencil.terms.offsets[j];
#pragma GCC unroll 4
      for (size_t i = 0; i < kCount; ++i) running[i].add(load(sources + spots[i].from));
    }
    std::array<Halves, kCount> maxima;
#pragma GCC unroll 4
    for (size_t i = 0; i < kCount; ++i) {
      maxima[i] = running[i].value();
      store(maxima[i], y + spots[i].to);
    }
    if constexpr (kWinners) find_winners<F>(stencil, x, spots, maxima, winners);
  });
}

template <class F>
void max_by_stencil(const PoolTile& tile, const Stencils& stencils) {
  uint16_t* winners = tile.winners.data;
  for_each_run<false>(
      tile, stencils,
      [&](const Stencil& stencil, uint16_t, const Rows& rows, int64_t from, int64_t to) {
        const uint16_t* x = tile.in.data + from;
        if (winners == nullptr)
          return max_rows<F, false>(stencil, x, rows, tile.out.data + to, nullptr);
        max_rows<F, true>(stencil, x, rows, tile.out.data + to, winners + to);
      });
}

// The terms of a backward maximum: dy in the lanes where this result won, and zero in the rest.
template <class F>
struct TermsWon {
  struct Term {
    const uint16_t* dy;
    const uint16_t* winners;
    Halves code;

    [[nodiscard]] HWY_INLINE Halves bits(int64_t from) const {
      return hn::IfThenElseZero(hn::Eq(load(winners + from), code), load(dy + from));
    }
    [[nodiscard]] HWY_INLINE Widened widened(int64_t from) const { return widen<F>(bits(from)); }
  };

  const uint16_t* dy;
  const uint16_t* winners;
  const uint16_t* codes;
  uint16_t code;

  [[nodiscard]] HWY_INLINE Term term(int64_t j, int64_t offset) const {
    return {dy + offset, winners + offset, splat(code + codes[j])};
  }
};

template <class F>
void max_backward_by_stencil(const PoolTile& tile, const Stencils& stencils) {
  for_each_run<false>(
      tile, stencils,
      [&](const Stencil& stencil, uint16_t code, const Rows& rows, int64_t from, int64_t to) {
        const TermsWon<F> won{tile.in.data + from, tile.winners.data + from, stencil.codes, code};
        sum_rows<F>(stencil.terms, won, rows, tile.out.data + to);
      });
}

HALFULP_END_SIMD
