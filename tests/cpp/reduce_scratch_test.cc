// A reduction needs a constant amount of memory for each thread, whatever its rows are like.

#include <gtest/gtest.h>
#include <omp.h>

#include "allocations.h"
#include "arrays.h"
#include "cpu/target.h"
#include "halfulp/halfulp.h"

namespace halfulp::test {
namespace {

TEST(ReductionScratch, IsFarLessThanACopyOfTheInput) {
  constexpr int kThreads = 2;
  constexpr int64_t kBytesPerThread = 1 << 19;
  if (cpu_targets().size() == 1) GTEST_SKIP() << "the plain code has no buffers";
  cpu::set_target(cpu_targets().front());
  omp_set_num_threads(kThreads);
  for (const Dims& shape : {Dims{1, 1 << 21}, Dims{1 << 19, 4}, Dims{1 << 10, 1 << 11}}) {
    // The gaps between x's elements send every tile through a buffer.
    const Array x(DType::kBFloat16, shape, {2 * shape[1], 2});
    const Array dx(DType::kBFloat16, shape);
    for (const int64_t axis : {0, 1}) {
      const ReduceOptions options{{axis}};
      const Array y(DType::kBFloat16, reduce_shape(shape, options));
      const int64_t bytes = allocations::peak_bytes_of([&] {
        sum(x, options, y);
        stddev_backward(y, x, options, 0, dx);
        logsumexp_backward(y, x, options, dx);
        cumsum_backward(x, axis, dx);
      });
      EXPECT_LE(bytes, kThreads * kBytesPerThread) << shape[0] << " rows, axis " << axis;
    }
  }
}

}  // namespace
}  // namespace halfulp::test
