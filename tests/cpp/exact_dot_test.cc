#include "numeric/exact_dot.h"

#include <gtest/gtest.h>

#include <bit>
#include <cfloat>
#include <cmath>
#include <utility>
#include <vector>

#include "draw.h"

namespace halfulp::test {
namespace {

using Products = std::vector<std::pair<double, double>>;

constexpr double kTiniest = DBL_TRUE_MIN;
constexpr double kInfinity = INFINITY;

ExactDot dot_of(const Products& products) {
  ExactDot dot;
  for (const auto& [a, b] : products) dot.add_product(a, b);
  return dot;
}

ExactDot narrow_dot_of(const Products& products) {
  std::vector<double> a;
  std::vector<double> b;
  for (const auto& product : products) {
    a.push_back(product.first);
    b.push_back(product.second);
  }
  ExactDot dot;
  dot.add_narrow_products(a.data(), b.data(), std::ssize(a));
  return dot;
}

// scale * products + afterwards.
template <class F = Float64>
double rounded(const Products& products, double scale = 1, const Products& afterwards = {}) {
  ExactDot dot = dot_of(products);
  dot.scale(scale);
  for (const auto& [a, b] : afterwards) dot.add_product(a, b);
  return to_double<F>(dot.round<F>());
}

// The significand has few bits or many, so that ties are common.
double random_double(Bits& bits, int most_bits, int least_exponent, int most_exponent) {
  const auto width = static_cast<int>(1 + bits.next() % most_bits);
  const auto significand = static_cast<double>(bits.next() >> (64 - width));
  const auto exponent = static_cast<int>(bits.next() % (most_exponent - least_exponent + 1));
  return std::ldexp(bits.next() % 2 == 0 ? significand : -significand, least_exponent + exponent);
}

TEST(ExactDot, RoundsTiesToEven) {
  EXPECT_EQ(rounded<BFloat16>({{16, 16}, {1, 1}}), 256);
  EXPECT_EQ(rounded<BFloat16>({{16, 16}, {3, 1}}), 260);
  EXPECT_EQ(rounded<Float16>({{-64, 32}, {1, -1}}), -2048);
  EXPECT_EQ(rounded<Float16>({{-64, 32}, {3, -1}}), -2052);
  EXPECT_EQ(rounded<Float32>({{4097, 4097}}), 16785408);
  EXPECT_EQ(rounded({{0x1p53, 1}, {1, 1}}), 0x1p53);
  EXPECT_EQ(rounded({{0x1p53, 1}, {3, 1}}), 0x1p53 + 4);
}

// The tie takes each place within a digit, and the bit that breaks it each distance from there.
TEST(ExactDot, LetsAnyLowerBitBreakATie) {
  for (int place = 0; place < 32; ++place) {
    for (const double sign : {1, -1}) {
      const double one = std::ldexp(sign, place);
      for (int distance = 54; distance < 2100; distance += distance < 140 ? 1 : 97) {
        const double part = std::ldexp(one, -distance / 2);
        const double rest = std::ldexp(1, distance / 2 - distance);
        ASSERT_EQ(rounded({{one, 1}, {one, 0x1p-53}, {part, rest}}), one * (1 + 0x1p-52));
        ASSERT_EQ(rounded({{one, 1}, {one, 0x3p-53}, {-part, rest}}), one * (1 + 0x1p-52));
      }
    }
  }
}

TEST(ExactDot, CancelsAcrossTheWholeRange) {
  EXPECT_EQ(rounded({{DBL_MAX, DBL_MAX}, {kTiniest, -3}, {-DBL_MAX, DBL_MAX}}), -3 * kTiniest);
  // A borrow runs through every digit, and then a carry does.
  EXPECT_EQ(rounded({{0x1p1000, 0x1p23}, {kTiniest, -kTiniest}}), 0x1p1023);
  Products ones{{0x1p-1000, 1}};
  for (int exponent = -1000; exponent < 1000; exponent += 50) {
    ones.emplace_back(0x1p50 - 1, std::ldexp(1, exponent));
  }
  EXPECT_EQ(rounded(ones, 1, {{-0x1p1000, 1}, {kTiniest, 1}}), kTiniest);
}

TEST(ExactDot, GivesPlusZero) {
  EXPECT_EQ(dot_of({}).round<Float32>(), 0U);
  EXPECT_EQ(dot_of({{-0.0, 1}}).round<Float32>(), 0U);
  EXPECT_EQ(narrow_dot_of({{-0.0, 1}}).round<Float32>(), 0U);
  EXPECT_EQ(dot_of({{-3, 5}, {5, 3}}).round<Float32>(), 0U);
  EXPECT_EQ(dot_of({{-0x1p-150, 1}}).round<Float32>(), 0U);
  EXPECT_EQ(dot_of({{-0x1p-150, 1}, {-kTiniest, kTiniest}}).round<Float32>(), 0x80000001);
}

TEST(ExactDot, OverflowsOnlyFromTheLastTie) {
  EXPECT_EQ(rounded<Float16>({{65504, 1}, {4, 4}}), kInfinity);
  EXPECT_EQ(rounded<Float16>({{65504, 1}, {4, 4}, {-kTiniest, kTiniest}}), 65504);
  EXPECT_EQ(rounded({{-DBL_MAX, 1}, {-0x1p970, 1}}), -kInfinity);
  EXPECT_EQ(rounded({{-DBL_MAX, 1}, {-0x1p970, 1}, {kTiniest, kTiniest}}), -DBL_MAX);
}

TEST(ExactDot, ScalesToBothEndsOfItsRange) {
  EXPECT_EQ(rounded({{0x1p1023, 0x1p1023}, {0x1p1023, 0x1p1022}}, kTiniest), 0x3p971);
  EXPECT_EQ(rounded({{kTiniest, -0x3p-1023}}, 0x1p1023), -3 * kTiniest);
  EXPECT_EQ(rounded({{DBL_MAX, DBL_MAX}}, -DBL_MAX, {{DBL_MAX, DBL_MAX}}), -kInfinity);
  // The smallest product of three doubles breaks a tie.
  EXPECT_EQ(rounded({{kTiniest, kTiniest}}, kTiniest, {{kTiniest, 0.5}}), kTiniest);
  EXPECT_EQ(rounded({{kTiniest, kTiniest}}, -kTiniest, {{kTiniest, 1.5}}), kTiniest);
  EXPECT_EQ(rounded({{DBL_MAX, DBL_MAX}}, 0, {{2, 3}}), 6);
  EXPECT_EQ(rounded({}, DBL_MAX, {{2, 3}}), 6);
}

TEST(ExactDot, TreatsInfinitiesAsIeeeArithmeticOfUnlimitedRangeDoes) {
  for (const auto dot : {dot_of, narrow_dot_of}) {
    EXPECT_EQ(dot({{kInfinity, -2}, {FLT_MAX, FLT_MAX}}).round<Float16>(), 0xFC00);
    EXPECT_EQ(dot({{kInfinity, 0}}).round<Float16>(), Float16::kNaN);
    EXPECT_EQ(dot({{kInfinity, 1}, {1, -kInfinity}}).round<Float16>(), Float16::kNaN);
    EXPECT_EQ(dot({{1, 1}, {-NAN, 0}}).round<Float16>(), Float16::kNaN);
  }
  EXPECT_EQ(rounded({{DBL_MAX, DBL_MAX}, {-kInfinity, kTiniest}}), -kInfinity);
  EXPECT_EQ(rounded({{kInfinity, 1}}, -kTiniest), -kInfinity);
  EXPECT_EQ(rounded({{kTiniest, -kTiniest}}, kInfinity), -kInfinity);
  EXPECT_TRUE(std::isnan(rounded({{kInfinity, 1}}, 0)));
  EXPECT_TRUE(std::isnan(rounded({{2, 3}, {-3, 2}}, kInfinity)));
  EXPECT_TRUE(std::isnan(rounded({{2, 3}}, NAN)));
  EXPECT_TRUE(std::isnan(rounded({{2, 3}}, kInfinity, {{-kInfinity, 1}})));
}

TEST(ExactDot, AgreesWithAFusedMultiplyAdd) {
  Bits bits{1};
  for (int i = 0; i < 20'000; ++i) {
    const double a = random_double(bits, 53, -1074, 971);
    const double b = random_double(bits, 53, -1074, 971);
    const double near = -a * b * random_double(bits, 2, -1, 0);
    const double c = i % 2 == 0 && std::isfinite(near) ? near : random_double(bits, 53, -1074, 971);
    ASSERT_EQ(rounded({{a, b}, {c, 1}}), std::fma(a, b, c)) << a << ' ' << b << ' ' << c;
    ASSERT_EQ(rounded({{a, 1}}, b, {{1, c}}), std::fma(a, b, c)) << a << ' ' << b << ' ' << c;
  }
}

// The factors are integers times powers of two, which together span the range of float32.
TEST(ExactDot, AgreesWithIntegersOnNarrowProducts) {
  Bits bits{2};
  for (int i = 0; i < 400; ++i) {
    const int exponent = i < 2 ? -149 + 229 * i : -149 + static_cast<int>(bits.next() % 230);
    Products products;
    Int128 sum = 0;
    for (int64_t term = i % 50 == 0 ? 20'000 : i % 30; term > 0; --term) {
      const double a = random_double(bits, 24, 0, 24);
      const double b = random_double(bits, 24, 0, 24);
      sum += Int128{static_cast<int64_t>(a)} * static_cast<int64_t>(b);
      products.emplace_back(std::ldexp(a, exponent), std::ldexp(b, exponent));
    }
    const auto expected =
        std::bit_cast<uint64_t>(std::ldexp(static_cast<double>(sum), 2 * exponent));
    ASSERT_EQ(narrow_dot_of(products).round<Float64>(), expected) << i;
    ASSERT_EQ(dot_of(products).round<Float64>(), expected) << i;
  }
}

// Equal terms of 48 bits fill the partial sums soonest.
TEST(ExactDot, HoldsManyEqualNarrowProductsAtEachPlace) {
  constexpr int64_t kCount = 1 << 17;
  const std::vector<double> a(kCount, 0x1p24 - 1);
  for (int place = 0; place < 32; ++place) {
    const std::vector<double> b(kCount, std::ldexp(place % 2 == 0 ? a[0] : -a[0], place));
    ExactDot dot;
    dot.add_narrow_products(a.data(), b.data(), kCount);
    ASSERT_EQ(to_double<Float64>(dot.round<Float64>()), a[0] * b[0] * kCount) << place;
  }
}

// Each addition puts nearly 2^32 into one digit, which would overflow after 2^31 of them.
TEST(FullExactDot, CarriesBeforeADigitOverflows) {
  constexpr int64_t kCount = (int64_t{1} << 31) + (1 << 20);
  constexpr double kOnes = 0x1p53 - 1;
  ExactDot dot;
  for (int64_t i = 0; i < kCount; ++i) dot.add_product(kOnes, -kOnes);
  dot.add_product(0x1p53 - 2, 0x1p53 * kCount);
  EXPECT_EQ(to_double<Float64>(dot.round<Float64>()), -kCount);
}

}  // namespace
}  // namespace halfulp::test
