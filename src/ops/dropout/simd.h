#pragma once

#include <cstdint>

#include "cpu/target.h"

namespace halfulp::cpu {

struct DropoutKernels {
  // Rounds the double x * factor where `kept` is 0xFF, and writes +0 where it is 0.
  void (*scale_kept)(const void* x, const uint8_t* kept, double factor, void* y, int64_t count);
};

HALFULP_SIMD_TABLE_FOR(kBestCommonTarget, DType::kFloat32, DropoutKernels, dropout_kernels)

}  // namespace halfulp::cpu
