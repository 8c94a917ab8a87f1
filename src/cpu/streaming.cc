#include "cpu/streaming.h"

#include "cpu/copy.h"
#include "cpu/parallel.h"

namespace halfulp::cpu {
namespace {

constexpr int64_t kBytesEach = 4 << 20;  // About a thread's share of the last-level cache.
constexpr int kFewestShares = 3;

bool streams_all_sizes = false;

}  // namespace

bool is_worth_streaming(int64_t bytes) {
  const bool is_large = bytes >= kFewestShares * kBytesEach && bytes >= thread_count() * kBytesEach;
  if (!is_large && !streams_all_sizes) return false;
  const CopyKernels* simd = copy_kernels(DType::kFloat16);
  return simd != nullptr && simd->stream != nullptr;
}

void set_streaming_of_all_sizes(bool is_on) { streams_all_sizes = is_on; }

}  // namespace halfulp::cpu
