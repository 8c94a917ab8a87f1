#pragma once

#include <cuda_runtime.h>

#include <cstdint>

#include "cuda/queue.h"

// Threads that share a result. A Part is a plain struct with merge(other), which is commutative.
namespace halfulp::cuda {

inline constexpr int kLargestBlock = 512;

// Merges the parts of the threads of a warp whose numbers are equal modulo `teams`, a power of two.
// The whole warp must call this, and each thread gets its team's total.
template <class Part>
__device__ __forceinline__ void merge_in_warp(Part& part, int teams = 1) {
  using Words = Array<uint32_t, sizeof(Part) / 4>;
#pragma unroll 1
  for (int distance = teams; distance < kWarp; distance *= 2) {
    auto words = portable::bit_cast<Words>(part);
#pragma unroll
    for (size_t i = 0; i < Words::size(); ++i) {
      words[i] = __shfl_xor_sync(kWholeWarp, words[i], distance);
    }
    part.merge(portable::bit_cast<Part>(words));
  }
}

// The same for a whole block. Each thread gets the same bits.
template <class Part>
__device__ __forceinline__ void merge_in_block(Part& part) {
  using Words = Array<uint32_t, sizeof(Part) / 4>;
  __shared__ Array<Words, kLargestBlock / kWarp> of_warps;
  merge_in_warp(part);
  if (threadIdx.x % kWarp == 0) of_warps[threadIdx.x / kWarp] = portable::bit_cast<Words>(part);
  __syncthreads();
  part = portable::bit_cast<Part>(of_warps[0]);
#pragma unroll 1
  for (unsigned warp = 1; warp < blockDim.x / kWarp; ++warp) {
    part.merge(portable::bit_cast<Part>(of_warps[warp]));
  }
  __syncthreads();  // Before the next call writes.
}

}  // namespace halfulp::cuda
