#include <gtest/gtest.h>

#include <new>

#include "arrays.h"
#include "cpu/parallel.h"
#include "halfulp/halfulp.h"

namespace halfulp::test {
namespace {

using Halves = std::vector<uint16_t>;

TEST(Api, AveragesWhatFloat64WouldLose) {
  // (2^100 + 1 - 2^100 + 0) / 4
  const Array x(DType::kBFloat16, {1, 4}, Halves{0x7180, 0x3F80, 0xF180, 0});
  const PoolOptions options{.data_format = DataFormat::kNCL, .kernel_size = {4}};
  const Array y(DType::kBFloat16, avg_pool_shape(x.view().shape, options));
  avg_pool(x, options, y);
  EXPECT_EQ(y.values<uint16_t>(), Halves{0x3E80});
}

TEST(Api, WritesAnyDenseOrderOfAxes) {
  const Array y(DType::kInt16, {2, 3}, Dims{1, 2});
  eye(1, y);
  EXPECT_EQ(y.values<uint16_t>(), (Halves{0, 0, 1, 0, 0, 1}));
  pad(Array(DType::kInt16, {2, 2}, Halves{1, 2, 3, 4}), {.pad = {1, 0}, .value = int64_t{9}}, y);
  EXPECT_EQ(y.values<uint16_t>(), (Halves{9, 9, 1, 3, 2, 4}));
}

TEST(Api, StridesFollowADenseModel) {
  EXPECT_EQ(strides_like({2, 3, 5, 5}, {2, 3, 4, 4}, {48, 1, 12, 3}), (Dims{75, 1, 15, 3}));
  EXPECT_EQ(strides_like({2, 3, 5, 5}, {2, 3, 1, 1}, {3, 1, 3, 3}), (Dims{75, 1, 15, 3}));
  EXPECT_EQ(strides_like({2, 3, 5, 5}, {2, 3, 1, 1}, {3, 1, 1, 1}), (Dims{75, 25, 5, 1}));
  EXPECT_EQ(strides_like({2, 3}, {2, 3}, {1, 4}), (Dims{3, 1}));
}

TEST(Api, CountsWindowsAsTheCallerSays) {
  const Array x(DType::kBFloat16, {1, 3}, Halves{0x3F80, 0x4040, 0x4080});  // 1, 3, 4
  const PoolOptions options{
      .data_format = DataFormat::kNCL, .kernel_size = {2}, .exclusive = false, .window_count = {2}};
  const Array y(DType::kBFloat16, avg_pool_shape(x.view().shape, options));
  avg_pool(x, options, y);
  EXPECT_EQ(y.values<uint16_t>(), (Halves{0x4000, 0x4080}));
}

TEST(Api, ListsItsKernels) {
  const auto has = [all = supported_kernels()](const std::string& op, DType dtype) {
    return std::ranges::any_of(all, [&](const SupportedKernel& kernel) {
      return kernel.op == op && kernel.dtype == dtype && kernel.device == DeviceType::kCpu;
    });
  };
  EXPECT_TRUE(has("avg_pool_backward", DType::kBFloat16));
  EXPECT_TRUE(has("pad", DType::kUInt64));
  EXPECT_FALSE(has("pad_backward", DType::kUInt64));
}

TEST(Threads, TakeEachItemOnce) {
  for (const int64_t cost : {1, 1 << 10, 1 << 30}) {
    std::vector<int> visits(1001);
    cpu::parallel_for(1001, cost, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) ++visits[i];
    });
    EXPECT_EQ(std::ranges::count(visits, 1), 1001);
  }
}

TEST(Threads, PassOnAnException) {
  const auto fail_at_the_end = [](int64_t, int64_t end) {
    if (end == 100) throw std::bad_alloc();
  };
  EXPECT_THROW(cpu::parallel_for(100, 1 << 20, fail_at_the_end), std::bad_alloc);
}

}  // namespace
}  // namespace halfulp::test
