// Whichever allocation fails, on whichever thread, the call throws std::bad_alloc, and the next one
// is right. Each test runs in a new process, so lgamma's also covers the first use of its tables.

#include <gtest/gtest.h>
#include <omp.h>

#include <algorithm>
#include <new>
#include <thread>

#include "agreement.h"
#include "allocations.h"
#include "cpu/target.h"
#include "halfulp/halfulp.h"

namespace halfulp::test {
namespace {

bool succeeds_with(int64_t count, const Call& call) {
  allocations::left = count;
  bool succeeded = true;
  try {
    call.run(call.inputs, call.results);
  } catch (const std::bad_alloc&) {
    succeeded = false;
  }
  allocations::left = allocations::kNoLimit;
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
    EXPECT_GT(allocations::failures_in_workers, 0);
  }
}

INSTANTIATE_TEST_SUITE_P(, OutOfMemory, testing::ValuesIn(kFamilies),
                         [](const auto& info) { return info.param.name; });

// A product's threads keep their buffers. So each failure here has new threads, whose next call
// then finds some buffers made and one lost.
TEST(OutOfMemoryInAProduct, LeavesTheBuffersOfItsThreadsUsable) {
  Draw draw(4);
  for (const Family& family : kFamilies) {
    for (int i = 0; i < 2 && family.is_product; ++i) {
      const Call call = family.call(draw, {static_cast<DType>(1 + i), 20'000});
      const Arrays expected = plain_results(call);
      cpu::set_target(cpu_targets().front());
      bool succeeded = false;
      for (int64_t count = 0; !succeeded; count += 1 + count / 12) {
        std::thread([&] {
          omp_set_num_threads(3);
          succeeded = succeeds_with(count, call);
          for (const Array& result : call.results) std::ranges::fill(result.memory(), 0x5A);
          call.run(call.inputs, call.results);
        }).join();
        ASSERT_EQ(difference(call, expected), "") << count << " allocations, " << describe(call);
      }
    }
  }
  EXPECT_GT(allocations::failures_in_workers, 0);
}

}  // namespace
}  // namespace halfulp::test
