#pragma once

#include <cstdint>

#include "cpu/target.h"
#include "halfulp/isclose.h"

namespace halfulp::cpu {

struct CloseKernels {
  // Up to this, a tolerance is a finite float.
  static constexpr double kLargestTolerance = 0x1p127;

  // These two are for x and y of the table's half dtype, and tolerances up to that.
  void (*isclose)(const uint16_t* x, const uint16_t* y, const CloseOptions& options, uint8_t* close,
                  int64_t count);
  // Quicker, but may also be false where all are close.
  bool (*surely_close)(const uint16_t* x, const uint16_t* y, const CloseOptions& options,
                       int64_t count);
  // For any floating dtypes and tolerances.
  void (*isclose_in_doubles)(const void* x, DType x_dtype, const void* y, DType y_dtype,
                             const CloseOptions& options, uint8_t* close, int64_t count);
};

HALFULP_SIMD_TABLE(CloseKernels, close_kernels)

}  // namespace halfulp::cpu
