// Whichever allocation fails, on whichever thread, the call throws std::bad_alloc, and the next one
// is right. Each test runs in a new process, so lgamma's also covers the first use of its tables.

#include <gtest/gtest.h>
#include <omp.h>

#include <atomic>
#include <cstdlib>
#include <new>

#include "agreement.h"
#include "cpu/target.h"
#include "halfulp/halfulp.h"

namespace {

constexpr int64_t kNoLimit = INT64_MAX;

std::atomic<int64_t> allocations_left = kNoLimit;
std::atomic<int64_t> failures_in_workers = 0;

void* allocate(size_t bytes, size_t alignment) noexcept {
  if (allocations_left-- <= 0) {
    if (omp_get_thread_num() != 0) ++failures_in_workers;
    return nullptr;
  }
  void* memory = nullptr;
  return posix_memalign(&memory, alignment, bytes) == 0 ? memory : nullptr;
}

constexpr size_t kAlignment = __STDCPP_DEFAULT_NEW_ALIGNMENT__;

void* or_throw(void* memory) { return memory != nullptr ? memory : throw std::bad_alloc(); }

}  // namespace

void* operator new(size_t n) { return or_throw(allocate(n, kAlignment)); }
void* operator new(size_t n, std::align_val_t a) {
  return or_throw(allocate(n, static_cast<size_t>(a)));
}
void* operator new(size_t n, const std::nothrow_t&) noexcept { return allocate(n, kAlignment); }
void* operator new[](size_t n) { return operator new(n); }
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t) noexcept { std::free(memory); }
void operator delete(void* memory, std::align_val_t) noexcept { std::free(memory); }
void operator delete(void* memory, size_t, std::align_val_t) noexcept { std::free(memory); }
void operator delete[](void* memory) noexcept { std::free(memory); }
void operator delete[](void* memory, size_t) noexcept { std::free(memory); }

namespace halfulp::test {
namespace {

bool succeeds_with(int64_t allocations, const Call& call) {
  allocations_left = allocations;
  bool succeeded = true;
  try {
    call.run(call.inputs, call.results);
  } catch (const std::bad_alloc&) {
    succeeded = false;
  }
  allocations_left = kNoLimit;
  return succeeded;
}

using OutOfMemory = testing::TestWithParam<Family>;

TEST_P(OutOfMemory, IsAnExceptionThatLeavesTheLibraryUsable) {
  Draw draw(3);
  for (int i = 0; i < 12; ++i) {
    const Call call =
        GetParam().call(draw, {static_cast<DType>(i % 2), i % 3 == 0 ? 150'000 : 3000});
    cpu::set_target(cpu_targets().front());
    omp_set_num_threads(3);
    // Slow paths can allocate for each result, so later allocations are only sampled.
    int64_t allocations = 0;
    while (!succeeds_with(allocations, call)) allocations += 1 + allocations / 6;
    ASSERT_EQ(difference(call, plain_results(call)), "") << describe(call);
  }
  if (std::string_view(GetParam().name).ends_with("pool")) {
    EXPECT_GT(failures_in_workers, 0);
  }
}

INSTANTIATE_TEST_SUITE_P(, OutOfMemory, testing::ValuesIn(kFamilies),
                         [](const auto& info) { return info.param.name; });

}  // namespace
}  // namespace halfulp::test
