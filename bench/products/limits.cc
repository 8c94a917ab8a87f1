// What the processor can do at best, for bench/products/limits.py.

#include <omp.h>

#include <array>
#include <cstdint>
#include <cstring>

namespace {

#if defined(__AVX512F__)
constexpr int kVectorBytes = 64;
#elif defined(__AVX__)
constexpr int kVectorBytes = 32;
#else
constexpr int kVectorBytes = 16;
#endif

// Independent sums hide the latency of a multiply-add, as long as they all fit in registers.
#if defined(__aarch64__)
constexpr int kSums = 24;
#else
constexpr int kSums = 12;
#endif

using Doubles = double __attribute__((vector_size(kVectorBytes)));
using Words = uint64_t __attribute__((vector_size(kVectorBytes)));
constexpr int kLanes = kVectorBytes / 8;

}  // namespace

extern "C" {

// The compiler cannot know `factor`, and so must do all `count` multiply-adds.
double multiply_add(int64_t count, double factor) {
  double total = 0;
#pragma omp parallel reduction(+ : total)
  {
    std::array<Doubles, kSums> sums{};
    for (int i = 0; i < kSums; ++i) sums[i] += i;
    const int64_t steps = count / (int64_t{kSums} * kLanes * omp_get_num_threads());
    for (int64_t step = 0; step < steps; ++step) {
#pragma GCC unroll 24
      for (Doubles& sum : sums) sum = sum * factor + factor;
    }
    for (const Doubles& sum : sums) {
      for (int lane = 0; lane < kLanes; ++lane) total += sum[lane];
    }
  }
  return total;
}

// Each thread reads several runs side by side, which keeps more loads in flight than one run does.
uint64_t read_once(const char* data, int64_t bytes) {
  constexpr int kRuns = 4;
  const int64_t run_length = bytes / kRuns / kVectorBytes;
  uint64_t total = 0;
#pragma omp parallel reduction(+ : total)
  {
    Words sum{};
#pragma omp for schedule(static)
    for (int64_t i = 0; i < run_length; ++i) {
      for (int run = 0; run < kRuns; ++run) {
        Words words;
        std::memcpy(&words, data + (run * run_length + i) * kVectorBytes, kVectorBytes);
        sum += words;
      }
    }
    for (int lane = 0; lane < kLanes; ++lane) total += sum[lane];
  }
  return total;
}
}
