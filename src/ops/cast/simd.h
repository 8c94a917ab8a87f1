#pragma once

#include <array>
#include <cstdint>

#include "cpu/target.h"

namespace halfulp::cpu {

using CastRun = void(const void* from, void* to, int64_t count);

// Between one half dtype and each floating dtype, by its number.
struct CastKernels {
  std::array<CastRun*, 4> from_half;
  std::array<CastRun*, 4> to_half;
};

HALFULP_SIMD_TABLE(CastKernels, cast_kernels)

}  // namespace halfulp::cpu
