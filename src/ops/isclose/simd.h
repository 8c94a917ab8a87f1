#pragma once

#include <cstdint>

#include "cpu/target.h"
#include "halfulp/isclose.h"

namespace halfulp::cpu {

using CloseRun = void(const void* x, const void* y, const CloseOptions& options, uint8_t* close,
                      int64_t count);

// For x and y of the same half dtype.
struct CloseKernels {
  // Up to this, a tolerance is a finite float.
  static constexpr double kLargestTolerance = 0x1p127;

  CloseRun* isclose;
  // Quicker, but may also be false where all are close.
  bool (*surely_close)(const uint16_t* x, const uint16_t* y, const CloseOptions& options,
                       int64_t count);
};

HALFULP_SIMD_TABLE(CloseKernels, close_kernels)

}  // namespace halfulp::cpu
