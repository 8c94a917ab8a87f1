#include "cpu/tile_writer.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "cpu/parallel.h"

namespace halfulp::cpu {

bool is_worth_streaming(int64_t written, int64_t read) {
  // About what the last-level cache holds for these threads.
  constexpr int64_t kBytesEach = 4 << 20;
  constexpr int kFewest = 6;
  if (written < kFewest * kBytesEach / 2) return false;
  const int64_t cached = std::max(kFewest, thread_count()) * kBytesEach;
  return written + std::min(read, written) >= cached && copy_kernels(DType::kFloat16) != nullptr;
}

TileWriter::~TileWriter() {
  if (streams_) copy_kernels(DType::kFloat16)->finish_streams();
}

void TileWriter::close(Bytes upcoming) {
  if (bytes_ == 0) return;
  const std::byte* from = buffer();
  if (unpacking_) return copy(*unpacking_, corner_, from, width_);
  const int64_t head = std::min<int64_t>(-std::bit_cast<uintptr_t>(corner_) % kCacheLine, bytes_);
  const int64_t lines = (bytes_ - head) / kCacheLine;
  const int64_t tail = head + lines * kCacheLine;
  // A line that the tile only partly covers takes ordinary stores.
  if (tail != bytes_) __builtin_prefetch(corner_ + tail, 1);
  std::memcpy(corner_, from, head);
  if (lines > 0)
    copy_kernels(DType::kFloat16)->stream(from + head, corner_ + head, lines, upcoming);
  std::memcpy(corner_ + tail, from + tail, bytes_ - tail);
}

}  // namespace halfulp::cpu
