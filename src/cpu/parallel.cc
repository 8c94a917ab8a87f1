#include "cpu/parallel.h"

#include <omp.h>
#include <pthread.h>

#include <algorithm>
#include <exception>

#include "cpu/float_mode.h"
#include "cpu/slow_paths.h"
#include "numeric/integer.h"

namespace halfulp::cpu {
namespace {

// A few microseconds of work, which is what waking a thread takes.
constexpr int64_t kCostPerThread = 1 << 15;

// OpenMP's threads do not survive a fork, and a child that waits for them hangs.
bool forked = false;
[[maybe_unused]] const int kForkHandler = pthread_atfork(nullptr, nullptr, [] { forked = true; });

void run(FunctionRef<void(int64_t, int64_t)> body, int64_t begin, int64_t end) {
  const DefaultFloatMode mode;
  body(begin, end);
  publish_slow_paths();
}

}  // namespace

int thread_count() { return forked || omp_in_parallel() != 0 ? 1 : omp_get_max_threads(); }

int threads_for(int64_t cost) {
  if (cost < 2 * kCostPerThread) return 1;
  return static_cast<int>(std::min<int64_t>(cost / kCostPerThread, thread_count()));
}

void parallel_for(int64_t count, int64_t cost, FunctionRef<void(int64_t, int64_t)> body) {
  if (count == 0) return;
  const auto total = static_cast<int64_t>(std::min<Int128>(Int128{count} * cost, INT64_MAX));
  const auto parts = static_cast<int>(std::min<int64_t>(threads_for(total), count));
  if (parts == 1) return run(body, 0, count);

  std::exception_ptr error;
  // The team keeps its full size: libgomp ends the threads that a smaller one leaves out.
#pragma omp parallel for schedule(static)
  for (int part = 0; part < parts; ++part) {
    try {
      run(body, static_cast<int64_t>(Int128{count} * part / parts),
          static_cast<int64_t>(Int128{count} * (part + 1) / parts));
    } catch (...) {
#pragma omp critical(halfulp_error)
      error = std::current_exception();
    }
  }
  if (error) std::rethrow_exception(error);
}

}  // namespace halfulp::cpu
