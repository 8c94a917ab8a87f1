#pragma once

#include <array>
#include <cstdint>

#include "cpu/scratch.h"
#include "ops/interpolate/band.h"
#include "ops/interpolate/simd.h"

namespace halfulp::cpu {

// A box of results, and the sources that they read. Both are contiguous, and have the axes
// [planes, depth, height, width, lanes].
struct ResizedTile {
  int64_t planes;
  std::array<const Band*, kMostResizedAxes> bands;
  int64_t lanes;
  const void* sources;
  void* results;
};

// Computes one thread's tiles, an axis at a time, in up to three tiers.
//
// 1. If the weights are exact, it adds in doubles, and the processor's flag tells whether anything
//    was rounded. Mostly nothing was, and then ties cost nothing.
// 2. Otherwise it rounds upward, and carries a bound on each sum and on its negative.
// 3. Each result whose bounds round differently is settled on its own.
class ResizeTiers {
 public:
  // The floating-point mode must be the default.
  ResizeTiers(const InterpolatePlan& plan, bool is_transposed, DType dtype)
      : plan_(plan), is_transposed_(is_transposed), dtype_(dtype) {}

  [[nodiscard]] Band band(int axis, Range results) const {
    return {plan_.axes[axis], weighting_.units[axis], is_transposed_, results};
  }

  void compute(const ResizedTile& tile);

 private:
  TileSums add_up(const ResizedTile& tile, bool is_bounded);
  TileSums apply(const Band& band, int64_t outer, int64_t inner, TileSums from);
  TileSums transposed(TileSums from, int64_t from_stride, int64_t rows, int64_t columns,
                      int64_t to_stride);
  TileSums next_buffer(int64_t count, bool is_bounded);
  void settle_result(const ResizedTile& tile, int64_t index) const;

  const InterpolatePlan& plan_;
  bool is_transposed_;
  DType dtype_;
  Weighting weighting_{plan_};
  const InterpolateKernels* simd_ = interpolate_kernels(dtype_);
  // Neighbouring tiles are mostly alike, so each starts with the tier that the last one needed.
  bool expects_exact_ = weighting_.is_exact();
  // Each step reads one of these, and writes the other.
  std::array<Scratch, 2> buffers_;
  int current_ = 0;
  Scratch undecided_;
};

}  // namespace halfulp::cpu
