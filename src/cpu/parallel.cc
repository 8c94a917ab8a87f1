#include "cpu/parallel.h"

#include <omp.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <exception>
#include <fstream>
#include <string>

#include "cpu/float_mode.h"
#include "cpu/slow_paths.h"
#include "numeric/integer.h"

namespace halfulp::cpu {
namespace {

// Waking a thread takes a few microseconds, so each must get at least this much work.
constexpr int64_t kCostPerThread = 1 << 15;

// A run of this cost takes far longer than its body takes to set up.
constexpr int64_t kCostPerRun = 1 << 21;
constexpr int64_t kMostRunsPerThread = 16;

// Whether this process came from a fork and has not called exec since. Linux reports that in the
// flags, which are the seventh field after the program's name.
bool is_forked_child() {
  constexpr unsigned kForkedWithoutExec = 0x40;
  std::string status;
  std::getline(std::ifstream("/proc/self/stat"), status, '\0');
  unsigned flags = 0;
  // NOLINTNEXTLINE(bugprone-unchecked-string-to-number-conversion): the kernel wrote the number.
  std::sscanf(status.c_str() + (status.rfind(')') + 1), "%*s %*s %*s %*s %*s %*s %u", &flags);
  return (flags & kForkedWithoutExec) != 0;
}

// OpenMP's threads do not survive a fork, and a child that waits for them hangs. The parent may
// have started them through another library, before this one was loaded.
bool forked = is_forked_child();
[[maybe_unused]] const int kForkHandler = pthread_atfork(nullptr, nullptr, [] { forked = true; });

void run(FunctionRef<void(int64_t, int64_t)> body, int64_t begin, int64_t end) {
  const DefaultFloatMode mode;
  body(begin, end);
#if defined(__x86_64__)
  __builtin_ia32_sfence();  // Streaming stores are not visible to other threads before this.
#endif
  publish_slow_paths();
}

}  // namespace

int thread_count() { return forked || omp_in_parallel() != 0 ? 1 : omp_get_max_threads(); }

int threads_for(int64_t cost) {
  if (cost < 2 * kCostPerThread) return 1;
  return static_cast<int>(std::min<int64_t>(cost / kCostPerThread, thread_count()));
}

int runs_for(int64_t cost) {
  const int threads = threads_for(cost);
  if (threads == 1) return 1;
  return threads *
         static_cast<int>(std::clamp<int64_t>(cost / threads / kCostPerRun, 1, kMostRunsPerThread));
}

void parallel_for(int64_t count, int64_t cost, FunctionRef<void(int64_t, int64_t)> body) {
  if (count == 0) return;
  const auto total = static_cast<int64_t>(std::min<Int128>(Int128{count} * cost, INT64_MAX));
  const auto parts = static_cast<int>(std::min<int64_t>(runs_for(total), count));
  if (parts == 1) return run(body, 0, count);

  // Each thread starts on the run of its own number, whose data it may still have in its cache.
  // Cores differ in speed, or are shared, so the other runs go to whichever is free.
  std::atomic<int> taken = 0;
  std::exception_ptr error;
  // The team keeps its full size: libgomp ends the threads that a smaller one leaves out.
#pragma omp parallel
  try {
    for (int part = omp_get_thread_num(); part < parts; part = omp_get_num_threads() + taken++) {
      run(body, static_cast<int64_t>(Int128{count} * part / parts),
          static_cast<int64_t>(Int128{count} * (part + 1) / parts));
    }
  } catch (...) {
#pragma omp critical(halfulp_error)
    error = std::current_exception();
  }
  if (error) std::rethrow_exception(error);
}

}  // namespace halfulp::cpu
