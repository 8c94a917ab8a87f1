// A product or a convolution needs a constant amount of memory for each thread. In each case, a
// copy of one array or of all the patches would take more.

#include <gtest/gtest.h>
#include <omp.h>

#include <cstring>
#include <functional>
#include <thread>

#include "allocations.h"
#include "arrays.h"
#include "cpu/target.h"
#include "draw.h"
#include "halfulp/halfulp.h"

namespace halfulp::test {
namespace {

// The docs promise 32 MiB. A quarter of that lets the cases be small.
constexpr int64_t kProductScratchPerThread = 8 << 20;

// Values of any size from 2^-32 to 2^32, so that sums in doubles are inexact.
Array wide_values(const Dims& shape) {
  Array array(DType::kBFloat16, shape);
  const std::span<uint16_t> all = array.memory<uint16_t>();
  Bits bits{all.size()};
  size_t done = std::min<size_t>(all.size(), 10'007);
  for (uint16_t& half : all.first(done)) half = 0x2F80 + (bits.next() & 0x9FFF);
  for (; done < all.size(); done *= 2) {
    std::memcpy(&all[done], all.data(), 2 * std::min(done, all.size() - done));
  }
  return array;
}

// A new thread has kept no buffers from earlier calls.
void expect_constant_scratch(const std::function<void()>& run) {
  constexpr int kThreads = 2;
  cpu::set_target(cpu_targets().front());
  std::thread([&] {
    omp_set_num_threads(kThreads);
    EXPECT_LE(allocations::peak_bytes_of(run), kThreads * kProductScratchPerThread);
  }).join();
}

struct MatmulCase {
  const char* name;
  Dims a;
  Dims b;
};

const std::array kMatmulCases{
    MatmulCase{"one_long_sum", {9'000'001}, {9'000'001}},
    MatmulCase{"long_sums", {5, 1'000'003}, {1'000'003, 9}},
    MatmulCase{"one_row", {1, 3001}, {3001, 3001}},
    MatmulCase{"large_weight", {5, 3001}, {3001, 3001}},
    MatmulCase{"many_small", {40'001, 15, 15}, {40'001, 15, 2}},
};

using MatmulScratch = testing::TestWithParam<MatmulCase>;

TEST_P(MatmulScratch, IsConstant) {
  const Array a = wide_values(GetParam().a);
  const Array b = wide_values(GetParam().b);
  const Array y(DType::kBFloat16, matmul_shape(GetParam().a, GetParam().b));
  const Array bias = wide_values({});
  expect_constant_scratch([&] {
    addmm(bias, a, b, 0.1, 0.3, y);
    matmul_backward_a(y, b, a);
    matmul_backward_b(y, a, b);
    addmm_backward_x(b, 1, bias);
  });
}

INSTANTIATE_TEST_SUITE_P(, MatmulScratch, testing::ValuesIn(kMatmulCases),
                         [](const auto& info) { return info.param.name; });

struct ConvCase {
  const char* name;
  Dims x;
  Dims weight;
  ConvOptions options;
  bool has_nan_weight = false;
};

constexpr DataFormat kLines = DataFormat::kNCL;

const std::array kConvCases{
    ConvCase{"long_stride", {1, 1, 3'000'001}, {1, 1, 1}, {kLines, {3'000'000}}},
    ConvCase{"many_phases", {1, 1, 300'000}, {1, 1, 150'000}, {kLines, {300'001}, {}, {2}}},
    ConvCase{"long_kernel_with_a_nan", {1, 1, 1}, {1, 1, 200'000}, {kLines, {1}, {199'999}}, true},
    ConvCase{"many_patches", {1, 32, 181, 181}, {5, 32, 3, 3}, {.padding = {1}}},
    ConvCase{"nan_weight", {1, 32, 181, 181}, {1, 32, 3, 3}, {.padding = {1}}, true},
    ConvCase{"depthwise",
             {1, 81, 81, 33},
             {33, 1, 7, 7},
             {.data_format = DataFormat::kNHWC, .padding = {3}, .groups = 33}},
    ConvCase{"depthwise_taps_far_apart",
             {1, 4, 1100, 1100},
             {4, 1, 2, 2},
             {.dilation = {1050}, .groups = 4}},
    ConvCase{"long_kernel", {1, 1, 6001}, {1, 1, 3001}, {.data_format = kLines}},
    ConvCase{"transposed_volume",
             {1, 16, 21, 21, 21},
             {16, 1, 4, 4, 4},
             {.data_format = DataFormat::kNCDHW, .stride = {2}, .transposed = true}},
};

using ConvScratch = testing::TestWithParam<ConvCase>;

TEST_P(ConvScratch, IsConstant) {
  const ConvOptions& options = GetParam().options;
  const Array x = wide_values(GetParam().x);
  const Array weight = wide_values(GetParam().weight);
  if (GetParam().has_nan_weight) weight.memory<uint16_t>()[0] = 0x7FC0;
  const Array y(DType::kBFloat16, conv_shape(GetParam().x, GetParam().weight, options));
  expect_constant_scratch([&] {
    conv(x, weight, {}, options, y);
    conv_backward_x(y, weight, options, x);
    conv_backward_weight(y, x, options, weight);
  });
}

INSTANTIATE_TEST_SUITE_P(, ConvScratch, testing::ValuesIn(kConvCases),
                         [](const auto& info) { return info.param.name; });

}  // namespace
}  // namespace halfulp::test
