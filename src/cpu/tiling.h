#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "core/loop.h"
#include "numeric/integer.h"

namespace halfulp::cpu {

// What a tile's shape is chosen for: to use the cache lines that each operand touches, or to be one
// stretch of the loop's own order.
enum class TileShape : uint8_t { kForCaches, kInOrder };

// Cuts a loop into boxes of about `budget` elements, which take whole inner axes where they can.
template <size_t kOperands>
class Tiling {
 public:
  struct Tile {
    std::array<int64_t, kMaxLoopRank> begin;
    typename Loop<kOperands>::Offsets offsets;  // Of the first element.
    Loop<kOperands> loop;
  };

  // The loop is not empty.
  Tiling(const Loop<kOperands>& loop, int64_t budget, TileShape shape = TileShape::kForCaches)
      : loop_(loop) {
    block_.fill(1);
    for (size_t k = 0; k < kOperands && shape == TileShape::kForCaches; ++k) {
      if (loop[loop.rank() - 1].stride[k] == 0) continue;  // It reads one value for a whole row.
      const int axis = loop.fastest_axis(k);
      block_[axis] = std::min(loop[axis].length, kMinimumRun);
    }
    for (int axis = loop.rank() - 1; axis >= 0; --axis) {
      const int64_t length = loop[axis].length;
      const int64_t room = std::max(block_[axis], budget / (tile_size() / block_[axis]));
      // Equal blocks leave no sliver at the end; long ones are whole vectors too.
      const int64_t block = ceil_div(length, ceil_div(length, room));
      block_[axis] = std::min(length, room >= kMinimumRun ? round_up(block, 32) : block);
      blocks_[axis] = ceil_div(length, block_[axis]);
    }
  }

  // The most elements in a tile.
  [[nodiscard]] int64_t tile_size() const {
    int64_t size = 1;
    for (int axis = 0; axis < loop_.rank(); ++axis) size *= block_[axis];
    return size;
  }

  [[nodiscard]] int64_t count() const {
    int64_t count = 1;
    for (int axis = 0; axis < loop_.rank(); ++axis) count *= blocks_[axis];
    return count;
  }

  Tile operator[](int64_t index) const {
    Tile tile{{}, {}, loop_};
    for (int axis = loop_.rank() - 1; axis >= 0; --axis) {
      if (blocks_[axis] == 1) continue;
      tile.begin[axis] = index % blocks_[axis] * block_[axis];
      index /= blocks_[axis];
      tile.loop[axis].length = std::min(block_[axis], loop_[axis].length - tile.begin[axis]);
      loop_.advance(tile.offsets, axis, tile.begin[axis]);
    }
    return tile;
  }

 private:
  static constexpr int64_t kMinimumRun = 64;

  Loop<kOperands> loop_;
  std::array<int64_t, kMaxLoopRank> block_{};   // A tile's length along each axis,
  std::array<int64_t, kMaxLoopRank> blocks_{};  // and how many there are along it.
};

}  // namespace halfulp::cpu
