#include <cuda_runtime.h>

#include <cfenv>
#include <cstdlib>
#include <string>
#include <utility>

namespace {

constexpr int kDevices = 2;

emulator::Schedule schedule;
int current_device = 0;
const char* fault = "";
// A line for each call that takes a stream: device, stream, and the call's or kernel's name.
std::string journal;

void record(const char* call, cudaStream_t stream) {
  journal.append(std::to_string(current_device)).append(" ");
  journal.append(std::to_string(reinterpret_cast<uintptr_t>(stream))).append(" ");
  journal.append(call).append("\n");
}

// The volatiles hold the arithmetic between the two changes of mode.
template <class Operation>
float rounded(int mode, const Operation& operation, float a, float b = 0, float c = 0) {
  const volatile float operands[] = {a, b, c};
  std::fesetround(mode);
  const volatile float result = operation(operands[0], operands[1], operands[2]);
  std::fesetround(FE_TONEAREST);
  return result;
}

float sum(float a, float b, float /*unused*/) { return a + b; }
float product(float a, float b, float /*unused*/) { return a * b; }
float quotient(float a, float b, float /*unused*/) { return a / b; }

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier): these are CUDA's names.
float __fadd_ru(float a, float b) { return rounded(FE_UPWARD, sum, a, b); }
float __fmul_ru(float a, float b) { return rounded(FE_UPWARD, product, a, b); }
float __fmul_rz(float a, float b) { return rounded(FE_TOWARDZERO, product, a, b); }
float __fmaf_ru(float a, float b, float c) { return rounded(FE_UPWARD, fmaf, a, b, c); }
float __frcp_ru(float a) { return rounded(FE_UPWARD, quotient, 1, a); }
// NOLINTEND(bugprone-reserved-identifier)

inline namespace emulated_runtime {

const char* cudaGetErrorName(cudaError_t error) {
  if (error == cudaErrorInvalidDevice) return "cudaErrorInvalidDevice";
  return error == cudaErrorLaunchFailure ? "cudaErrorLaunchFailure"
                                         : "cudaErrorInvalidConfiguration";
}

const char* cudaGetErrorString(cudaError_t error) {
  if (error == cudaErrorInvalidDevice) return "invalid device ordinal";
  return error == cudaErrorLaunchFailure ? fault : "invalid configuration argument";
}

cudaError_t cudaGetLastError() { return cudaSuccess; }

cudaError_t cudaGetDevice(int* device) {
  *device = current_device;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  if (device < 0 || device >= kDevices) return cudaErrorInvalidDevice;
  current_device = device;
  return cudaSuccess;
}

// With so small a device, small arrays already make the kernels' outer loops go round.
cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr /*attribute*/, int device) {
  *value = device == 0 ? 1 : 132;
  return device < 0 || device >= kDevices ? cudaErrorInvalidDevice : cudaSuccess;
}

cudaError_t cudaMallocAsync(void** memory, size_t bytes, cudaStream_t stream) {
  record("cudaMallocAsync", stream);
  *memory = std::malloc(bytes);
  return *memory == nullptr ? cudaErrorMemoryAllocation : cudaSuccess;
}

cudaError_t cudaFreeAsync(void* memory, cudaStream_t stream) {
  record("cudaFreeAsync", stream);
  std::free(memory);
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* data, int value, size_t bytes, cudaStream_t stream) {
  record("cudaMemsetAsync", stream);
  std::memset(data, value, bytes);
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind /*kind*/,
                            cudaStream_t stream) {
  record("cudaMemcpyAsync", stream);
  std::memcpy(to, from, bytes);
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  record("cudaStreamSynchronize", stream);
  return cudaSuccess;
}

cudaError_t launch(const char* name, dim3 grid, dim3 block, cudaStream_t stream,
                   const std::function<void()>& thread) {
  record(name, stream);
  if (grid.x == 0 || grid.x > INT32_MAX || block.x == 0 || block.x > 1024 || block.x % 32 != 0) {
    return cudaErrorInvalidConfiguration;
  }
  fault = emulator::run_grid(grid, block, schedule, thread);
  return fault == nullptr ? cudaSuccess : cudaErrorLaunchFailure;
}

}  // namespace emulated_runtime

// For the tests, through ctypes.
#pragma GCC visibility push(default)
extern "C" {

void emulator_set_order(bool backward) { schedule.backward = backward; }

void emulator_drop_barrier(const char* file, int line) {
  schedule.dropped_file = file;
  schedule.dropped_line = line;
}

int emulator_current_device() { return current_device; }

const char* emulator_take_journal() {
  static std::string taken;
  taken = std::exchange(journal, {});
  return taken.c_str();
}

}  // extern "C"
#pragma GCC visibility pop
