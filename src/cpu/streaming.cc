#include "cpu/streaming.h"

#include "cpu/copy.h"
#include "cpu/parallel.h"

namespace halfulp::cpu {
namespace {

constexpr int64_t kBytesEach = 4 << 20;  // About a thread's share of the last-level cache.
constexpr int kFewestShares = 3;

bool streams_all_sizes = false;

// Such results come sooner when streamed on AMD's Zen 4, and up to 1.5x later on Intel's Skylake.
bool streams_well_beside_work() {
#if defined(__x86_64__)
  return __builtin_cpu_is("amd");
#else
  return false;
#endif
}

}  // namespace

bool is_worth_streaming_rows(int64_t bytes) {
  const bool is_large = bytes >= kFewestShares * kBytesEach && bytes >= thread_count() * kBytesEach;
  if (!is_large && !streams_all_sizes) return false;
  const CopyKernels* simd = copy_kernels(DType::kFloat16);
  return simd != nullptr && simd->stream != nullptr;
}

bool is_worth_streaming(int64_t bytes) {
  return is_worth_streaming_rows(bytes) && (streams_all_sizes || streams_well_beside_work());
}

void set_streaming_of_all_sizes(bool is_on) { streams_all_sizes = is_on; }

}  // namespace halfulp::cpu
