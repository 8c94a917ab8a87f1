#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <cstdint>
#include <vector>

#include "halfulp/array.h"
#include "numeric/integer.h"
#include "numeric/portable.h"

namespace halfulp::cuda {

using portable::Array;

inline constexpr int kWarp = 32;
inline constexpr unsigned kWholeWarp = 0xFFFFFFFF;
inline constexpr int kThreads = 256;

// Every kernel is a struct of its arguments, with an operator() that each thread runs. They stay
// in constant memory, even where they are indexed or passed by reference. The bounds allow a thread
// 64 registers, so that a multiprocessor has 1024 threads' loads in flight.
template <class Body, int kMostThreads>
__global__ void __launch_bounds__(kMostThreads, 1024 / kMostThreads)
    run(const __grid_constant__ Body body) {
  body();
}

__device__ inline int thread_in_block() { return static_cast<int>(threadIdx.x); }
__device__ inline int64_t thread_in_grid() { return int64_t{blockIdx.x} * kThreads + threadIdx.x; }
__device__ inline int64_t threads_in_grid() { return int64_t{gridDim.x} * kThreads; }

template <class Visit>
struct ForEach {
  int64_t count;
  Visit visit;

  __device__ void operator()() const {
#pragma unroll 1
    for (int64_t i = thread_in_grid(); i < count; i += threads_in_grid()) visit(i);
  }
};

// One call's work on a stream. The arrays' device is the current one for as long as this lives.
class Queue {
 public:
  Queue(const char* op, Device device, const Context& context);
  ~Queue();
  Queue(const Queue&) = delete;
  Queue& operator=(const Queue&) = delete;

  // About how many blocks of kThreads the device runs at once.
  [[nodiscard]] int64_t wave() const { return int64_t{4} * multiprocessors_; }
  // Kernels loop over their work, so a larger grid would only repeat their set-up.
  [[nodiscard]] int64_t most_blocks() const { return 16 * wave(); }

  // Starts no more than most_blocks().
  template <int kMostThreads = kThreads, class Body>
  void launch(int64_t blocks, const Body& body, int threads = kMostThreads) const {
    static_assert(sizeof(Body) <= 4096, "CUDA's limit on a kernel's arguments");
    if (blocks == 0) return;
    void* argument = const_cast<Body*>(&body);
    const auto grid = static_cast<unsigned>(std::min(blocks, most_blocks()));
    check(cudaLaunchKernel(run<Body, kMostThreads>, dim3(grid), dim3(threads), &argument, 0,
                           stream_));
  }

  // Calls visit(i) on the device for each i below `count`.
  template <class Visit>
  void for_each(int64_t count, const Visit& visit) const {
    launch(ceil_div(count, kThreads), ForEach<Visit>{count, visit});
  }

  template <class T>
  T* scratch(int64_t count) {
    return static_cast<T*>(scratch_bytes(count, sizeof(T)));
  }

  void zero(void* data, int64_t bytes) const;

  // Waits for the stream.
  [[nodiscard]] int64_t read(const int64_t* on_device) const;

 private:
  void check(cudaError_t status) const;
  void* scratch_bytes(int64_t count, int64_t size);

  const char* op_;
  Device device_;
  const Context& context_;
  cudaStream_t stream_;
  int callers_device_ = 0;
  int multiprocessors_ = 0;
  std::vector<void*> own_scratch_;
};

}  // namespace halfulp::cuda
