#pragma once

#include <cstddef>

#include "cpu/copy.h"
#include "cpu/scratch.h"

namespace halfulp::cpu {

// Gives one thread the elements of an input's tiles side by side.
class TileReader {
 public:
  // In place if they are contiguous, and otherwise in a buffer that lasts until the next call.
  template <class Tile>
  const void* read(const Tile& tile, size_t operand, const void* data, int width) {
    const void* corner = static_cast<const std::byte*>(data) + tile.offsets[operand] * width;
    if (tile.loop.is_contiguous(operand)) return corner;
    const CopyLoop loop = packing(tile.loop, operand);
    void* buffer = scratch_.reserve<std::byte>(loop.size() * width);
    // A broadcast input has the same tile again and again.
    if (corner != packed_corner_ || loop != packed_) copy(loop, buffer, corner, width);
    packed_corner_ = corner;
    packed_ = loop;
    return buffer;
  }

 private:
  Scratch scratch_;
  const void* packed_corner_ = nullptr;
  CopyLoop packed_;
};

}  // namespace halfulp::cpu
