#pragma once

#include "cpu/reduce/tile.h"

namespace halfulp::cpu {

// Two passes that use every kind of operand of the row engine, and round nothing on the way.
struct RowProbes {
  enum : uint8_t { kX, kWeight, kY, kTotal, kKept, kOffset, kCount };

  // Keeps x. Counts its positive elements in the total and in result 0, and finds the last index in
  // result 1.
  void (*count)(const reduce::Tile&);
  // y is the weight where x is positive, is left open where x is negative, and is otherwise the
  // row's value.
  void (*choose)(const reduce::Tile&, const double* values);
};

HALFULP_SIMD_TABLE_FOR(kBestCommonTarget, DType::kFloat32, RowProbes, row_probes)

}  // namespace halfulp::cpu
