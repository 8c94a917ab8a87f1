#include "numeric/exact_dot.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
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

// The same from split terms. Every value must be one of the format.
template <class F>
ExactDot split_dot_of(const Products& products) {
  std::vector<BitsOf<F>> a;
  std::vector<BitsOf<F>> b;
  for (const auto& product : products) {
    a.push_back(from_double<F>(product.first));
    b.push_back(from_double<F>(product.second));
  }
  ExactDot dot;
  for (int64_t first = 0; first < std::ssize(a); first += SplitTerms<F>::kMost) {
    const int64_t count = std::min(SplitTerms<F>::kMost, std::ssize(a) - first);
    std::array<SplitTerms<F>, 2> sides;
    sides[0].assign(&a[first], count);
    sides[1].assign(&b[first], count);
    dot.add_products(sides[0], sides[1]);
  }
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
  EXPECT_EQ(split_dot_of<Float32>({{-0.0, 1}}).round<Float32>(), 0U);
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
  for (const auto dot : {dot_of, split_dot_of<Float32>}) {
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

// The factors are integers times a power of two, which takes each value that the format allows.
template <class F>
void expect_sums_of_integers() {
  constexpr int kBits = F::kFractionBits + 1;
  constexpr int kSpread = 20;
  Bits bits{2};
  for (int exponent = F::kUnitExponent; exponent + kSpread + kBits <= F::kBias + 1; ++exponent) {
    Products products;
    Int128 sum = 0;
    for (int term = exponent % 8 == 0 ? 1200 : exponent & 31; term > 0; --term) {
      const double a = random_double(bits, kBits, 0, kSpread);
      const double b = random_double(bits, kBits, 0, kSpread);
      sum += Int128{static_cast<int64_t>(a)} * static_cast<int64_t>(b);
      products.emplace_back(std::ldexp(a, exponent), std::ldexp(b, exponent));
    }
    // Taking away the nearest double leaves the low bits to compare.
    const auto nearest = static_cast<double>(sum);
    const auto rest = static_cast<double>(sum - static_cast<Int128>(nearest));
    for (ExactDot dot : {dot_of(products), split_dot_of<F>(products)}) {
      dot.add_product(-nearest, std::ldexp(1, 2 * exponent));
      ASSERT_EQ(to_double<Float64>(dot.round<Float64>()), std::ldexp(rest, 2 * exponent))
          << exponent;
    }
  }
}

TEST(ExactDot, AgreesWithIntegers) {
  expect_sums_of_integers<Float16>();
  expect_sums_of_integers<BFloat16>();
  expect_sums_of_integers<Float32>();
}

// Equal terms with every bit set fill the partial sums soonest.
template <class F>
void expect_sums_of_equal_terms() {
  constexpr int kCount = 1024;
  for (int biased = 0; biased <= 2 * F::kBias; biased += biased < 34 ? 1 : 55) {
    const double x = to_double<F>(biased << F::kFractionBits | F::kFraction);
    ExactDot dot = split_dot_of<F>(Products(kCount, {x, -x}));
    ASSERT_EQ(to_double<Float64>(dot.round<Float64>()), -x * x * kCount) << x;
  }
}

TEST(ExactDot, HoldsManyEqualSplitTerms) {
  expect_sums_of_equal_terms<Float16>();
  expect_sums_of_equal_terms<BFloat16>();
  expect_sums_of_equal_terms<Float32>();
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
