#include <new>

#include "core/checks.h"
#include "cuda/queue.h"

namespace halfulp::cuda {

Queue::Queue(const char* op, Device device, const Context& context)
    : op_(op),
      device_(device),
      context_(context),
      stream_(static_cast<cudaStream_t>(context.stream)) {
  check(cudaGetDevice(&callers_device_));
  check(cudaDeviceGetAttribute(&multiprocessors_, cudaDevAttrMultiProcessorCount, device.index));
  if (device.index != callers_device_) check(cudaSetDevice(device.index));
}

// Whatever fails here has broken the device's context, and the next call will say so.
Queue::~Queue() {
  for (void* memory : own_scratch_) cudaFreeAsync(memory, stream_);
  if (device_.index != callers_device_) cudaSetDevice(callers_device_);
}

void Queue::zero(void* data, int64_t bytes) const {
  if (bytes > 0) check(cudaMemsetAsync(data, 0, bytes, stream_));
}

int64_t Queue::read(const int64_t* on_device) const {
  int64_t value = 0;
  check(cudaMemcpyAsync(&value, on_device, sizeof value, cudaMemcpyDeviceToHost, stream_));
  check(cudaStreamSynchronize(stream_));
  return value;
}

void Queue::check(cudaError_t status) const {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Or a caller that shares this runtime would take the error for its own.
  if (status == cudaErrorMemoryAllocation) throw std::bad_alloc();
  Checks(op_).fail<CudaError>(cudaGetErrorName(status), " on device ", device_, ": ",
                              cudaGetErrorString(status));
}

void* Queue::scratch_bytes(int64_t count, int64_t size) {
  if (count > INT64_MAX / size) throw std::bad_alloc();
  const int64_t bytes = std::max<int64_t>(count, 1) * size;
  if (context_.scratch) {
    void* memory = context_.scratch(bytes);
    if (memory == nullptr) throw std::bad_alloc();
    if (reinterpret_cast<uintptr_t>(memory) % 16 != 0) {
      Checks(op_).fail("scratch must be aligned to 16 bytes, got address ", memory);
    }
    return memory;
  }
  own_scratch_.reserve(own_scratch_.size() + 1);
  void* memory = nullptr;
  check(cudaMallocAsync(&memory, bytes, stream_));
  own_scratch_.push_back(memory);
  return memory;
}

}  // namespace halfulp::cuda
