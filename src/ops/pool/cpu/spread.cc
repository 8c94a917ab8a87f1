#include "ops/pool/cpu/spread.h"

#include <algorithm>
#include <vector>

#include "core/dtype.h"
#include "core/layout.h"
#include "cpu/copy.h"
#include "cpu/parallel.h"
#include "cpu/scratch.h"
#include "cpu/streaming.h"
#include "cpu/tile_writer.h"
#include "cpu/tiling.h"

namespace halfulp::cpu {
namespace {

constexpr int64_t kFewestCopies = 16;
constexpr int64_t kTileElements = 1 << 14;

// Shortens an axis to one position for each stretch of positions that have the same readers. Two
// neighbouring adaptive windows have a stretch between them that both read, which may be empty.
PoolAxis shortened(const PoolAxis& axis) {
  const int64_t outputs = axis.outputs;
  if (axis.adaptive) {
    if (axis.length < 3 * outputs) return axis;
    return {.length = 2 * outputs - 1,
            .outputs = outputs,
            .kernel = 3,
            .stride = 2,
            .before = 1,
            .fixed_divisor = axis.fixed_divisor,
            .divided_length = axis.length};
  }
  const bool is_one_window = outputs == 1 && axis.window(0).count == axis.length;
  if (!is_one_window && !axis.is_tiled()) return axis;
  return {.length = outputs, .outputs = outputs, .fixed_divisor = axis.divisor(0)};
}

// An axis of dx, in stretches.
struct Stretches {
  int64_t stride;             // From one stretch's value to the next one's.
  std::vector<int64_t> ends;  // Empty if each stretch is one position long.
};

std::vector<int64_t> stretch_ends(const PoolAxis& axis, int64_t stretches) {
  std::vector<int64_t> ends;
  if (stretches == axis.length) return ends;
  ends.reserve(stretches);
  for (int64_t i = 0; i < axis.outputs; ++i) {
    if (axis.adaptive && i + 1 < axis.outputs) ends.push_back(axis.window(i + 1).first);
    ends.push_back(axis.window(i).first + axis.window(i).count);
  }
  return ends;
}

// A short stretch takes one wide store if there is room, for what follows will overwrite the
// excess.
template <class T>
T* fill_stretch(T* to, int64_t count, T value, const T* limit) {
  constexpr int64_t kWide = 32 / sizeof(T);
  if (count > kWide || limit - to < kWide) return std::fill_n(to, count, value);
  std::fill_n(to, kWide, value);
  return to + count;
}

// Fills a contiguous tile of dx, which ends at `limit`, from one axis inward. Returns how far it
// got.
template <class T>
[[gnu::noinline]] T* expand(const std::vector<Stretches>& axes, const Tiling<1>::Tile& tile, int a,
                            const T* from, T* to, const T* limit) {
  const auto& [stride, ends] = axes[a];
  const bool is_innermost = a + 1 == std::ssize(axes);
  int64_t position = tile.begin[a];
  const int64_t end = position + tile.loop[a].length;
  if (ends.empty()) {
    if (is_innermost) return std::copy(from + position, from + end, to);
    for (; position < end; ++position)
      to = expand(axes, tile, a + 1, from + position * stride, to, limit);
    return to;
  }
  int64_t i = position == 0 ? 0 : std::ranges::upper_bound(ends, position) - ends.begin();
  for (; position < end; position = ends[i++]) {
    const int64_t count = std::min(ends[i], end) - position;
    if (is_innermost) {
      to = fill_stretch(to, count, from[i], limit);
    } else if (count > 0) {
      T* first = to;
      to = expand(axes, tile, a + 1, from + i * stride, to, limit);
      // Each copy doubles what is done.
      for (T* last = first + (to - first) * count; to != last;) {
        to = std::copy_n(first, std::min(to - first, last - to), to);
      }
    }
  }
  return to;
}

void expand_all(const PoolPlan& plan, const ConstView& values, const View& dx) {
  Loop<2> order(dx.shape, {dx.strides, Dims{0, 1, 2, 3, 4}});
  order.sort_by(0);
  Loop<1> loop;
  std::vector<Stretches> axes;
  for (int i = 0; i < order.rank(); ++i) {
    const auto a = static_cast<int>(order[i].stride[1]);
    if (dx.shape[a] == 1) continue;
    loop.push_back({dx.shape[a], {dx.strides[a]}});
    axes.push_back({values.strides[a], {}});
    if (a >= 2) axes.back().ends = stretch_ends(plan.axes[a - 2], values.shape[a]);
  }
  const Tiling tiles(loop, kTileElements);
  const int width = size_of(dx.dtype);
  // With no large input beside it, a result of twice the usual size still fits the cache.
  const bool streams = is_worth_streaming(loop.size() * width / 2);
  parallel_for(tiles.count(), tiles.tile_size(), [&](int64_t begin, int64_t end) {
    TileWriter writer(dx.data, width, streams);
    for (int64_t i = begin; i < end; ++i) {
      Tiling<1>::Tile tile = tiles[i];
      void* corner = writer.open(tile);
      with_format(dx.dtype, [&]<class F>(F) {
        auto* to = static_cast<BitsOf<F>*>(corner);
        expand(axes, tile, 0, static_cast<const BitsOf<F>*>(values.data), to,
               to + tile.loop.size());
      });
      writer.close();
    }
  });
}

}  // namespace

bool can_spread(const PoolPlan& plan) {
  int64_t stretches = 1;
  int64_t positions = 1;
  for (const PoolAxis& axis : plan.axes) {
    stretches *= shortened(axis).length;
    positions *= axis.length;
  }
  return stretches <= positions / kFewestCopies;
}

void spread_average_gradient(const PoolCall& call, void (*run)(const PoolCall&)) {
  const PoolPlan& plan = call.plan();
  const View& dx = *call.out;
  PoolPlan short_plan = plan;
  Dims shape = dx.shape;
  for (int a = 0; a < 3; ++a) {
    short_plan.axes[a] = shortened(plan.axes[a]);
    shape[2 + a] = short_plan.axes[a].length;
  }
  const int64_t count = element_count(shape);
  Scratch scratch;
  const int width = size_of(dx.dtype);
  const View values{scratch.reserve<std::byte>(count * width), dx.dtype, shape,
                    strides_like(shape, dx.shape, dx.strides)};
  run({{short_plan, PoolKind::kAverage, true},
       call.in,
       &values,
       call.shared_scratch - count * width});
  if (count == shape[0] * shape[1] && dx.strides[1] != 1) {
    // Each plane has one value, and a broadcasting copy is quicker when the planes are small.
    const Dims broadcast{values.strides[0], values.strides[1], 0, 0, 0};
    parallel_copy(CopyLoop(dx.shape, {dx.strides, broadcast}), dx.data, values.data, width);
  } else {
    expand_all(plan, values, dx);
  }
}

}  // namespace halfulp::cpu
