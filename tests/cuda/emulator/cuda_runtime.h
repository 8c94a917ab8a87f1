#pragma once

// A stand-in for as much of CUDA as halfulp uses, with which its .cu files compile as plain C++.
// It is only for the tests. Device memory is the host's, and a launch runs at once.

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>

#include "launch_model.h"

// NOLINTBEGIN(bugprone-reserved-identifier): these are CUDA's names.

#define __global__
#define __device__
#define __forceinline__ inline
#define __grid_constant__
#define __launch_bounds__(...)
#define __shared__ static  // One block runs at a time.

struct alignas(8) uint2 {
  unsigned x, y;
};
struct alignas(16) uint4 {
  unsigned x, y, z, w;
};
struct float2 {
  float x, y;
};

using emulator::blockDim;
using emulator::blockIdx;
using emulator::dim3;
using emulator::gridDim;
using emulator::threadIdx;

// Between threads.

#define __syncthreads() emulator::wait_for_block({__FILE__, __LINE__})

template <class T>
T __shfl_sync(unsigned mask, T value, int lane) {
  uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof value);
  std::memcpy(&value, &emulator::share_with_warp(mask, bits)[lane], sizeof value);
  return value;
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int distance) {
  return __shfl_sync(mask, value, static_cast<int>(threadIdx.x % 32) ^ distance);
}

inline unsigned __ballot_sync(unsigned mask, bool vote) {
  const auto& votes = emulator::share_with_warp(mask, vote ? 1 : 0);
  unsigned ballot = 0;
  for (int lane = 0; lane < 32; ++lane) ballot |= votes[lane] << lane;
  return ballot;
}

inline void atomicMin(unsigned long long* address, unsigned long long value) {
  if (value < *address) *address = value;
}

inline void __stwb(uint4* address, uint4 value) { *address = value; }

// Arithmetic.

inline int __popc(unsigned x) { return std::popcount(x); }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline unsigned __umulhi(unsigned a, unsigned b) { return uint64_t{a} * b >> 32; }
inline uint64_t __umul64hi(uint64_t a, uint64_t b) { return __uint128_t{a} * b >> 64; }
inline float __uint_as_float(unsigned x) { return std::bit_cast<float>(x); }
inline unsigned __float_as_uint(float x) { return std::bit_cast<unsigned>(x); }

inline unsigned __vcmpeq2(unsigned a, unsigned b) {
  return ((a ^ b) << 16 == 0 ? 0xFFFF : 0) | ((a ^ b) >> 16 == 0 ? 0xFFFF0000 : 0);
}
inline unsigned __vminu2(unsigned a, unsigned b) {
  return std::min(a & 0xFFFF, b & 0xFFFF) | std::min(a >> 16, b >> 16) << 16;
}

float __fadd_ru(float a, float b);
float __fmul_ru(float a, float b);
float __fmul_rz(float a, float b);
float __fmaf_ru(float a, float b, float c);
float __frcp_ru(float a);
inline float __fsub_rn(float a, float b) { return a - b; }

// NOLINTEND(bugprone-reserved-identifier)

// The runtime. It has its own namespace, so as never to be mixed up with the real one.
inline namespace emulated_runtime {

enum cudaError_t {
  cudaSuccess = 0,
  cudaErrorMemoryAllocation = 2,
  cudaErrorInvalidConfiguration = 9,
  cudaErrorInvalidDevice = 101,
  cudaErrorLaunchFailure = 719,
};
enum cudaDeviceAttr { cudaDevAttrMultiProcessorCount };
enum cudaMemcpyKind { cudaMemcpyDeviceToHost };
using cudaStream_t = struct Stream*;

const char* cudaGetErrorName(cudaError_t error);
const char* cudaGetErrorString(cudaError_t error);
cudaError_t cudaGetLastError();
cudaError_t cudaGetDevice(int* device);
cudaError_t cudaSetDevice(int device);
cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device);
cudaError_t cudaMallocAsync(void** memory, size_t bytes, cudaStream_t stream);
cudaError_t cudaFreeAsync(void* memory, cudaStream_t stream);
cudaError_t cudaMemsetAsync(void* data, int value, size_t bytes, cudaStream_t stream);
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream);
cudaError_t cudaStreamSynchronize(cudaStream_t stream);

cudaError_t launch(const char* name, dim3 grid, dim3 block, cudaStream_t stream,
                   const std::function<void()>& thread);

template <class Argument>
cudaError_t cudaLaunchKernel(void (*kernel)(Argument), dim3 grid, dim3 block, void** arguments,
                             size_t /*shared*/, cudaStream_t stream) {
  return launch(__PRETTY_FUNCTION__, grid, block, stream,
                [=] { kernel(*static_cast<Argument*>(arguments[0])); });
}

}  // namespace emulated_runtime
