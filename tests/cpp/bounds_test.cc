// Every bound on a real number must hold it. The truth is MPFR's, rounded to nearest at 4000 bits.
#include <gtest/gtest.h>

#include <array>
#include <cfloat>
#include <cmath>
#include <random>

#include "cpu/settle.h"
#include "halfulp/runtime.h"
#include "numeric/formats.h"
#include "simd_functions.h"

namespace halfulp::test::bounds {

using cpu::settle;
using cpu::Tier;

constexpr double kInf = INFINITY;

class Truth {
 public:
  Truth(double x) {
    mpfr_init2(value_, 4000);
    mpfr_set_d(value_, x, MPFR_RNDN);
  }
  Truth(const Truth& other) : Truth(0) { mpfr_set(value_, other.value_, MPFR_RNDN); }
  Truth& operator=(const Truth&) = delete;
  ~Truth() { mpfr_clear(value_); }

  friend Truth operator+(const Truth& a, const Truth& b) { return a.apply(mpfr_add, b.value_); }
  friend Truth operator-(const Truth& a, const Truth& b) { return a.apply(mpfr_sub, b.value_); }
  friend Truth operator*(const Truth& a, const Truth& b) { return a.apply(mpfr_mul, b.value_); }
  friend Truth operator/(const Truth& a, const Truth& b) { return a.apply(mpfr_div, b.value_); }
  friend Truth abs(const Truth& x) { return x.apply(mpfr_abs); }
  friend Truth sqrt(const Truth& x) { return x.apply(mpfr_sqrt); }
  friend Truth exp(const Truth& x) { return x.apply(mpfr_exp); }
  friend Truth expm1(const Truth& x) { return x.apply(mpfr_expm1); }
  friend Truth log(const Truth& x) { return x.apply(mpfr_log); }
  friend Truth log1p(const Truth& x) { return x.apply(mpfr_log1p); }

  [[nodiscard]] double nearest() const { return mpfr_get_d(value_, MPFR_RNDN); }
  [[nodiscard]] bool is_in(const Ball& ball) const {
    return mpfr_cmp_d(abs(*this - ball.nearest() - ball.low()).value_, ball.radius()) <= 0;
  }
  [[nodiscard]] bool is_in(const Interval& interval) const {
    return mpfr_lessequal_p(interval.lower(), value_) != 0 &&
           mpfr_lessequal_p(value_, interval.upper()) != 0;
  }

 private:
  template <class Function, class... Others>
  Truth apply(Function function, Others... others) const {
    Truth result = 0;
    function(result.value_, value_, others..., MPFR_RNDN);
    return result;
  }

  mpfr_t value_;
};

// Each operation, on exact operands and on inexact ones. None cancels much.
template <class Number>
std::array<Number, 12> formulas(const Number& a, const Number& b) {
  const Number size = abs(a / b);
  const Number small = a / (abs(a) + 1);
  return {a + b,           a * b,           a / b,
          sqrt(size),      size * size + 3, exp(small * 500),
          expm1(small),    log(size + 2),   log1p(size),
          log(abs(b) / 3), small / size,    exp(small) * sqrt(abs(b))};
}

TEST(Bounds, HoldTheTruthTightly) {
  std::mt19937_64 random(1);
  std::uniform_real_distribution<double> fraction(-1, 1);
  for (int round = 0; round < 150; ++round) {
    const auto draw = [&] { return std::ldexp(fraction(random), int(random() % 60) - 40); };
    const double a = draw();
    const double b = draw();
    const auto truths = formulas<Truth>(a, b);
    const auto balls = formulas<Ball>(a, b);
    const auto intervals = formulas<Interval>(a, b);
    for (size_t i = 0; i < truths.size(); ++i) {
      SCOPED_TRACE(testing::Message() << "formula " << i << " at " << a << ", " << b);
      ASSERT_TRUE(truths[i].is_in(balls[i]));
      ASSERT_TRUE(truths[i].is_in(intervals[i]));
      ASSERT_LE(balls[i].radius(), 0x1p-88 * std::abs(balls[i].nearest()));
      const auto bits = std::bit_cast<uint64_t>(truths[i].nearest());
      ASSERT_EQ(rounded(balls[i], DType::kFloat64, Zeros::kSigned), bits);
      ASSERT_EQ(rounded(intervals[i], DType::kFloat64, Zeros::kSigned), bits);
    }
  }
}

TEST(Bounds, StayExactWhileTheArithmeticIs) {
  const Ball result = sqrt((Ball(0x1p60) + 1 - 0x1p60) * 18 / 8) + log(exp(Ball(0)));
  EXPECT_TRUE(result.is_double());
  EXPECT_EQ(result.nearest(), 1.5);
}

TEST(Bounds, FollowIeeeOnSpecialValues) {
  for (const double a : {0.0, -0.0, 2.0, -0.5, kInf, -kInf, double{NAN}}) {
    for (const double b : {0.0, -0.0, 2.0, -0.5, kInf, -kInf, double{NAN}}) {
      const auto all = [&]<class Number>(const Number& x, const Number& y) {
        using std::sqrt;
        return std::array<Number, 5>{x + y, x - y, x * y, x / y, sqrt(x * x * y * 2)};
      };
      const auto expected = all(a, b);
      for (size_t i = 0; i < expected.size(); ++i) {
        const auto bits = from_double<Float32>(expected[i]);
        EXPECT_EQ(rounded(all(Ball(a), Ball(b))[i], DType::kFloat32, Zeros::kSigned), bits);
        EXPECT_EQ(rounded(all(Interval(a), Interval(b))[i], DType::kFloat32, Zeros::kSigned), bits);
      }
    }
  }
}

TEST(Settle, RoundsANearTieAsTheTie) {
  // 1 + 2^-8 lies between bfloat16's 0x3F80 and 0x3F81.
  const auto above_tie = [](double by) {
    return settle(DType::kBFloat16, Zeros::kPositive,
                  [&]<class Number>(Tier<Number>) { return Number(1 + 0x1p-8) + by; });
  };
  EXPECT_EQ(above_tie(0), 0x3F80);
  EXPECT_EQ(above_tie(0x1p-60), 0x3F81);
  EXPECT_EQ(above_tie(0x1.1p-512), 0x3F81);
  EXPECT_EQ(above_tie(0x1p-512), 0x3F80);
  EXPECT_EQ(above_tie(0x1p-600), 0x3F80);
  const auto inexact_tie = []<class Number>(Tier<Number>) { return exp(log(Number(1 + 0x3p-8))); };
  EXPECT_EQ(settle(DType::kBFloat16, Zeros::kPositive, inexact_tie), 0x3F82);
}

TEST(Settle, HasUnlimitedRange) {
  const auto half = [](const auto& formula, Zeros zeros = Zeros::kSigned) {
    return settle(DType::kFloat16, zeros, formula);
  };
  EXPECT_EQ(half([]<class N>(Tier<N>) { return N(DBL_MAX) * DBL_MAX / DBL_MAX / DBL_MAX; }),
            0x3C00);
  EXPECT_EQ(half([]<class N>(Tier<N>) { return exp(N(5000)) * exp(N(-5000)); }), 0x3C00);
  EXPECT_EQ(half([]<class N>(Tier<N>) { return exp(N(1e30)); }), Float16::kInfinity);
  EXPECT_EQ(half([]<class N>(Tier<N>) { return exp(N(1e30)) * 0; }), 0);
  EXPECT_EQ(half([]<class N>(Tier<N>) { return exp(N(-1e30)) * kInf; }), Float16::kInfinity);
  const auto tiny = []<class N>(Tier<N>) { return -exp(N(-1e30)); };
  EXPECT_EQ(half(tiny), Float16::kSign);
  EXPECT_EQ(half(tiny, Zeros::kPositive), 0);
  const auto hidden_zero = []<class N>(Tier<N>) { return N(1) / 3 * 3 - 1; };
  EXPECT_EQ(half(hidden_zero), 0);
  EXPECT_EQ(half([&](auto tier) { return hidden_zero(tier) * kInf; }), Float16::kNaN);
}

TEST(Settle, HasTheFunctionsThatBallLacks) {
  const auto single = [](const auto& formula) {
    return std::bit_cast<float>(
        static_cast<uint32_t>(cpu::settle_by_intervals(DType::kFloat32, Zeros::kSigned, formula)));
  };
  const auto third = [] { return Interval(1) / 3; };
  EXPECT_EQ(single([] { return sin(Interval::pi() / 6); }), 0.5);
  EXPECT_EQ(single([&] { return cos(Interval::pi() * third()); }), 0.5);
  EXPECT_EQ(single([&] { return erf(third()) + erfc(third()); }), 1);
  EXPECT_EQ(single([] { return tanh(log(Interval(3)) / 2); }), 0.5);
  EXPECT_EQ(single([&] { return pow(Interval(27), third()); }), 3);
  EXPECT_EQ(single([&] { return pow(-third(), Interval(-3)); }), -27);
}

TEST(VectorFunctions, KeepTheirBounds) {
  const std::string before(cpu_target());
  for (const auto& target : cpu_targets()) {
    cpu::set_target(target);
    const auto* functions = cpu::vector_functions(DType::kFloat16);
    if (functions == nullptr) continue;
    std::mt19937_64 random(2);
    std::uniform_real_distribution<double> fraction(-1, 1);
    const auto check = [](const auto& function, double x, const Ball& truth) {
      EXPECT_LE(abs(truth - function.at(x)).upper(), function.error * abs(truth).lower()) << x;
    };
    for (int round = 0; round < 20000; ++round) {
      const double x = std::ldexp(fraction(random), round % 10);
      const auto narrow = static_cast<float>(x / 6);
      check(functions->exp, x, exp(Ball(x)));
      check(functions->short_exp, x, exp(Ball(x)));
      check(functions->float_exp, narrow, exp(Ball(narrow)));
      check(functions->log, std::exp(x), log(Ball(std::exp(x))));
      check(functions->short_float_exp, narrow, exp(Ball(narrow)));
      const Ball below_one = exp(Ball(-std::abs(x)));
      check(functions->coarse_quick_exp, -std::abs(x), below_one);
      check(functions->fine_quick_exp, -std::abs(x), below_one);
    }
    for (const auto& function : {functions->coarse_quick_exp, functions->fine_quick_exp}) {
      EXPECT_EQ(function.at(-kInf), 0);
      EXPECT_EQ(function.at(-601), 0);
      EXPECT_TRUE(std::isnan(function.at(NAN)));
    }
    for (const auto& function : {functions->exp, functions->float_exp}) {
      EXPECT_EQ(function.at(0), 1);
      EXPECT_EQ(function.at(-kInf), 0);
      EXPECT_EQ(function.at(-1e30), 0);
      EXPECT_EQ(function.at(kInf), kInf);
      EXPECT_TRUE(std::isnan(function.at(NAN)));
    }
    EXPECT_EQ(functions->log.at(1), 0);
    EXPECT_EQ(functions->log.at(0), -kInf);
    EXPECT_EQ(functions->log.at(kInf), kInf);
    EXPECT_TRUE(std::isnan(functions->log.at(-1)));
  }
  cpu::set_target(before);
}

}  // namespace halfulp::test::bounds
