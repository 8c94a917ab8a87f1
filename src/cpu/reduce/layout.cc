#include "cpu/reduce/layout.h"

#include <algorithm>
#include <cstdlib>

#include "numeric/integer.h"

namespace halfulp::cpu::reduce {
namespace {

// A tile's elements. They repay its set-up, and its buffers still fit the nearest caches.
constexpr int64_t kCheapTile = 1 << 15;
constexpr int64_t kCostlyTile = 1 << 13;
// Lanes add up no more than this stretch of a row at a time, which keeps the bounds of sums small.
constexpr int64_t kLongestStretch = 1 << 13;
// From these sizes on, a tile stops at a gap in memory, since copying to close it would cost more.
constexpr int64_t kLongStretch = 1 << 9;
constexpr int64_t kLargeBlock = 1 << 12;

// Across rows, a block's lines are long enough for the processor's prefetching, and short enough
// for the per-row arrays to stay in the nearest cache.
constexpr int64_t kShortestLine = 1 << 8;
constexpr int64_t kLongestLine = 1 << 10;
constexpr int64_t kCachedBlock = 1 << 17;
// Short lines so many elements apart share a few sets of the cache. Many of them evict each other.
constexpr int64_t kCollidingStride = 1 << 11;
// A strip folds its sums into the per-row arrays, which so many steps repay. Cheap steps must be
// four times as many.
constexpr int64_t kFewestLines = 16;

// How many rows lie between one element of a row and the next, in the first operand's memory.
int64_t interleaved_rows(const Axes& kept, const Axes& reduced) {
  const int64_t step = std::abs(reduced[reduced.rank() - 1].stride[0]);
  int64_t rows = 1;
  for (int axis = 0; axis < kept.rank(); ++axis) {
    const int64_t stride = std::abs(kept[axis].stride[0]);
    if (stride != 0 && stride < step) rows *= kept[axis].length;
  }
  return rows;
}

// How many rows follow one another in the first operand's memory, if the others keep two axes
// apart.
int64_t adjacent_rows(const Axes& kept) {
  const Axes::Axis& inner = kept[kept.rank() - 1];
  if (kept.rank() == 1 || inner.length > kShortestLine) return inner.length;
  const Axes::Axis& outer = kept[kept.rank() - 2];
  return inner.length * (outer.stride[0] == inner.length * inner.stride[0] ? outer.length : 1);
}

}  // namespace

Layout::Layout(const Operand* operands, int operand_count, const Axes& kept, const Axes& reduced,
               int64_t strands, int64_t cost)
    : operands(operands), kernels(*block_kernels(DType::kFloat32)), lanes(kernels.lanes) {
  const int64_t length = std::max<int64_t>(reduced.size(), 1);
  const int64_t tile = cost <= kOnePassCost ? kCheapTile : kCostlyTile;
  const int64_t interleaved = interleaved_rows(kept, reduced);
  if (2 * interleaved >= lanes) {
    is_across = true;
    int64_t rows = kLongestLine;
    const bool is_evicted = length * kShortestLine > kCachedBlock &&
                            reduced[reduced.rank() - 1].stride[0] % kCollidingStride == 0;
    if (cost > kOnePassCost && !is_evicted)
      rows = std::clamp(kCachedBlock / length, kShortestLine, kLongestLine);
    const int64_t adjacent = adjacent_rows(kept);
    if (adjacent >= lanes && adjacent * length >= kLargeBlock) rows = std::min(rows, adjacent);
    blocks = Partition(kept, rows, lanes);
    const int64_t lines = tile / std::max(blocks.largest(), lanes);
    tiles = Partition(reduced,
                      std::max(lines, cost <= kOnePassCost ? 4 * kFewestLines : kFewestLines), 1);
  } else if (length < (cost <= kOnePassCost ? lanes : 2 * lanes) && kept.size() > length) {
    // Transposing rows this short costs less than folding the lanes of each.
    is_across = true;
    blocks = Partition(kept, std::min(tile / length, kLongestLine / 2), lanes);
    tiles = Partition(reduced, length, 1);
  } else {
    const int64_t rows = std::max({tile / length, interleaved, strands});
    int64_t stretch = std::clamp((strands > 1 ? kCheapTile : tile) / rows,
                                 std::max(kLongStretch, lanes), kLongestStretch);
    const int64_t adjacent = reduced[reduced.rank() - 1].length;
    if (adjacent >= kLongStretch) stretch = std::min(stretch, adjacent);
    blocks = Partition(kept, rows, 1);
    tiles = Partition(reduced, stretch, lanes);
  }
  for (int k = 0; k < operand_count; ++k) {
    lane_strides[k] = of_lanes().even_stride(k);
    line_strides[k] = of_lines().even_stride(k);
  }
}

// Lines a large power of two apart would compete for the same places in the cache.
int64_t Layout::pitch(int64_t width) const {
  const int64_t whole = round_up(width, lanes);
  return whole % 256 == 0 ? whole + kMostLanes : whole;
}

Tile::Array Layout::array(void* data, DType dtype, int64_t line, int64_t lane) const {
  const int size = size_of(dtype);
  return {static_cast<std::byte*>(data), (is_across ? lane : line) * size,
          (is_across ? line : lane) * size, dtype};
}

}  // namespace halfulp::cpu::reduce
