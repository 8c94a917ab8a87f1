#include <algorithm>
#include <array>
#include <cstddef>
#include <span>

#include "core/dtype.h"
#include "core/layout.h"
#include "cpu/copy.h"
#include "cpu/parallel.h"
#include "cpu/streaming.h"
#include "cpu/tile_writer.h"
#include "cpu/tiling.h"
#include "ops/pad/cpu_small.h"
#include "ops/pad/kernels.h"
#include "ops/pad/walk.h"

namespace halfulp::cpu {
namespace {

using Tile = Tiling<2>::Tile;

// Cuts a tile of y into boxes, each of which is a strided view of x, and copies them. Along each
// axis a box is one stretch: the data, or one run of a border.
class BoxCopier {
 public:
  BoxCopier(const PadWalk& walk, const Tile& tile, const void* constant, int width, Traffic traffic)
      : walk_(walk),
        tile_(tile),
        constant_(constant),
        width_(width),
        traffic_(traffic),
        box_(tile.loop) {
    list_ends();
  }

  void run(const std::byte* x, std::byte* y) {
    // One fill is quicker than many short ones, even if most of it is then overwritten.
    const int last = box_.rank() - 1;
    is_filled_ = x == nullptr ||
                 (walk_.axes[last].is_padded() && walk_.axes[last].mode == PadMode::kConstant &&
                  walk_.axes[last].length < kShortRow);
    if (is_filled_) fill(y);
    if (x != nullptr) cut(0, x, y);
  }

 private:
  static constexpr int64_t kShortRow = 64;
  static constexpr int64_t kMostEnds = 8;

  // The ends of a row are the elements of its two borders. This lists them if they are so few that
  // each is best copied alone, and if the row is too short to be streamed.
  void list_ends() {
    const PadAxis& axis = walk_.axes[box_.rank() - 1];
    const CopyLoop::Axis& row = box_[box_.rank() - 1];
    const int64_t count = axis.outputs - axis.length;
    const bool has_few_ends = axis.mode != PadMode::kConstant && axis.before >= 0 &&
                              axis.before <= count && count <= kMostEnds;
    const bool suits_kernel = simd_ != nullptr && width_ >= 2 && axis.length >= 2 &&
                              row.length == axis.outputs && row.stride == CopyLoop::Offsets{1, 1};
    if (!has_few_ends || !suits_kernel || axis.length * width_ >= kShortestStream) return;
    for (; end_count_ < count; ++end_count_) {
      const int64_t output = end_count_ + (end_count_ < axis.before ? 0 : axis.length);
      ends_[end_count_] = {output, axis.stretch(output).first};
    }
  }

  // Gives a few rows at a time their ends, while those rows are still in the nearest cache.
  template <class T>
  void copy_rows_with_ends(const T* x, T* y) const {
    constexpr int64_t kHalves = std::max<int64_t>(sizeof(T) / 2, 1);
    constexpr int64_t kRowsAtOnce = 16;
    CopyLoop outer = box_;
    outer.pop_back();
    outer.merge();
    const CopyLoop::Axis rows = outer.take(outer.row_axis(8));
    const PadAxis& axis = walk_.axes[box_.rank() - 1];
    const int64_t to_step = rows.stride[0];
    const int64_t from_step = rows.stride[1];
    outer.for_each([&](const CopyLoop::Offsets& at) {
      for (int64_t first = 0; first < rows.length; first += kRowsAtOnce) {
        const int64_t count = std::min(kRowsAtOnce, rows.length - first);
        const T* from = x + at[1] + first * from_step;
        T* to = y + at[0] + first * to_step;
        simd_->copy_rows(
            reinterpret_cast<const uint16_t*>(from), reinterpret_cast<uint16_t*>(to + axis.before),
            {count, {to_step * kHalves, from_step * kHalves}}, {axis.length * kHalves, {1, 1}});
        for (const auto [output, source] : std::span(ends_).first(end_count_)) {
          for (int64_t i = 0; i < count; ++i)
            to[output + i * to_step] = from[source + i * from_step];
        }
      }
    });
  }

  [[gnu::noinline]] void cut(int axis, const std::byte* from, std::byte* to) {
    if (axis == box_.rank()) return copy(box_, to, from, width_, traffic_);
    if (axis == box_.rank() - 1 && end_count_ > 0) {
      return with_width(width_, [&]<class T>(T) {
        copy_rows_with_ends(reinterpret_cast<const T*>(from), reinterpret_cast<T*>(to));
      });
    }
    // The data go before the borders, as a long row brings in cache lines better than a column.
    const int64_t length = tile_.loop[axis].length;
    const int64_t data =
        std::clamp<int64_t>(walk_.axes[axis].before - tile_.begin[axis], 0, length);
    cut_range(axis, {data, length}, from, to);
    cut_range(axis, {0, data}, from, to);
    box_[axis] = tile_.loop[axis];
  }

  void cut_range(int axis, Range range, const std::byte* from, std::byte* to) {
    const auto [to_step, from_step] = tile_.loop[axis].stride;
    while (!range.empty()) {
      const Progression read = walk_.axes[axis].stretch(tile_.begin[axis] + range.begin);
      const int64_t count = std::min(read.count, range.size());
      box_[axis] = {count, {to_step, read.step * from_step}};
      std::byte* corner = to + range.begin * to_step * width_;
      if (read.first != PadAxis::kConstant) {
        cut(axis + 1, from + read.first * from_step * width_, corner);
      } else if (!is_filled_) {
        fill(corner);
      }
      range.begin += count;
    }
  }

  void fill(std::byte* to) const {
    CopyLoop box = box_;
    for (int a = 0; a < box.rank(); ++a) box[a].stride[1] = 0;
    copy(box, to, constant_, width_);
  }

  const PadWalk& walk_;
  const Tile& tile_;
  const void* constant_;
  int width_;
  Traffic traffic_;
  CopyLoop box_;
  bool is_filled_ = false;
  const CopyKernels* simd_ = copy_kernels(DType::kFloat16);
  std::array<CopyLoop::Offsets, kMostEnds> ends_{};  // The place of each in y and in x.
  int64_t end_count_ = 0;
};

// The part of x to prefetch for a tile of y. It is what the tile reads outside the borders, or the
// nearest part of x if the tile is all border.
Tile source_of(const PadWalk& walk, Tile tile) {
  tile.offsets[1] = 0;
  for (int a = 0; a < tile.loop.rank(); ++a) {
    const PadAxis& axis = walk.axes[a];
    const int64_t first = std::max<int64_t>(axis.stretch(tile.begin[a]).first, 0);
    const int64_t begin =
        tile.loop[a].length == 1
            ? first
            : std::clamp<int64_t>(tile.begin[a] - axis.before, 0, axis.length - 1);
    tile.loop[a].length = std::min(tile.loop[a].length, axis.length - begin);
    tile.offsets[1] += begin * tile.loop[a].stride[1];
  }
  return tile;
}

// How many elements go from x to y at a time, if both are contiguous there.
int64_t straight_run(const PadWalk& walk) {
  int64_t run = 1;
  for (int a = walk.loop.rank() - 1; a >= 0; --a) {
    if (walk.loop[a].stride != CopyLoop::Offsets{run, run}) break;
    run *= walk.axes[a].length;
    if (walk.axes[a].is_padded()) break;
  }
  return run;
}

[[gnu::noinline]] void pad_tiles(const PadPlan& plan, const ConstView& x, const void* constant,
                                 const View& y) {
  constexpr int64_t kTileBytes = 96 << 10;
  const PadWalk walk(plan, y, x);
  const int width = size_of(x.dtype);
  const int64_t x_bytes = element_count(x.shape) * width;
  const auto* source = x_bytes > 0 ? static_cast<const std::byte*>(x.data) : nullptr;
  const int64_t y_bytes = walk.loop.size() * width;
  const bool streams_rows =
      is_worth_streaming_rows(y_bytes) && straight_run(walk) * width >= 4 * kShortestStream;
  const bool streams = streams_rows || is_worth_streaming(y_bytes);
  const Tiling tiles(walk.loop, kTileBytes / width);
  parallel_for(tiles.count(), tiles.tile_size(), [&](int64_t begin, int64_t end) {
    TileWriter writer(y.data, width, streams && !streams_rows);
    Prefetcher ahead;
    for (int64_t i = begin; i < end; ++i) {
      ahead.restart();
      if (streams && source != nullptr && i + 1 < end) {
        const Tile next = source_of(walk, tiles[i + 1]);
        ahead.add(next.loop, 1, source + next.offsets[1] * width, width);
      }
      Tile tile = tiles[i];
      auto* place = static_cast<std::byte*>(writer.open(tile));
      BoxCopier(walk, tile, constant, width, {&ahead, streams_rows}).run(source, place);
      writer.close(&ahead);
    }
  });
}

}  // namespace

void pad(const PadPlan& plan, const ConstView& x, uint64_t constant, const View& y,
         const Context& /*context*/) {
  if (is_small_pad(plan)) return small_pad(plan, x, y);
  with_width(size_of(x.dtype), [&]<class T>(T) {
    const auto value = static_cast<T>(constant);
    pad_tiles(plan, x, &value, y);
  });
}

}  // namespace halfulp::cpu
