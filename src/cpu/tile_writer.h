#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "core/loop.h"
#include "cpu/copy.h"
#include "cpu/scratch.h"
#include "numeric/integer.h"

// An ordinary store first reads its cache line from memory. A result that is too large to stay in
// the caches anyway is better made in a buffer, a tile at a time, and streamed past them.
namespace halfulp::cpu {

using Bytes = std::span<const std::byte>;

// For an op that writes and reads so many bytes.
bool is_worth_streaming(int64_t written, int64_t read);

// From an operand's lowest offset to just past its highest, in a loop that is not empty.
template <size_t kOperands>
Range extent_of(const Loop<kOperands>& loop, size_t operand) {
  Range extent{0, 1};
  for (int a = 0; a < loop.rank(); ++a) {
    const int64_t reach = (loop[a].length - 1) * loop[a].stride[operand];
    (reach < 0 ? extent.begin : extent.end) += reach;
  }
  return extent;
}

// The memory that holds one operand of a tile, or none if that is mostly gaps.
template <class Tile>
Bytes bytes_of(const Tile& tile, size_t operand, const void* data, int width) {
  const Range extent = extent_of(tile.loop, operand);
  if (extent.size() > 2 * tile.loop.size()) return {};
  return {static_cast<const std::byte*>(data) + (tile.offsets[operand] + extent.begin) * width,
          static_cast<size_t>(extent.size() * width)};
}

// One thread's way into a result, which is operand 0 of its tiles.
class TileWriter {
 public:
  enum class Need : uint8_t { kAnyStrides, kContiguous };

  TileWriter(void* result, int width, bool streams = false)
      : result_(static_cast<std::byte*>(result)), width_(width), streams_(streams) {}
  TileWriter(const TileWriter&) = delete;
  TileWriter& operator=(const TileWriter&) = delete;
  ~TileWriter();

  // Where to write a tile's corner. If that is in a buffer, the tile gets the buffer's strides.
  template <class Tile>
  void* open(Tile& tile, Need need = Need::kAnyStrides) {
    corner_ = result_ + tile.offsets[0] * width_;
    const bool is_contiguous = tile.loop.is_contiguous(0);
    const bool is_buffered = is_contiguous ? streams_ : need == Need::kContiguous;
    bytes_ = is_buffered ? tile.loop.size() * width_ : 0;
    if (!is_buffered) return corner_;
    unpacking_.reset();
    if (!is_contiguous) {
      unpacking_ = reversed(packing(tile.loop, 0));
      for (int a = 0; a < tile.loop.rank(); ++a)
        tile.loop[a].stride[0] = (*unpacking_)[a].stride[1];
    }
    return buffer();
  }

  // Puts the tile in its place. While it streams, it prefetches what the next one will read.
  void close(Bytes upcoming = {});

 private:
  std::byte* buffer() { return scratch_.reserve<std::byte>(bytes_); }

  std::byte* result_;
  int width_;
  bool streams_;
  Scratch scratch_;
  // Of the open tile.
  std::byte* corner_ = nullptr;
  int64_t bytes_ = 0;                  // In the buffer.
  std::optional<CopyLoop> unpacking_;  // Unless it is streamed.
};

}  // namespace halfulp::cpu
