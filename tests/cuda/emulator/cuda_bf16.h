#pragma once

#include <cuda_fp16.h>

// NOLINTBEGIN(bugprone-reserved-identifier): these are CUDA's names.

using __nv_bfloat162 = emulator::HalfPair<halfulp::BFloat16>;

inline __nv_bfloat162 __floats2bfloat162_rn(float a, float b) {
  return {__nv_bfloat162::narrow(a), __nv_bfloat162::narrow(b)};
}

// NOLINTEND(bugprone-reserved-identifier)
