#include "launch_model.h"

#include <ucontext.h>

#include <algorithm>
#include <memory>
#include <string_view>
#include <utility>
#include <vector>

// NOLINTBEGIN(bugprone-reserved-identifier): AddressSanitizer must know which stack is in use.
extern "C" void __sanitizer_start_switch_fiber(void** save, const void* bottom, size_t size);
extern "C" void __sanitizer_finish_switch_fiber(void* save, const void** bottom, size_t* size);
// NOLINTEND(bugprone-reserved-identifier)

// From shared_memory.ld.
extern "C" volatile uint64_t shared_memory_begin[], shared_memory_end[];

namespace emulator {

dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace {

constexpr unsigned kWarp = 32;

enum class State : uint8_t { kReady, kAtWarp, kAtBlock, kDone };

// swapcontext makes a system call each time, so it only starts a fiber. These jumps do the rest.
using Jump = std::array<void*, 5>;

[[gnu::noinline]] void jump(Jump& to) { __builtin_longjmp(to.data(), 1); }

// Runs one thread after another, and outlives them.
class Fiber {
 public:
  explicit Fiber(void (*main)()) {
    getcontext(&start_);
    start_.uc_stack = {.ss_sp = stack_.data(), .ss_flags = 0, .ss_size = stack_.size()};
    makecontext(&start_, main, 0);
  }

  [[gnu::noinline]] void resume() {
    __sanitizer_start_switch_fiber(&callers_frames_, stack_.data(), stack_.size());
    if (__builtin_setjmp(caller_.data()) == 0) {
      if (!std::exchange(started_, true)) setcontext(&start_);
      jump(suspended_);
    }
    __sanitizer_finish_switch_fiber(callers_frames_, nullptr, nullptr);
  }

  void resumed() { __sanitizer_finish_switch_fiber(frames_, &callers_stack_, &callers_size_); }

  [[gnu::noinline]] void suspend() {
    __sanitizer_start_switch_fiber(&frames_, callers_stack_, callers_size_);
    if (__builtin_setjmp(suspended_.data()) == 0) jump(caller_);
    resumed();
  }

 private:
  ucontext_t start_{};
  bool started_ = false;
  Jump suspended_{};
  Jump caller_{};
  void* frames_ = nullptr;
  void* callers_frames_ = nullptr;
  const void* callers_stack_ = nullptr;
  size_t callers_size_ = 0;
  std::vector<char> stack_ = std::vector<char>(1 << 17);
};

struct Thread {
  State state = State::kReady;
  Site site{};
  uint64_t offered = 0;
  std::unique_ptr<Fiber> fiber;  // Only while it is under way.
};

struct Block {
  const Schedule* schedule;
  const std::function<void()>* body;
  std::vector<Thread> threads;
  std::array<uint64_t, kWarp> shared_with_warp{};
  const char* fault = nullptr;
};

Block* block = nullptr;
std::vector<std::unique_ptr<Fiber>> idle_fibers;

Thread& current() { return block->threads[threadIdx.x]; }

unsigned in_order(unsigned i, unsigned count) {
  return block->schedule->backward ? count - 1 - i : i;
}

void wait(State state) {
  current().state = state;
  current().fiber->suspend();
}

void fiber_main() {
  current().fiber->resumed();
  while (true) {
    (*block->body)();
    wait(State::kDone);
  }
}

void run_thread(unsigned number) {
  threadIdx.x = number;
  Thread& thread = current();
  if (thread.state != State::kReady) return;
  if (!thread.fiber) {
    if (idle_fibers.empty()) idle_fibers.push_back(std::make_unique<Fiber>(fiber_main));
    thread.fiber = std::move(idle_fibers.back());
    idle_fibers.pop_back();
  }
  thread.fiber->resume();
  if (thread.state == State::kDone) idle_fibers.push_back(std::move(thread.fiber));
}

// Until each of its threads has ended, or waits for the block.
void run_warp(unsigned first) {
  const auto threads = block->threads.begin() + first;
  while (true) {
    for (unsigned i = 0; i < kWarp; ++i) run_thread(first + in_order(i, kWarp));
    const auto waiting = std::count_if(threads, threads + kWarp,
                                       [](const Thread& t) { return t.state == State::kAtWarp; });
    if (waiting == 0) return;
    if (waiting != kWarp) block->fault = "only some threads of a warp reached a shuffle or vote";
    if (block->fault != nullptr) return;
    for (unsigned i = 0; i < kWarp; ++i) {
      block->shared_with_warp[i] = threads[i].offered;
      threads[i].state = State::kReady;
    }
  }
}

void run_block() {
  const unsigned warps = blockDim.x / kWarp;
  std::vector<Thread>& threads = block->threads;
  while (block->fault == nullptr) {
    for (Thread& thread : threads) thread.state = State::kReady;
    for (unsigned i = 0; i < warps; ++i) run_warp(kWarp * in_order(i, warps));
    const Thread& first = threads[0];
    const bool together = std::all_of(threads.begin(), threads.end(), [&](const Thread& thread) {
      return thread.state == first.state &&
             (thread.state == State::kDone || thread.site.line == first.site.line);
    });
    if (!together && block->fault == nullptr) {
      block->fault = "only some threads of a block reached a barrier";
    }
    if (first.state == State::kDone) return;
  }
}

}  // namespace

const char* run_grid(dim3 grid, dim3 block_size, const Schedule& schedule,
                     const std::function<void()>& thread) {
  // Or what a racing thread reads too early could be right, from the last launch.
  for (auto* word = shared_memory_begin; word != shared_memory_end; ++word) {
    *word = 0x7B7B7B7B7B7B7B7B;
  }
  Block running{&schedule, &thread, std::vector<Thread>(block_size.x)};
  block = &running;
  gridDim = grid;
  blockDim = block_size;
  for (unsigned i = 0; i < grid.x && running.fault == nullptr; ++i) {
    blockIdx.x = in_order(i, grid.x);
    run_block();
  }
  block = nullptr;
  return running.fault;
}

void wait_for_block(Site site) {
  const Schedule& schedule = *block->schedule;
  if (site.line == schedule.dropped_line &&
      std::string_view(site.file).ends_with(schedule.dropped_file)) {
    return;
  }
  current().site = site;
  wait(State::kAtBlock);
}

const std::array<uint64_t, kWarp>& share_with_warp(unsigned mask, uint64_t value) {
  if (mask != 0xFFFFFFFF) block->fault = "the emulator has only shuffles of a whole warp";
  current().offered = value;
  wait(State::kAtWarp);
  return block->shared_with_warp;
}

}  // namespace emulator
