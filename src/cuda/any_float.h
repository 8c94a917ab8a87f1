#pragma once

#include <cuda_runtime.h>

#include <cstdint>

#include "halfulp/array.h"
#include "numeric/formats.h"

// Elements whose floating dtype is known only at run time, for the kernels with no speed goal.
// One of these stands for sixteen instantiations.
namespace halfulp::cuda {

__device__ inline double load_as_double(const void* data, DType dtype, int64_t offset) {
  if (dtype == DType::kFloat64) return static_cast<const double*>(data)[offset];
  if (dtype == DType::kFloat32) return static_cast<const float*>(data)[offset];
  const uint16_t half = static_cast<const uint16_t*>(data)[offset];
  return dtype == DType::kFloat16 ? to_double<Float16>(half) : to_double<BFloat16>(half);
}

// With one rounding.
__device__ inline void store_double(double x, void* data, DType dtype, int64_t offset) {
  if (dtype == DType::kFloat64) {
    static_cast<uint64_t*>(data)[offset] = from_double<Float64>(x);
  } else if (dtype == DType::kFloat32) {
    static_cast<uint32_t*>(data)[offset] = from_double<Float32>(x);
  } else {
    static_cast<uint16_t*>(data)[offset] =
        dtype == DType::kFloat16 ? from_double<Float16>(x) : from_double<BFloat16>(x);
  }
}

}  // namespace halfulp::cuda
