#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <random>

#include "numeric/exact_sum.h"
#include "numeric/formats.h"
#include "numeric/rational_sum.h"

namespace halfulp {
namespace {

// The code is the same for every format, and for this one the processor has the answer.
TEST(Formats, RoundsDoublesAsTheProcessorDoes) {
  std::mt19937_64 random(0);
  for (int i = 0; i < 200'000; ++i) {
    // Few bits make ties common, and the exponents reach past both ends of a float's.
    const auto significand = static_cast<double>(random() >> (11 + random() % 53));
    const double x =
        std::ldexp(i % 2 == 0 ? significand : -significand, static_cast<int>(random() % 350) - 210);
    ASSERT_EQ(from_double<Float32>(x), std::bit_cast<uint32_t>(static_cast<float>(x))) << x;
  }
}

template <class F>
void expect_round_trips() {
  for (int bits = 0; bits < 1 << 16; ++bits) {
    ASSERT_EQ(from_double<F>(to_double<F>(bits)), F::is_nan(bits) ? F::kNaN : bits);
  }
}

TEST(Formats, EveryHalfSurvivesADouble) {
  expect_round_trips<Float16>();
  expect_round_trips<BFloat16>();
}

uint16_t bf16(double x) { return from_double<BFloat16>(x); }

uint16_t sum_of(std::initializer_list<double> terms, int64_t divisor = 1) {
  ExactSum<BFloat16> sum;
  for (const double term : terms) sum.add(bf16(term));
  return sum.round({&divisor, 1});
}

TEST(ExactSum, LetsTheSmallestTermBreakATie) {
  EXPECT_EQ(sum_of({0x1p127, 0x1p119}), bf16(0x1p127));
  EXPECT_EQ(sum_of({0x1p127, 0x1p119, 0x1p-133}), bf16(0x1.02p127));
  EXPECT_EQ(sum_of({-0x1.02p127, -0x1p119, 0x1p-133}), bf16(-0x1.02p127));
}

TEST(ExactSum, SignsZerosAsDocumented) {
  EXPECT_EQ(sum_of({-0.0, -0.0}), 0);
  EXPECT_EQ(sum_of({1, -1}), 0);
  EXPECT_EQ(sum_of({-0x1p-133}, 2), BFloat16::kSign);
  EXPECT_EQ(sum_of({-0x1p-132, -0x1p-133}, 5), bf16(-0x1p-133));
}

TEST(ExactSum, IsInfiniteOnlyWhenTheResultIs) {
  EXPECT_EQ(sum_of({0x1p127, 0x1p127}, 2), bf16(0x1p127));
  EXPECT_EQ(sum_of({0x1p127, 0x1p127}), BFloat16::kInfinity);
  EXPECT_EQ(sum_of({INFINITY, 1, INFINITY}), BFloat16::kInfinity);
  EXPECT_EQ(sum_of({INFINITY, -INFINITY, INFINITY}), BFloat16::kNaN);
}

TEST(RationalSum, FindsATieUnderAHugeDenominator) {
  // 254 ones, over a common denominator of some 360 bits, and a three: the tie at 257.
  RationalSum<BFloat16> sum;
  for (int n = 1; n <= 127; ++n) {
    sum.add(bf16(2 * n), {1, 2, n});
    sum.add(bf16(n), {1, n, 1});
  }
  sum.add(bf16(9), {3, 1, 1});
  EXPECT_EQ(sum.round(), bf16(256));
  sum.add(bf16(0x1p-133), {1, 127, 113});
  EXPECT_EQ(sum.round(), bf16(258));
}

}  // namespace
}  // namespace halfulp
