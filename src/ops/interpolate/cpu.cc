// Cuts a weighted interpolation, or the gradient of any, into tiles.

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <vector>

#include "core/layout.h"
#include "cpu/parallel.h"
#include "cpu/tile_reader.h"
#include "cpu/tile_writer.h"
#include "cpu/tiling.h"
#include "ops/interpolate/kernels.h"
#include "ops/interpolate/layout.h"
#include "ops/interpolate/periodic.h"
#include "ops/interpolate/tiers.h"

namespace halfulp::cpu {
namespace {

constexpr int kPlanes = ImageLayout::kPlanes;
constexpr int kSpatial = ImageLayout::kSpatial;
constexpr int kLanes = ImageLayout::kLanes;
constexpr int kLastSpatial = kLanes - 1;
constexpr size_t kFrom = ImageLayout::kFrom;

using Tile = Tiling<2>::Tile;
// A tile's length along each axis of the result.
using Blocks = std::array<int64_t, ImageLayout::kRank>;

// Two buffers of so many doubles stay well within a second-level cache.
constexpr int64_t kTileDoubles = 1 << 13;
// The periodic method has no buffers.
constexpr int64_t kPeriodicTile = 1 << 16;
constexpr int64_t kMostLanes = 64;
// Fewer lanes, or rows to transpose, would leave the inner loops short.
constexpr int64_t kLeastAcross = 16;

class Resizing {
 public:
  Resizing(const ConstView& from, const InterpolatePlan& plan, bool is_transposed, const View& to)
      : from_(from),
        plan_(plan),
        is_transposed_(is_transposed),
        to_(to),
        loop_(ImageLayout(plan, from, to).loop),
        periodic_(PeriodicSummer::kernels_for(plan, is_transposed, loop_, to.dtype)) {
    choose_blocks();
  }

  void run() const {
    int64_t tiles = 1;
    for (int axis = 0; axis < ImageLayout::kRank; ++axis) tiles *= block_count(axis);
    const int64_t cost = interpolate_kernels(to_.dtype) != nullptr ? 3 : 8 * kScalarCost;
    const auto total = static_cast<int64_t>(std::min<Int128>(footprint(blocks_) * cost, INT64_MAX));
    parallel_for(tiles, total, [&](int64_t begin, int64_t end) {
      Worker worker(*this);
      for (int64_t i = begin; i < end; ++i) worker.compute(tile_at(i));
    });
  }

 private:
  // What one thread keeps from tile to tile.
  class Worker {
   public:
    explicit Worker(const Resizing& job) : job_(job) {
      // The bands of a very long axis would take more memory than its arrays.
      constexpr int64_t kMostBands = 256;
      for (int i = 0; i < kMostResizedAxes; ++i) {
        bands_[i].resize(std::min(job.block_count(kSpatial + i), kMostBands));
      }
    }

    void compute(Tile tile) {
      ResizedTile box{tile.loop[kPlanes].length, {}, tile.loop[kLanes].length, nullptr, nullptr};
      for (int i = 0; i < kMostResizedAxes; ++i) box.bands[i] = &band_of(tile, i);
      if (job_.periodic_ != nullptr) {
        const auto* from = static_cast<const uint16_t*>(job_.from_.data) + tile.offsets[kFrom];
        auto* to = static_cast<uint16_t*>(job_.to_.data) + tile.offsets[ImageLayout::kTo];
        return summer_.sum(*job_.periodic_, tile.loop, box.bands, from, to);
      }
      box.results = writer_.open(tile, TileWriter::Need::kContiguous);
      const auto is_unread = [](const Band* band) { return band->source_count() == 0; };
      if (std::ranges::any_of(box.bands, is_unread)) {
        std::memset(box.results, 0, tile.loop.size() * width_);
      } else {
        box.sources = read_sources(tile, box);
        tiers_.compute(box);
      }
      writer_.close();
    }

   private:
    const Band& band_of(const Tile& tile, int i) {
      const int axis = kSpatial + i;
      const Range results{tile.begin[axis], tile.begin[axis] + tile.loop[axis].length};
      Band& band = bands_[i][results.begin / job_.blocks_[axis] % std::ssize(bands_[i])];
      if (band.results() != results) band = tiers_.band(i, results);
      return band;
    }

    const void* read_sources(Tile tile, const ResizedTile& box) {
      const bool is_dense = std::ranges::all_of(box.bands, &Band::is_dense);
      for (int i = 0; i < kMostResizedAxes; ++i) {
        const Band& band = *box.bands[i];
        const int64_t stride = tile.loop[kSpatial + i].stride[kFrom];
        tile.loop[kSpatial + i].length = band.source_count();
        if (is_dense) {
          tile.offsets[kFrom] += band.source(0) * stride;
          continue;
        }
        offsets_[i].resize(band.source_count());
        for (int64_t k = 0; k < band.source_count(); ++k) offsets_[i][k] = band.source(k) * stride;
      }
      if (is_dense) return reader_.read(tile, kFrom, job_.from_.data, width_);
      void* sources = gathered_.reserve<std::byte>(tile.loop.size() * width_);
      const auto* data = static_cast<const std::byte*>(job_.from_.data);
      gather_pixels(tile.loop, offsets_, data + tile.offsets[kFrom] * width_, width_, sources);
      return sources;
    }

    const Resizing& job_;
    int width_ = size_of(job_.to_.dtype);
    ResizeTiers tiers_{job_.plan_, job_.is_transposed_, job_.to_.dtype};
    PeriodicSummer summer_{job_.plan_, job_.is_transposed_};
    std::array<std::vector<Band>, kMostResizedAxes> bands_;
    TileReader reader_;
    TileWriter writer_{job_.to_.data, width_};
    PixelOffsets offsets_;
    Scratch gathered_;
  };

  [[nodiscard]] int64_t block_count(int axis) const {
    return ceil_div(loop_[axis].length, blocks_[axis]);
  }

  // The offset among the sources leaves out the spatial axes.
  [[nodiscard]] Tile tile_at(int64_t index) const {
    Tile tile{{}, {}, loop_};
    for (int axis = kLanes; axis >= 0; --axis) {
      const int64_t begin = tile.begin[axis] = index % block_count(axis) * blocks_[axis];
      index /= block_count(axis);
      tile.loop[axis].length = std::min(blocks_[axis], loop_[axis].length - begin);
      tile.offsets[ImageLayout::kTo] += begin * loop_[axis].stride[ImageLayout::kTo];
      if (axis < kSpatial || axis == kLanes)
        tile.offsets[kFrom] += begin * loop_[axis].stride[kFrom];
    }
    return tile;
  }

  // About the most doubles that a tile has at any step. The few sources beyond its edges are left
  // out.
  [[nodiscard]] Int128 footprint(const Blocks& blocks) const {
    Int128 size = Int128{blocks[kPlanes]} * blocks[kLanes];
    for (int i = 0; i < kMostResizedAxes; ++i) {
      const ResizedAxis& axis = plan_.axes[i];
      const int64_t block = blocks[kSpatial + i];
      const Int128 sources = is_transposed_ ? Int128{block} * axis.outputs / axis.pixels
                                            : std::min(Int128{block} * axis.pixels / axis.outputs,
                                                       Int128{block} * 4 * axis.reach());
      size *= std::max<Int128>(block, sources);
    }
    return size;
  }

  // Doubles a block, if the tile has room for that.
  bool grow(int axis) {
    Blocks larger = blocks_;
    larger[axis] = std::min(2 * blocks_[axis], loop_[axis].length);
    const int64_t budget = periodic_ != nullptr ? kPeriodicTile : kTileDoubles;
    if (larger == blocks_ || footprint(larger) > budget) return false;
    blocks_ = larger;
    return true;
  }

  // A tile is about as long as it is high, so that few sources are read twice. With few lanes, it
  // is much longer, so that its rows are whole cache lines.
  void choose_blocks() {
    blocks_.fill(1);
    blocks_[kLanes] =
        std::min(loop_[kLanes].length, periodic_ != nullptr ? INT64_MAX : kLeastAcross);
    while (blocks_[kLanes] < kMostLanes && grow(kLanes)) continue;
    const int64_t least_planes = plan_.rank == 1 ? kLeastAcross / blocks_[kLanes] : 1;
    while (blocks_[kPlanes] < least_planes && grow(kPlanes)) continue;
    const int64_t stretch = std::max<int64_t>(kLeastAcross / blocks_[kLanes], 1);
    for (bool has_grown = true; has_grown;) {
      std::array axes{kLastSpatial, kLastSpatial - 1, kLastSpatial - 2};
      std::ranges::sort(axes, {}, [&](int axis) {
        return std::pair(blocks_[axis] * (axis == kLastSpatial ? 1 : stretch), -axis);
      });
      has_grown = std::ranges::any_of(axes, [&](int axis) { return grow(axis); });
    }
    while (grow(kLanes) || grow(kPlanes)) continue;
  }

  const ConstView& from_;
  const InterpolatePlan& plan_;
  bool is_transposed_;
  const View& to_;
  Loop<2> loop_;
  const SumKernels* periodic_;
  Blocks blocks_{};
};

}  // namespace

void interpolate(const ConstView& x, const InterpolatePlan& plan, const View& y,
                 const Context& /*context*/) {
  if (element_count(y.shape) > 0) Resizing(x, plan, false, y).run();
}

void interpolate_backward(const ConstView& dy, const InterpolatePlan& plan, const View& dx,
                          const Context& /*context*/) {
  if (element_count(dx.shape) > 0) Resizing(dy, plan, true, dx).run();
}

}  // namespace halfulp::cpu
