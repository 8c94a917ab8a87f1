#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>

#include "cpu/scratch.h"
#include "cpu/simd/bounds.h"
#include "cpu/simd/sum.h"
#include "ops/pool/cpu_sweeps.h"
#include "ops/pool/cpu_tile.h"
#include "ops/pool/element.h"

HALFULP_BEGIN_SIMD

// The backward maximum for windows that overlap so much that asking each of them costs more than
// adding each dy, lane by lane, to its winner's bounds. Those are private to the tile, so each dx
// is still written once.
template <class F>
void max_backward_by_scatter(const Gather& gather, const PoolTile& tile, const Sweeps& sweeps,
                             Scratch& scratch) {
  using Lanes = std::array<double, kLanes>;
  struct LaneBounds {
    Lanes upper;
    Lanes negated_lower;
  };
  const PoolPlan& plan = gather.plan;
  Box sources;
  Box results;
  Box taps;
  for (int a = 0; a < 3; ++a) {
    sources[a] = {0, tile.sources[a].size()};
    results[a] = {0, tile.results[a].size()};
    taps[a] = {0, plan.axes[a].most_taps(), plan.axes[a].dilation};
  }
  const Index3 pitch{results[1].count * results[2].count, results[2].count, 1};
  const int64_t count = results[0].count * pitch[0];
  const int64_t codes = plan.winner_count();
  auto* sums = scratch.reserve<LaneBounds>(count + codes * sizeof(Index3) / sizeof(LaneBounds) + 1);
  auto* from_first_tap = reinterpret_cast<Index3*>(sums + count);
  int64_t code = 0;
  for_each_in(taps, [&](const Index3& at) { from_first_tap[code++] = at; });
  const Plane<const uint16_t> winners{tile.winners.data, tile.winners.stride, tile.winners.origin};

  cover_with_vectors(tile.lanes, [&](int64_t first_lane) {
    std::fill_n(sums, count, LaneBounds{});
    for_each_in(sources, [&](const Index3& at) {
      const int64_t offset = dot(at, tile.in.stride) + first_lane;
      const Index3 first_tap{sweeps[0].reach[at[0]].first, sweeps[1].reach[at[1]].first,
                             sweeps[2].reach[at[2]].first};
      const auto dy =
          std::bit_cast<std::array<float, kLanes>>(load_widened<F>(tile.in.data + offset));
      for (int64_t i = 0; i < kLanes; ++i) {
        const int64_t winner = std::min<int64_t>(winners.data[offset + lane_of<F>(i)], codes - 1);
        int64_t place = 0;
        bool in_tile = true;
        for (int a = 0; a < 3; ++a) {
          const int64_t position = first_tap[a] + from_first_tap[winner][a];
          in_tile &= static_cast<uint64_t>(position) < static_cast<uint64_t>(results[a].count);
          place += position * pitch[a];
        }
        // A branch here would be unpredictable, so a term for another tile adds zero to this one.
        LaneBounds& sum = sums[in_tile ? place : 0];
        const double term = in_tile ? dy[i] : 0.0F;
        sum.upper[i] += term;
        sum.negated_lower[i] -= term;
      }
    });
    for_each_in(results, [&](const Index3& at) {
      const auto exactly = [&](int lane) {
        const Index3 position{tile.out.origin[0] + at[0], tile.out.origin[1] + at[1],
                              tile.out.origin[2] + at[2]};
        return maximum_gradient_at<F>(plan, tile.in.shifted(first_lane + lane),
                                      winners.shifted(first_lane + lane), position);
      };
      store(settle<F>(std::bit_cast<Bounds<double>>(sums[dot(at, pitch)]), exactly),
            tile.out.data + dot(at, tile.out.stride) + first_lane);
    });
  });
}

HALFULP_END_SIMD
