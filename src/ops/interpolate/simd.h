#pragma once

#include <cstdint>

#include "cpu/target.h"
#include "ops/interpolate/band.h"

namespace halfulp::cpu {

// An array of doubles. If `negated` is null, `upper` holds the numbers themselves. Otherwise it
// holds upper bounds on them, and `negated` holds upper bounds on their negatives.
struct TileSums {
  double* upper;
  double* negated;
};

// These may read and write up to kSlack doubles past the end of any TileSums.
struct InterpolateKernels {
  static constexpr int64_t kSlack = 32;

  int64_t vector_doubles;

  // The bounds are those of x times any number within `error` of 1, if the rounding is upward.
  void (*widen)(const void* x, int64_t count, double error, TileSums to);

  // Applies a band to the middle axis of an array of shape [outer, sources, inner].
  void (*combine)(const Band& band, int64_t outer, int64_t inner, TileSums from, TileSums to);

  // to[column * to_stride + row] = from[row * from_stride + column]. `to` needs room for the
  // columns that fill the last vector.
  void (*transpose)(const double* from, int64_t from_stride, int64_t rows, int64_t columns,
                    double* to, int64_t to_stride);

  // Rounds each sum over the divisor, in the default mode. Lists the positions whose bounds round
  // differently, some perhaps twice, and returns how many it listed.
  int64_t (*round)(TileSums sums, int64_t count, double divisor, void* results, int64_t* undecided);

  void (*clear_negative_zeros)(uint16_t* halves, int64_t count);
};

HALFULP_SIMD_TABLE_FOR(kBestCommonTarget, DType::kFloat32, InterpolateKernels, interpolate_kernels)

}  // namespace halfulp::cpu
