#pragma once

#include <array>
#include <cstdint>

#include "cpu/prefetcher.h"
#include "cpu/scratch.h"
#include "cpu/target.h"
#include "ops/pool/cpu/element.h"
#include "ops/pool/gather.h"

namespace halfulp::cpu {

// What a vector kernel sees: a box of results for several planes at once. At each position the
// planes lie side by side, one in each lane, so that any window geometry fills whole vectors.
struct PoolTile {
  std::array<Range, 3> results;
  std::array<Range, 3> sources;
  int64_t lanes;  // At least the lanes of a vector.
  DType dtype;
  AnyPlane in;
  AnyPlane out;
  // Forward, the winners have the strides of `out`, and are null if they are not wanted. Backward,
  // they have the strides of `in`.
  Plane<uint16_t> winners;
  Prefetcher* ahead;
  bool streams;  // Whether the kernel writes its results past the caches.

  // The same tile, with its lanes and the strides of `in` and `out` counted in halves.
  [[nodiscard]] PoolTile in_halves() const {
    const int halves = size_of(dtype) / 2;
    PoolTile tile = *this;
    tile.lanes *= halves;
    for (int a = 0; a < 3; ++a) {
      tile.in.stride[a] *= halves;
      tile.out.stride[a] *= halves;
    }
    return tile;
  }
};

class Stencils;

// These compute each result from its own sources or its columns, for windows that overlap little.
// The half dtypes need RoundUpward. float32 needs the default mode, and a tile that counts in
// halves.
struct StencilKernels {
  void (*sum)(const PoolTile& tile, const Stencils& stencils, Scratch& scratch);
  void (*max)(const PoolTile& tile, const Stencils& stencils, Scratch& scratch);
  void (*max_backward)(const PoolTile& tile, const Stencils& stencils, Scratch& scratch);
};

HALFULP_SIMD_TABLE_FOR(kBestCommonTarget, DType::kFloat32, StencilKernels, stencil_kernels)

}  // namespace halfulp::cpu
