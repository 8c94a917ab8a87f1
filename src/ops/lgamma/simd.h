#pragma once

#include <cstdint>

#include "cpu/target.h"

namespace halfulp::cpu {

struct LgammaKernels {
  void (*look_up)(const uint16_t* table, const uint16_t* x, uint16_t* y, int64_t count);
  void (*backward)(const uint16_t* dy, const uint16_t* x, uint16_t* dx, int64_t count);
};

HALFULP_SIMD_TABLE(LgammaKernels, lgamma_kernels)

}  // namespace halfulp::cpu
