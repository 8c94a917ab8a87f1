#include "cpu/copy.h"

#include <algorithm>
#include <cstddef>

#include "core/dtype.h"
#include "cpu/parallel.h"
#include "cpu/tiling.h"

namespace halfulp::cpu {
namespace {

constexpr int64_t kTileElements = 1 << 15;
// From here on, the C library copies a row as fast as a vector kernel.
constexpr int64_t kLongRow = 1 << 13;

template <class T>
void copy_rows(CopyLoop loop, T* to, const T* from) {
  const CopyLoop::Axis row = loop.take(loop.row_axis(CopyKernels::kShortest));
  loop.for_each([&](const CopyLoop::Offsets& at) {
    copy_line(to + at[0], row.stride[0], from + at[1], row.stride[1], row.length);
  });
}

// Returns false, and does nothing, unless a vector kernel suits the strides.
bool copy_in_vectors(CopyLoop& loop, uint16_t* to, const uint16_t* from) {
  const CopyKernels* simd = copy_kernels(DType::kFloat16);
  const int last = loop.rank() - 1;
  const CopyLoop::Axis row = loop[last];
  if (simd == nullptr || last == 0 || row.stride[0] != 1 || row.length < CopyKernels::kShortest)
    return false;
  if ((row.stride[1] == 0 || row.stride[1] == 1) && row.length < kLongRow) {
    loop.pop_back();
    const CopyLoop::Axis rows = loop.pop_back();
    loop.for_each(
        [&](const CopyLoop::Offsets& at) { simd->copy_rows(from + at[1], to + at[0], rows, row); });
    return true;
  }
  const int across = loop.fastest_axis(1);
  if (row.stride[1] == 0 || across == last || loop[across].stride[1] != 1 ||
      loop[across].length < CopyKernels::kShortest)
    return false;
  const CopyLoop::Axis rows = loop.pop_back();
  const CopyLoop::Axis columns = loop.take(across);
  loop.for_each([&](const CopyLoop::Offsets& at) {
    simd->transpose(from + at[1], rows.stride[1], to + at[0], columns.stride[0], rows.length,
                    columns.length);
  });
  return true;
}

}  // namespace

void copy(CopyLoop loop, void* to, const void* from, int width) {
  if (loop.size() == 0) return;
  loop.sort_by(0);
  loop.merge();
  if (width == 2 &&
      copy_in_vectors(loop, static_cast<uint16_t*>(to), static_cast<const uint16_t*>(from))) {
    return;
  }
  with_width(width, [&]<class T>(T) {
    copy_rows(loop, static_cast<T*>(to), static_cast<const T*>(from));
  });
}

void parallel_copy(CopyLoop loop, void* to, const void* from, int width) {
  if (loop.size() == 0) return;
  loop.sort_by(0);
  loop.merge();
  const Tiling tiles(loop, kTileElements);
  parallel_for(tiles.count(), tiles.tile_size(), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const auto tile = tiles[i];
      copy(tile.loop, static_cast<std::byte*>(to) + tile.offsets[0] * width,
           static_cast<const std::byte*>(from) + tile.offsets[1] * width, width);
    }
  });
}

}  // namespace halfulp::cpu
