#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <type_traits>
#include <vector>

#include "cpu/scratch.h"
#include "cpu/simd/bounds.h"
#include "cpu/simd/sum.h"
#include "cpu/simd/vector.h"
#include "ops/pool/cpu_places.h"
#include "ops/pool/cpu_tile.h"
#include "ops/pool/element.h"

// The gradient of a maximum whose windows overlap much. Each dy is added to bounds at its winner,
// so a window's size costs nothing. The bounds are the thread's own, and dx is written once.
HALFULP_BEGIN_SIMD

// A vector's Bounds, with the two of each lane side by side so that one addition updates both.
template <class Real>
struct alignas(Bounds<Real>) PairedBounds {
  static constexpr auto kTag = Bounds<Real>::kTag;
  static constexpr int64_t kPartLanes = kLanes / Bounds<Real>::kParts;

  std::array<Real, 2 * kLanes> pairs;

  static HWY_INLINE PairedBounds of(const Widened& term) {
    const auto parts = Bounds<Real>::parts_of(term);
    PairedBounds paired;
    for (int i = 0; i < Bounds<Real>::kParts; ++i) {
      hn::StoreInterleaved2(parts[i], hn::Neg(parts[i]), kTag, &paired.pairs[2 * i * kPartLanes]);
    }
    return paired;
  }

  [[nodiscard]] HWY_INLINE Bounds<Real> unpaired() const {
    Bounds<Real> bounds;
    for (int i = 0; i < Bounds<Real>::kParts; ++i) {
      hn::LoadInterleaved2(kTag, &pairs[2 * i * kPartLanes], bounds.upper[i],
                           bounds.negated_lower[i]);
    }
    return bounds;
  }
};

// Where a tile's sums are: a box that holds its results and every window that reads them.
struct ScatterBox {
  Index3 begin{};
  Index3 stride{};
  int64_t size = 1;
  std::array<std::vector<int64_t>, 3> first_taps;  // Of each of the tile's sources.
  std::vector<int64_t> taps;                       // From the first, by their codes.

  HWY_NOINLINE ScatterBox(const PoolPlan& plan, const PoolTile& tile) {
    for (int a = 2; a >= 0; --a) {
      const PoolAxis& axis = plan.axes[a];
      const Range sources = tile.sources[a];
      const Range read = sources.empty() ? tile.results[a] : GatherAxis(axis, false).hull(sources);
      begin[a] = std::min(read.begin, tile.results[a].begin);
      stride[a] = size;
      size *= std::max(read.end, tile.results[a].end) - begin[a];
      for (int64_t output = sources.begin; output < sources.end; ++output) {
        first_taps[a].push_back((axis.window(output).first - begin[a]) * stride[a]);
      }
    }
    taps = offset_of_each_winner(plan, stride);
  }
};

// One row of a tile's sources. `taps` are in bytes.
template <class F, class Real>
HWY_NOINLINE void scatter_row(const ScatterBox& box, const uint16_t* dy, const uint16_t* winners,
                              int64_t step, PairedBounds<Real>* sums) {
  constexpr int kAtOnce = 8;
  using Pair [[gnu::vector_size(2 * sizeof(Real)), gnu::may_alias]] = Real;
  const int64_t* taps = box.taps.data();
  const Halves last_code = splat(static_cast<uint16_t>(box.taps.size() - 1));
  // Lanes go through memory, which takes fewer instructions than extracting them.
  struct {
    PairedBounds<Real> terms;
    std::array<uint16_t, kLanes> codes;
  } lanes;
  for (const int64_t first_tap : box.first_taps[2]) {
    lanes.terms = PairedBounds<Real>::of(load_widened<F>(dy));
    store(hn::Min(load(winners), last_code), lanes.codes.data());
    dy += step;
    winners += step;
    asm("" : "+m"(lanes));
    auto* window = reinterpret_cast<std::byte*>(sums + first_tap);
#pragma GCC unroll 4
    for (int first = 0; first < kLanes; first += kAtOnce) {
      // Addresses first: some processors start no load until earlier stores have theirs.
      with_each<kAtOnce>(
          [&](int i) HALFULP_INLINE { return taps[lanes.codes[lane_of<F>(first + i)]]; },
          [&](auto... offsets) HALFULP_INLINE {
            const auto* terms = reinterpret_cast<const Pair*>(&lanes.terms);
            int place = first;
            ((reinterpret_cast<Pair*>(window + offsets)[place] += terms[place], ++place), ...);
          });
    }
  }
}

template <class F, class Real>
HWY_NOINLINE void scatter_tile(const PoolPlan& plan, const PoolTile& tile, Scratch& scratch) {
  ScatterBox box(plan, tile);
  // A code that does not fit its window stays within the extra room.
  auto* sums = scratch.reserve<PairedBounds<Real>>(box.size + box.taps.back());
  for (int64_t& tap : box.taps) tap *= sizeof(*sums);
  const Plane<const uint16_t> winners{tile.winners.data, tile.in.stride, tile.in.origin};
  Box results;
  for (int a = 0; a < 3; ++a) results[a] = {tile.results[a].begin, tile.results[a].size()};

  cover_with_vectors(tile.lanes, [&](int64_t lane) HALFULP_INLINE {
    std::memset(sums, 0, box.size * sizeof(*sums));
    for (int64_t d = 0; d < tile.sources[0].size(); ++d) {
      for (int64_t h = 0; h < tile.sources[1].size(); ++h) {
        const int64_t row = dot({d, h, 0}, tile.in.stride) + lane;
        scatter_row<F>(box, tile.in.data + row, tile.winners.data + row, tile.in.stride[2],
                       sums + box.first_taps[0][d] + box.first_taps[1][h]);
      }
    }
    for (Index3 at{results[0].first}; at[0] < tile.results[0].end; ++at[0]) {
      for (at[1] = results[1].first; at[1] < tile.results[1].end; ++at[1]) {
        at[2] = results[2].first;
        const auto* sum = sums + dot(at, box.stride) - dot(box.begin, box.stride);
        uint16_t* to = &tile.out[at] + lane;
        for (; at[2] < tile.results[2].end; ++at[2], ++sum, to += tile.out.stride[2]) {
          const Bounds<Real> bounds = sum->unpaired();
          if constexpr (std::is_same_v<Real, float>) {
            if (HWY_LIKELY(bounds.template is_exact<false>())) {
              store(narrow<F>(bounds.upper), to);
              continue;
            }
          }
          store(settle(round_carefully<F>(bounds),
                       [&, at](int i) {
                         return maximum_gradient_at<F>(plan, tile.in.shifted(lane + i),
                                                       winners.shifted(lane + i), at);
                       }),
                to);
        }
      }
    }
  });
}

template <class F>
void max_backward_by_scatter(const Gather& gather, const PoolTile& tile, Scratch& scratch) {
  // Bounds in float32 on more terms are often too wide.
  const bool has_few_terms =
      gather[0].most_sources() * gather[1].most_sources() * gather[2].most_sources() <= 256;
  (has_few_terms ? scatter_tile<F, float> : scatter_tile<F, double>)(gather.plan, tile, scratch);
}

HALFULP_END_SIMD
