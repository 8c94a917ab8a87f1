#pragma once

#include <cstdint>

#include "cpu/function_ref.h"

namespace halfulp::cpu {

// What one element costs in plain scalar code, where a vector kernel's costs 1.
inline constexpr int64_t kScalarCost = 16;

// The most threads that parallel_for would use here and now.
int thread_count();

// How many threads work of this cost is worth.
int threads_for(int64_t cost);

// How many runs parallel_for makes of it: one for each of those threads, or several if it is long.
int runs_for(int64_t cost);

// Splits [0, count) into runs, and calls body(begin, end) on each, in the default floating-point
// mode. `cost` is that of one item, in elements moved by a vector kernel. If any body throws, so
// does this.
void parallel_for(int64_t count, int64_t cost, FunctionRef<void(int64_t, int64_t)> body);

}  // namespace halfulp::cpu
