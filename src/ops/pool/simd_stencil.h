#pragma once

#include <cstdint>

#include "cpu/simd/half.h"
#include "cpu/simd/sum.h"
#include "cpu/simd/vector.h"
#include "ops/pool/cpu_stencils.h"
#include "ops/pool/cpu_tile.h"

// Pooling kernels that go through each result's stencil.
HALFULP_BEGIN_SIMD

// Calls compute(stencil, code, offset in tile.in, offset of the winners) for each vector of
// results, and stores what it returns.
template <bool kMayRepeat, class Compute>
HWY_INLINE void for_each_result(const PoolTile& tile, const Stencils& stencils,
                                const Compute& compute) {
  const int64_t lanes = tile.lanes;
  const Index3 out_stride = tile.out.stride;
  const Index3 winner_stride = tile.winners.stride;
  const auto columns = stencils.places(2);
  for (int64_t d = 0; d < tile.results[0].size(); ++d) {
    for (int64_t h = 0; h < tile.results[1].size(); ++h) {
      const StencilPlace slice = stencils.places(0)[d];
      const StencilPlace row = stencils.places(1)[h];
      const Stencil* of_row = stencils.of_row(slice, row);
      uint16_t* out = tile.out.data + dot({d, h, 0}, out_stride);
      int64_t winners = dot({d, h, 0}, winner_stride);
      const int64_t row_twin = row.repeats ? out_stride[1] : slice.repeats ? out_stride[0] : 0;
      for (const StencilPlace column : columns) {
        const int64_t twin = column.repeats ? out_stride[2] : row_twin;
        if (kMayRepeat && twin != 0) {
          cover_with_vectors(
              lanes, [&](int64_t i) HALFULP_INLINE { store(load(out + i - twin), out + i); });
        } else {
          const Stencil& stencil = of_row[column.pattern];
          const auto code = static_cast<uint16_t>(slice.code + row.code + column.code);
          const int64_t in = slice.offset + row.offset + column.offset;
          cover_with_vectors(lanes, [&](int64_t i) HALFULP_INLINE {
            store(compute(stencil, code, in + i, winners + i), out + i);
          });
        }
        out += out_stride[2];
        winners += winner_stride[2];
      }
    }
  }
}

template <class F>
void sum_by_stencil(const PoolTile& tile, const Stencils& stencils) {
  const uint16_t* source = tile.in.data;
  for_each_result<true>(tile, stencils,
                        [&](const Stencil& stencil, uint16_t, int64_t in, int64_t) HALFULP_INLINE {
                          return sum_terms<F>(stencil.terms, TermsAt<F>{source + in});
                        });
}

// Read as integers, the largest signed one is the maximum if it is not negative, and otherwise the
// smallest is. A negative NaN shows as the largest unsigned one. This needs no conversion.
template <class F>
HWY_INLINE Halves maximum(const Terms& terms, const uint16_t* source) {
  Halves most_unsigned = load(source);
  Keys most = as_signed(most_unsigned);
  Keys least = most;
  for (int64_t j = 1; j < terms.count; ++j) {
    const Halves x = load(source + terms.offsets[j]);
    most_unsigned = hn::Max(most_unsigned, x);
    most = hn::Max(most, as_signed(x));
    least = hn::Min(least, as_signed(x));
  }
  const Halves result = as_bits(hn::IfThenElse(hn::Lt(most, hn::Zero(kI16)), least, most));
  const Mask has_nan = hn::Or(greater(most, as_signed(splat(F::kInfinity))),
                              hn::Gt(most_unsigned, splat(F::kSign | F::kInfinity)));
  return hn::IfThenElse(has_nan, splat(F::kNaN), result);
}

// The code of the first source that equals the maximum as a number, or is NaN like it.
template <class F>
HWY_INLINE Halves winner(const Stencil& stencil, const uint16_t* source, Halves maximum) {
  const auto first_where = [&](const auto& wins) HALFULP_INLINE {
    const Terms& terms = stencil.terms;
    Halves code = splat(stencil.codes[terms.count - 1]);
    for (int64_t j = terms.count - 2; j >= 0; --j) {
      code = hn::IfThenElse(wins(load(source + terms.offsets[j])), splat(stencil.codes[j]), code);
    }
    return code;
  };
  // If +0 is the maximum, -0 equals it. If -0 is, there is no +0.
  const Halves compared =
      hn::IfThenElse(hn::Eq(maximum, hn::Zero(kU16)), splat(F::kMagnitude), splat(0xFFFF));
  const auto equals = [&](Halves x)
                          HALFULP_INLINE { return hn::Eq(hn::And(x, compared), maximum); };
  if (HWY_LIKELY(hn::AllFalse(kU16, hn::Eq(maximum, splat(F::kNaN))))) return first_where(equals);
  return first_where([&](Halves x) HALFULP_INLINE { return hn::Or(equals(x), is_nan<F>(x)); });
}

template <class F>
void max_by_stencil(const PoolTile& tile, const Stencils& stencils) {
  const uint16_t* source = tile.in.data;
  uint16_t* winners = tile.winners.data;
  for_each_result<false>(
      tile, stencils, [&](const Stencil& stencil, uint16_t, int64_t in, int64_t at) HALFULP_INLINE {
        const Halves result = maximum<F>(stencil.terms, source + in);
        if (winners != nullptr) store(winner<F>(stencil, source + in, result), winners + at);
        return result;
      });
}

// The terms of a backward maximum: dy in the lanes where this result won, and zero in the rest.
template <class F>
struct TermsWon {
  const uint16_t* dy;
  const uint16_t* winners;
  const uint16_t* codes;
  uint16_t code;

  [[nodiscard]] HWY_INLINE Halves bits(const Terms& terms, int64_t j) const {
    const Mask won = hn::Eq(load(winners + terms.offsets[j]), splat(code + codes[j]));
    return hn::IfThenElseZero(won, load(dy + terms.offsets[j]));
  }
  [[nodiscard]] HWY_INLINE Widened widened(const Terms& terms, int64_t j) const {
    return widen<F>(bits(terms, j));
  }
};

template <class F>
void max_backward_by_stencil(const PoolTile& tile, const Stencils& stencils) {
  const uint16_t* dy = tile.in.data;
  const uint16_t* winners = tile.winners.data;
  for_each_result<false>(
      tile, stencils,
      [&](const Stencil& stencil, uint16_t code, int64_t in, int64_t) HALFULP_INLINE {
        return sum_terms<F>(stencil.terms, TermsWon<F>{dy + in, winners + in, stencil.codes, code});
      });
}

HALFULP_END_SIMD
