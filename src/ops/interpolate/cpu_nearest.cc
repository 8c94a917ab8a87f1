// The nearest modes' forward pass, which only copies.

#include <cstddef>

#include "core/layout.h"
#include "cpu/parallel.h"
#include "cpu/tile_writer.h"
#include "cpu/tiling.h"
#include "ops/interpolate/kernels.h"
#include "ops/interpolate/layout.h"

namespace halfulp::cpu {

void interpolate_nearest(const ConstView& x, const InterpolatePlan& plan, const View& y,
                         const Context& /*context*/) {
  constexpr int64_t kTileElements = 1 << 16;
  if (element_count(y.shape) == 0) return;
  Loop<2> loop = ImageLayout(plan, x, y).loop;
  std::array<int64_t, kMostResizedAxes> strides{};
  for (int i = 0; i < kMostResizedAxes; ++i) {
    strides[i] = std::exchange(loop[ImageLayout::kSpatial + i].stride[ImageLayout::kFrom], 0);
  }
  const int width = size_of(x.dtype);
  const Tiling tiles(loop, kTileElements, TileShape::kInOrder);
  parallel_for(tiles.count(), tiles.tile_size() * 2, [&](int64_t begin, int64_t end) {
    TileWriter writer(y.data, width);
    PixelOffsets offsets;
    std::array<Range, kMostResizedAxes> listed{};
    for (int64_t t = begin; t < end; ++t) {
      auto tile = tiles[t];
      for (int i = 0; i < kMostResizedAxes; ++i) {
        const int axis = ImageLayout::kSpatial + i;
        const Range outputs{tile.begin[axis], tile.begin[axis] + tile.loop[axis].length};
        if (std::exchange(listed[i], outputs) == outputs) continue;
        offsets[i].resize(outputs.size());
        for (int64_t k = 0; k < outputs.size(); ++k) {
          offsets[i][k] = plan.axes[i].position(outputs.begin + k).pixel * strides[i];
        }
      }
      const auto* corner =
          static_cast<const std::byte*>(x.data) + tile.offsets[ImageLayout::kFrom] * width;
      void* to = writer.open(tile, TileWriter::Need::kContiguous);
      gather_pixels(tile.loop, offsets, corner, width, to);
      writer.close();
    }
  });
}

}  // namespace halfulp::cpu
