#pragma once

#include <cstdint>

#include "cpu/simd/float_sum.h"
#include "ops/pool/cpu/simd_keys.h"
#include "ops/pool/cpu/tiles/simd_stencil.h"

// The stencils of float32. Offsets count two halves for an element but one for its winner, so the
// kernels halve an element's offset to find its winner.
HALFULP_BEGIN_SIMD

inline void sum_floats_by_stencil(const PoolTile& tile, const Stencils& stencils,
                                  Scratch& /*scratch*/) {
  for_each_run(tile, stencils, true, [&](const Stencil& stencil, uint16_t, const Rows& rows) {
    sum_float_rows(stencil.terms, FloatsAt{}, rows);
  });
}

template <bool kHasWinners>
HWY_NOINLINE void maximize_floats(const Stencil stencil, const Grid& grid, const uint16_t* corner,
                                  uint16_t* winners) {
  const auto key_at = KeyLoader<uint32_t>::of(KeyFormat<uint32_t>::of<Float32>());
  const bool streams = grid.streams;
  for_each_vector<4>(grid, [&](const uint16_t* from, uint16_t* to) HALFULP_INLINE {
    const auto key_of = [&](int64_t j) HALFULP_INLINE {
      return key_at(reinterpret_cast<const uint32_t*>(from + stencil.terms.offsets[j]));
    };
    auto most = key_of(0);
    auto code = hn::Set(kI32, stencil.codes[0]);
    for (int64_t j = 1; j < stencil.terms.count; ++j) {
      const auto key = key_of(j);
      code = hn::IfThenElse(beats(key, most), hn::Set(kI32, stencil.codes[j]), code);
      most = hn::Max(most, key);
    }
    store(hn::BitCast(kU16, flip_negatives(most)), to, streams);
    if constexpr (kHasWinners) {
      hn::StoreU(hn::DemoteTo(detail::kHalfU16, code), detail::kHalfU16,
                 winners + ((to - corner) >> 1));
    }
  });
}

inline void max_floats_by_stencil(const PoolTile& tile, const Stencils& stencils,
                                  Scratch& /*scratch*/) {
  const auto maximize =
      tile.winners.data != nullptr ? maximize_floats<true> : maximize_floats<false>;
  for_each_run(tile, stencils, false, [&](const Stencil& stencil, uint16_t, const Rows& rows) {
    for_each_grid(rows, [&](const Grid& grid) {
      maximize(stencil, grid, tile.out.first<uint16_t>(), tile.winners.data);
    });
  });
}

// Like TermsWon.
struct FloatsWon {
  const uint16_t* corner;  // That of dy.
  const uint16_t* winners;
  const uint16_t* codes;
  uint16_t code;

  HWY_INLINE Floats operator()(const Terms& terms, const uint16_t* from, int64_t j) const {
    const uint16_t* dy = from + terms.offsets[j];
    const auto winner =
        hn::PromoteTo(kU32, hn::LoadU(detail::kHalfU16, winners + ((dy - corner) >> 1)));
    const auto wins = hn::Eq(winner, hn::Set(kU32, static_cast<uint16_t>(code + codes[j])));
    return hn::BitCast(kF32, hn::IfThenElseZero(wins, hn::BitCast(kU32, load(dy))));
  }
};

inline void max_floats_backward_by_stencil(const PoolTile& tile, const Stencils& stencils,
                                           Scratch& /*scratch*/) {
  for_each_run(tile, stencils, false, [&](const Stencil& stencil, uint16_t code, const Rows& rows) {
    sum_float_rows(stencil.terms,
                   FloatsWon{tile.in.first<uint16_t>(), tile.winners.data, stencil.codes, code},
                   rows);
  });
}

HALFULP_END_SIMD
