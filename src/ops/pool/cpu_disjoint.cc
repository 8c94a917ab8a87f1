#include "ops/pool/cpu_disjoint.h"

#include <optional>
#include <vector>

#include "cpu/copy.h"
#include "cpu/float_mode.h"
#include "cpu/parallel.h"
#include "cpu/tiling.h"
#include "ops/pool/cpu_places.h"

namespace halfulp::cpu {
namespace {

constexpr int64_t kMostTaps = 64;
constexpr int64_t kTileElements = 1 << 15;  // Of x.

// The taps of a window along each axis, if the windows are whole, and side by side from the start.
std::optional<Index3> window_size(const PoolPlan& plan) {
  Index3 size{};
  for (int a = 0; a < 3; ++a) {
    const PoolAxis& axis = plan.axes[a];
    size[a] = axis.window(0).count;
    const bool tiles = axis.adaptive ? axis.length % axis.outputs == 0
                                     : axis.before == 0 && axis.dilation == 1 &&
                                           axis.stride == axis.kernel && size[a] == axis.kernel;
    if (!tiles || size[a] > kMostTaps || size[a] * axis.outputs > axis.length) return std::nullopt;
  }
  return size[0] * size[1] * size[2] <= kMostTaps ? std::optional(size) : std::nullopt;
}

// The gradient past the last window of each axis.
void clear_unread(const PoolPlan& plan, const Index3& size, View dx) {
  const uint16_t zero = 0;
  for (int a = 0; a < 3; ++a) {
    const int64_t read = size[a] * plan.axes[a].outputs;
    dx.shape[2 + a] -= read;
    if (dx.shape[2 + a] > 0) {
      parallel_copy(CopyLoop(dx.shape, {dx.strides, Dims{0, 0, 0, 0, 0}}),
                    static_cast<uint16_t*>(dx.data) + read * dx.strides[2 + a], &zero, 2);
    }
    dx.shape[2 + a] = read;
  }
}

// The operands of a loop over the outputs.
enum Side : uint8_t { kSmall, kLarge };

struct Task {
  DisjointKernels::Kernel* kernel;
  Stencil window;
  std::array<Loop<2>::Axis, 3> taps;
  std::array<uint16_t*, 2> data;
  int64_t winners;
  bool backward;
  int64_t row_length;
  int64_t lanes;

  void prefetch(const Tiling<2>::Tile& tile, Prefetcher& ahead) const {
    Loop<2> windows = tile.loop;
    for (const Loop<2>::Axis& axis : taps) windows.push_back(axis);
    ahead.add(windows, kLarge, data[kLarge] + tile.offsets[kLarge]);
    ahead.add(tile.loop, kSmall, data[kSmall] + tile.offsets[kSmall]);
    if (winners != 0) ahead.add(tile.loop, kSmall, data[kSmall] + tile.offsets[kSmall] + winners);
  }

  void run(Tiling<2>::Tile tile, Prefetcher& ahead) const {
    const Side from = backward ? kSmall : kLarge;
    const Side to = backward ? kLarge : kSmall;
    Loop<2>::Axis row = tile.loop.pop_back();
    // An end of a row that is shorter than a vector goes with the tile before it.
    const int64_t rest = row_length - tile.begin[tile.loop.rank()] - row.length;
    if (row.length < lanes) return;
    if (rest < lanes) row.length += rest;
    const Steps inner = take_steps(tile.loop, from, to);
    const Steps outer = take_steps(tile.loop, from, to);
    Rows rows{nullptr, nullptr, row.length, inner, outer, &ahead, row.stride[from], row.stride[to]};
    tile.loop.for_each([&](const Loop<2>::Offsets& at) {
      rows.from = data[from] + tile.offsets[from] + at[from];
      rows.to = data[to] + tile.offsets[to] + at[to];
      kernel(window, rows, winners);
    });
  }
};

}  // namespace

bool pool_disjoint(const Gather& gather, const PoolArrays& arrays) {
  const PoolPlan& plan = gather.plan;
  const std::optional<Index3> size = window_size(plan);
  if (!size || !arrays.out || arrays.indices) return false;
  const ConstView large = gather.backward ? *arrays.out : arrays.in;
  const ConstView small = gather.backward ? arrays.in : *arrays.out;
  const Divisor factors = divisor_of(plan, {});
  if (product_of(factors) > kSmallDivisor) return false;

  Dims window_strides = large.strides;
  for (int a = 0; a < 3; ++a) {
    window_strides[2 + a] *= (*size)[a];
  }
  for (int a = 0; a < 5 && arrays.winners; ++a) {
    if (small.shape[a] > 1 && arrays.winners->strides[a] != small.strides[a]) return false;
  }
  Loop<2> outputs(small.shape, {small.strides, window_strides});
  outputs.sort_by(kLarge);
  outputs.merge();
  const Loop<2>::Axis row = outputs[outputs.rank() - 1];
  const bool in_pairs = (*size)[2] == 2 && large.strides[4] == 1 && row.stride[kLarge] == 2;
  const bool by_channel = gather.backward && row.stride[kLarge] == 1;
  const DisjointKernels* simd = disjoint_kernels(large.dtype, row.length);
  if (simd == nullptr || row.stride[kSmall] != 1 || !(in_pairs || by_channel)) return false;

  std::vector<int64_t> offsets;
  std::vector<uint16_t> codes;
  const Box taps{{{0, (*size)[0]}, {0, (*size)[1]}, {0, (*size)[2]}}};
  for_each_in(taps, [&](const Index3& tap) {
    offsets.push_back(dot(tap, spatial_strides(large)));
    codes.push_back(static_cast<uint16_t>(dot(tap, plan.winner_radix())));
  });
  const bool is_sum = gather.kind == PoolKind::kAverage;
  // Nothing writes through the operand that is read.
  const auto halves = [](const void* data) {
    return static_cast<uint16_t*>(const_cast<void*>(data));
  };
  Task task{gather.backward ? (in_pairs ? simd->spread_pairs : simd->spread)
                            : (is_sum ? simd->sum_pairs : simd->max_pairs),
            {Terms(offsets, is_sum ? factors[0] * factors[1] * factors[2] : 1), codes.data()},
            {},
            {halves(small.data), halves(large.data)},
            arrays.winners ? halves(arrays.winners->data) - halves(small.data) : 0,
            gather.backward,
            row.length,
            simd->lanes};
  for (int a = 0; a < 3; ++a) task.taps[a] = {(*size)[a], {0, large.strides[2 + a]}};

  const Tiling tiles(outputs, kTileElements / std::ssize(offsets));
  parallel_for(tiles.count(), tiles.tile_size() * std::ssize(offsets),
               [&](int64_t begin, int64_t end) {
                 const RoundUpward mode;
                 Prefetcher ahead;
                 for (int64_t i = begin; i < end; ++i) {
                   ahead.restart();
                   if (i + 1 < end) task.prefetch(tiles[i + 1], ahead);
                   task.run(tiles[i], ahead);
                 }
               });
  if (gather.backward) clear_unread(plan, *size, *arrays.out);
  return true;
}

}  // namespace halfulp::cpu
