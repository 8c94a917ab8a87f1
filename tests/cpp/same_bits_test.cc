// Every SIMD target, with any threads and floating-point mode, gives the bits of the plain code.
// The Python tests judge those bits against the oracle.

#include <gtest/gtest.h>
#include <omp.h>

#include <cfenv>
#include <functional>
#include <optional>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

#include "arrays.h"
#include "cpu/target.h"
#include "halfulp/halfulp.h"

namespace halfulp::test {
namespace {

constexpr int kCalls = 60;

void set_hostile_mode(int rounding) {
  std::fesetround(rounding);
#if defined(__x86_64__)
  _mm_setcsr(_mm_getcsr() | 0x8040);  // Flush subnormals, in and out.
#endif
}

class SameBits : public testing::TestWithParam<DType> {
 protected:
  // A few calls are large enough for threads.
  Dims shape(int64_t rank) { return random.shape(rank, random.below(12) == 0 ? 100'000 : 4000); }
  Array array(const Dims& shape) { return random.array(GetParam(), shape); }

  void expect_same(const std::vector<Array>& results, const std::function<void()>& run) {
    const auto results_on = [&](const std::string& target, int threads,
                                std::optional<int> rounding) {
      const auto junk = static_cast<uint8_t>(random.below(256));
      for (const Array& result : results) std::ranges::fill(result.elements<uint8_t>(), junk);
      cpu::set_target(target);
      omp_set_num_threads(threads);
#pragma omp parallel
      if (rounding) set_hostile_mode(*rounding);
      run();
      EXPECT_EQ(std::fegetround(), rounding.value_or(FE_TONEAREST));
#pragma omp parallel
      std::fesetenv(FE_DFL_ENV);
      std::vector<std::vector<uint8_t>> bytes(results.size());
      std::ranges::transform(results, bytes.begin(), &Array::values<uint8_t>);
      return bytes;
    };
    const auto expected = results_on("scalar", 1, std::nullopt);
    for (const std::string& target : cpu_targets()) {
      const auto threads = static_cast<int>(random.pick({1, 2, 7}));
      const auto rounding = static_cast<int>(random.pick({FE_TONEAREST, FE_DOWNWARD, FE_UPWARD}));
      ASSERT_TRUE(results_on(target, threads, rounding) == expected)
          << target << " with " << threads << " threads";
    }
  }

  PoolOptions pool_options(const Dims& x_shape) {
    PoolOptions options{.data_format = static_cast<DataFormat>(2 * (x_shape.size() - 3))};
    const bool adaptive = random.below(4) == 0;
    const bool side_by_side = random.below(4) == 0;
    const bool is_large = element_count(x_shape) > 4000;
    for (int axis = 2; axis < x_shape.size(); ++axis) {
      const int64_t length = x_shape[axis];
      if (adaptive) {
        options.output_size.emplace_back(1 + random.below(random.pick({3, length + 2})));
        continue;
      }
      if (side_by_side) {
        options.kernel_size.push_back(std::min(length, random.pick({1, 2, 2, 2, 3})));
        continue;
      }
      const int64_t kernel = std::min(length, is_large ? 3 : random.pick({1, 2, 3, 3, 5, 9}));
      options.kernel_size.push_back(kernel);
      options.stride.push_back(random.pick({1, 1, 2, 3}));
      options.dilation.push_back(2 * kernel <= length ? random.pick({1, 1, 1, 2}) : 1);
      options.padding.insert(options.padding.end(), {random.below(kernel), random.below(kernel)});
      options.ceil_mode = random.below(2) == 0;
      options.exclusive = random.below(2) == 0;
    }
    return options;
  }

  Random random{static_cast<uint64_t>(GetParam())};
};

TEST_P(SameBits, AveragePooling) {
  for (int call = 0; call < kCalls; ++call) {
    const Dims x_shape = shape(3 + random.below(3));
    const PoolOptions options = pool_options(x_shape);
    const Dims y_shape = avg_pool_shape(x_shape, options);
    const Array x = array(x_shape);
    const Array dy = array(y_shape);
    const std::vector results{array(y_shape), array(x_shape)};
    expect_same(results, [&] {
      avg_pool(x, options, results[0]);
      avg_pool_backward(dy, options, results[1]);
    });
  }
}

TEST_P(SameBits, MaxPooling) {
  for (int call = 0; call < kCalls; ++call) {
    const Dims x_shape = shape(3 + random.below(3));
    const PoolOptions options = pool_options(x_shape);
    const Dims y_shape = max_pool_shape(x_shape, options);
    const Array x = array(x_shape);
    const Array dy = array(y_shape);
    const Array indices = random.array(DType::kInt64, y_shape);
    const Array winners = random.array(max_pool_winners_dtype(x_shape, options), y_shape);
    const std::vector results{array(y_shape), array(y_shape), array(x_shape), indices, winners};
    expect_same(results, [&] {
      max_pool(x, options, results[0]);
      max_pool(x, options, results[1], {indices, winners});
      max_pool_backward(dy, x, options, results[2]);
      const auto from_x = results[2].values<uint16_t>();
      max_pool_backward_from_indices(dy, indices, options, results[2]);
      EXPECT_TRUE(results[2].values<uint16_t>() == from_x);
      max_pool_backward_from_winners(dy, winners, options, results[2]);
      EXPECT_TRUE(results[2].values<uint16_t>() == from_x);
    });
  }
}

TEST_P(SameBits, Pad) {
  for (int call = 0; call < kCalls; ++call) {
    const Dims x_shape = shape(1 + random.below(4));
    PadOptions options{.mode = static_cast<PadMode>(random.below(5))};
    for (int64_t axis = random.below(std::min(x_shape.size(), 2)); axis >= 0; --axis) {
      options.pad.insert(options.pad.end(), {random.below(5) - 1, random.pick({0, 1, 2, 9})});
    }
    const Array x = array(x_shape);
    const Array dy = array(pad_shape(x_shape, options));
    const std::vector results{array(dy.view().shape), array(x_shape)};
    expect_same(results, [&] {
      pad(x, options, results[0]);
      pad_backward(dy, options, results[1]);
    });
  }
}

TEST_P(SameBits, Frame) {
  for (int call = 0; call < kCalls; ++call) {
    const Dims x_shape = shape(1 + random.below(3));
    const auto axis = static_cast<int>(random.below(x_shape.size()));
    const int64_t length = 1 + random.below(x_shape[axis]);
    const FrameOptions options{length, 1 + length / 5 + random.below(length),
                               axis - random.pick({0, x_shape.size()})};
    const Array x = array(x_shape);
    const Array dy = array(frame_shape(x_shape, options));
    const std::vector results{array(dy.view().shape), array(x_shape)};
    expect_same(results, [&] {
      frame(x, options, results[0]);
      frame_backward(dy, options, results[1]);
    });
  }
}

TEST_P(SameBits, MaskedSelect) {
  for (int call = 0; call < kCalls; ++call) {
    Dims x_shape = shape(1 + random.below(3));
    Dims mask_shape = x_shape;
    if (random.below(2) == 0)
      (call % 2 == 0 ? x_shape : mask_shape)[static_cast<int>(random.below(x_shape.size()))] = 1;
    const Array x = array(x_shape);
    const Array mask = random.array(DType::kBool, mask_shape);
    std::optional<Array> y;
    masked_select(x, mask, [&](int64_t count) { return y.emplace(array({count})).view().data; });
    const Array dy = array(y->view().shape);
    const std::vector results{*y, array(x_shape)};
    expect_same(results, [&] {
      masked_select(x, mask, [&](int64_t) { return y->view().data; });
      masked_select_backward(dy, mask, results[1]);
    });
  }
}

TEST_P(SameBits, Elementwise) {
  for (int call = 0; call < kCalls; ++call) {
    const Dims dims = shape(random.below(4));
    const auto other_dtype = static_cast<DType>(random.below(4));
    const Array x = array(dims);
    const Array y = array(dims);
    const Array other = random.array(other_dtype, dims);
    const std::vector results{array(dims), array(dims), array(dims),
                              random.array(other_dtype, dims), random.array(DType::kBool, dims)};
    expect_same(results, [&] {
      lgamma(x, results[0]);
      lgamma_backward(y, x, results[1]);
      cast(other, results[2]);
      cast(x, results[3]);
      const CloseOptions options{0.5, 0x1p-140, true};
      isclose(x, y, options, results[4]);
      EXPECT_EQ(allclose(x, y, options),
                std::ranges::count(results[4].elements<uint8_t>(), 0) == 0);
    });
  }
}

INSTANTIATE_TEST_SUITE_P(Halves, SameBits, testing::Values(DType::kFloat16, DType::kBFloat16),
                         [](const auto& info) { return name_of(info.param); });

}  // namespace
}  // namespace halfulp::test
