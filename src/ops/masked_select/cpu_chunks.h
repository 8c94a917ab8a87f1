#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <utility>
#include <vector>

#include "core/layout.h"
#include "core/loop.h"
#include "cpu/parallel.h"
#include "cpu/tile_reader.h"
#include "cpu/tiling.h"
#include "numeric/integer.h"
#include "ops/masked_select/simd.h"

namespace halfulp::cpu {

inline int64_t plain_count(const uint8_t* mask, int64_t count) {
  return count - std::count(mask, mask + count, 0);
}

// The broadcast shape, which is not empty, in row-major order. It is cut into chunks whose selected
// elements are counted, so that each thread knows where its own go.
class MaskChunks {
 public:
  // The operands of its loops. kIndex counts the elements.
  enum Operand : uint8_t { kX, kMask, kIndex };
  using Tile = Tiling<3>::Tile;

  MaskChunks(const Dims& shape, const ConstView& x, const ConstView& mask,
             decltype(&plain_count) count)
      : loop_(merged_loop(shape, x, mask)),
        mask_(static_cast<const uint8_t*>(mask.data)),
        chunks_(loop_, std::max(kTileElements, loop_.size() / kMostChunks), TileShape::kInOrder),
        starts_(chunks_.count() + 1) {
    const int64_t cost = std::min(chunks_.tile_size(), element_count(mask.shape));
    parallel_for(chunks_.count(), cost, [&](int64_t begin, int64_t end) {
      TileReader reader;
      for (int64_t i = begin; i < end; ++i) {
        Tile distinct = chunks_[i];
        int64_t copies = 1;
        for (int a = 0; a < loop_.rank(); ++a) {
          if (loop_[a].stride[kMask] == 0) copies *= std::exchange(distinct.loop[a].length, 1);
        }
        for_each_tile(distinct, [&](const Tile& tile) {
          starts_[i + 1] += copies * count(mask_of(tile, reader), tile.loop.size());
        });
      }
    });
    std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
  }

  [[nodiscard]] const Loop<3>& loop() const { return loop_; }
  [[nodiscard]] int64_t selected() const { return starts_.back(); }

  // Calls visit(chunks, the places of their selected elements) on each thread.
  template <class Visit>
  void share(const Visit& visit) const {
    parallel_for(chunks_.count(), chunks_.tile_size(), [&](int64_t begin, int64_t end) {
      visit(Range{begin, end}, Range{starts_[begin], starts_[end]});
    });
  }

  [[nodiscard]] bool selects_any(int64_t chunk) const {
    return starts_[chunk + 1] > starts_[chunk];
  }

  // Calls visit(tile) for parts of a chunk that are small enough to pack, in order.
  template <class Visit>
  void for_each_tile(int64_t chunk, const Visit& visit) const {
    for_each_tile(chunks_[chunk], visit);
  }

  const uint8_t* mask_of(const Tile& tile, TileReader& reader) const {
    return static_cast<const uint8_t*>(reader.read(tile, kMask, mask_, 1));
  }

  // Whether the mask takes or leaves whole rows of x, which are long and contiguous.
  [[nodiscard]] bool selects_rows() const {
    const Loop<3>::Axis& row = loop_[loop_.rank() - 1];
    return row.stride[kMask] == 0 && row.stride[kX] == 1 && row.length >= kShortestRow;
  }

  // If it does, calls visit(offset from the tile's corner in x, length, is selected) for each.
  template <class Visit>
  void for_each_row(Tile tile, const Visit& visit) const {
    const int64_t length = tile.loop.pop_back().length;
    const uint8_t* mask = mask_ + tile.offsets[kMask];
    tile.loop.for_each(
        [&](const Loop<3>::Offsets& at) { visit(at[kX], length, mask[at[kMask]] != 0); });
  }

 private:
  static constexpr int64_t kShortestRow = 64;
  static constexpr int64_t kTileElements = 1 << 14;
  static constexpr int64_t kMostChunks = 1 << 14;

  static Loop<3> merged_loop(const Dims& shape, const ConstView& x, const ConstView& mask) {
    Loop<3> loop(shape,
                 {broadcast_strides(x.shape, x.strides, shape),
                  broadcast_strides(mask.shape, mask.strides, shape), contiguous_strides(shape)});
    loop.merge();
    return loop;
  }

  template <class Visit>
  static void for_each_tile(const Tile& chunk, const Visit& visit) {
    if (chunk.loop.size() <= 2 * kTileElements) return visit(chunk);
    const Tiling tiles(chunk.loop, kTileElements, TileShape::kInOrder);
    for (int64_t i = 0; i < tiles.count(); ++i) {
      Tile tile = tiles[i];
      for (size_t k = 0; k < tile.offsets.size(); ++k) tile.offsets[k] += chunk.offsets[k];
      visit(tile);
    }
  }

  Loop<3> loop_;
  const uint8_t* mask_;
  Tiling<3> chunks_;
  std::vector<int64_t> starts_;
};

}  // namespace halfulp::cpu
