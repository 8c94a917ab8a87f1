#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <string>

// The launch model. Each thread is a fiber, which runs until it must wait. A warp runs as far ahead
// of the others as barriers let it, so that a missing one shows in one order of threads or the
// other.
namespace emulator {

struct dim3 {
  explicit dim3(unsigned x = 1) : x(x) {}
  unsigned x;
};

extern dim3 threadIdx, blockIdx, blockDim, gridDim;

struct Site {
  const char* file;
  int line;
};

struct Schedule {
  bool backward = false;  // The order of blocks, of warps and of their threads.
  // A planted fault: the barrier at this line of a file that ends so does nothing.
  std::string dropped_file;
  int dropped_line = 0;
};

// Returns what the threads did that CUDA does not allow, or null.
const char* run_grid(dim3 grid, dim3 block, const Schedule& schedule,
                     const std::function<void()>& thread);

void wait_for_block(Site site);

// Waits for the whole warp, and returns each thread's value.
const std::array<uint64_t, 32>& share_with_warp(unsigned mask, uint64_t value);

}  // namespace emulator
