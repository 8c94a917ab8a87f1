#include "numeric/ball.h"

#include <pthread.h>

#include <array>
#include <functional>

// The C library's functions appear only for exact special values, and for first guesses whose
// error is then measured. No bound relies on their accuracy.
namespace halfulp {
namespace {

// A rounding errs by less than this times its result, unless it underflows.
constexpr double kRounding = 0x1p-52;
// This covers the underflows in one operation, and keeps radii out of the slow subnormal range.
constexpr double kUnderflows = 0x1p-1000;
// The rest of a product at least this large is a double.
constexpr double kLeastExactProduct = 0x1p-900;

constexpr int kPowerBits = 8;
constexpr int kPowers = 1 << kPowerBits;
constexpr double kSeriesRange = 0x1p-9;  // This is above ln(2) / (2 kPowers).

// 2^(j / kPowers). Unlike the lock of a local static, pthread_once starts afresh after a fork.
const Ball& fractional_power_of_two(int j) {
  static constinit std::array<Ball, kPowers> powers{};
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, [] {
    powers[0] = 1;
    Ball root = 2;
    for (int step = kPowers / 2; step > 0; step /= 2) {
      root = sqrt(root);
      for (int i = step; i < kPowers; i += 2 * step) powers[i] = powers[i - step] * root;
    }
  });
  return powers[j];
}

// e^x - 1 = x (120 + x (60 + x (20 + x (5 + x (1 + x tail))))) / 120, where tail = 1/6 + x/42 + ...
// Up to kSeriesRange, the terms left out of the tail and its roundings come to less than 2^-50,
// and its slope is below 1.
Ball expm1_by_series(const Ball& x) {
  const double near = x.nearest();
  const double tail = 1.0 / 6 + near * (1.0 / 42 + near * (1.0 / 336 + near * (1.0 / 3024)));
  Ball sum = Ball::around(tail, 0x1p-50 + x.error());
  for (const double coefficient : {1, 5, 20, 60, 120}) sum = sum * x + coefficient;
  return sum * x / 120;
}

// guess + log(1 + z), where |log(1 + z) - z| <= z^2 for |z| <= 1/2.
Ball corrected_log(double guess, const Ball& z) {
  const double size = abs(z).upper();
  if (!(size <= 0.5)) return Ball::unknown();
  return z + Ball::around(guess, z.is_zero() ? 0 : size * size + kUnderflows);
}

}  // namespace

template <class Operation>
Ball Ball::by_kinds(const Ball& a, const Ball& b, Operation operation) {
  if (std::isnan(a.high_) || std::isnan(b.high_)) return a.high_ + b.high_;
  const auto first = a.kind();
  const auto second = b.kind();
  return first && second ? Ball(operation(*first, *second)) : unknown();
}

Ball operator+(const Ball& a, const Ball& b) {
  const TwoSum highs(a.high_, b.high_);
  if (!std::isfinite(highs.sum)) {
    const bool overflowed = std::isfinite(a.high_) && std::isfinite(b.high_);
    const bool is_unknown = std::isinf(a.radius_ + b.radius_) && !std::isnan(highs.sum);
    return overflowed || is_unknown ? Ball::unknown() : Ball(highs.sum);
  }
  const TwoSum lows(a.low_, b.low_);
  const TwoSum middle(highs.rest, lows.sum);
  const TwoSum total(highs.sum, middle.sum);
  // Adding a zero would lose the sign of -0.
  return Ball::checked(middle.sum == 0 ? highs.sum : total.sum, total.rest,
                       a.radius_ + b.radius_ + std::abs(lows.rest) + std::abs(middle.rest));
}

Ball operator*(const Ball& a, const Ball& b) {
  if (!std::isfinite(a.high_) || !std::isfinite(b.high_)) {
    return Ball::by_kinds(a, b, std::multiplies());
  }
  const double product = a.high_ * b.high_;
  if (a.is_zero() || b.is_zero()) {
    if (std::isinf(a.radius_ + b.radius_)) return Ball::unknown();
    // A factor of uncertain sign leaves the sign of the zero open, and a radius says so.
    return {product, 0, a.kind() && b.kind() ? 0 : kUnderflows};
  }
  const double rest = std::fma(a.high_, b.high_, -product);
  if (a.is_double() && b.is_double() && std::abs(product) >= kLeastExactProduct) {
    return Ball::checked(product, rest, 0);
  }
  const double first = a.high_ * b.low_;
  const double second = a.low_ * b.high_;
  const TwoSum middle(rest, first + second);
  const TwoSum total(product, middle.sum);
  const double dropped = std::abs(a.low_ * b.low_) + std::abs(middle.rest) +
                         kRounding * (std::abs(first) + std::abs(second));
  const double inherited =
      a.radius_ * (std::abs(b.high_) + b.radius_) + b.radius_ * std::abs(a.high_);
  return Ball::checked(total.sum, total.rest, dropped + inherited + kUnderflows);
}

// For any q, a / b = q + (a - b q) / b, whose second term needs only a double's precision.
Ball operator/(const Ball& a, const Ball& b) {
  if (!std::isfinite(a.high_) || !std::isfinite(b.high_) || a.is_zero() || b.is_zero()) {
    return Ball::by_kinds(a, b, std::divides());
  }
  const double least_divisor = abs(b).lower();
  const double quotient = a.high_ / b.high_;
  if (!(least_divisor > 0) || !std::isfinite(quotient)) return Ball::unknown();
  const Ball remainder = a - b * quotient;
  if (remainder.is_zero()) return quotient;
  const double correction = remainder.high_ / b.high_;
  const TwoSum total(quotient, correction);
  const double size = std::abs(correction);
  const double inherited = (remainder.error() + size * b.error() + kUnderflows) / least_divisor;
  return Ball::checked(total.sum, total.rest, inherited + kRounding * size + kUnderflows);
}

// With r = x - s^2 and d = sqrt(x) - s, d = (r - d^2) / 2s, and |d| <= |r| / s.
Ball sqrt(const Ball& x) {
  const auto kind = x.kind();
  if (!kind) return Ball::unknown();
  const double root = std::sqrt(*kind);
  if (root == 0 || !std::isfinite(root)) return root;
  const Ball remainder = x - Ball(root) * root;
  if (remainder.is_zero()) return root;
  const double correction = remainder.high_ / (2 * root);
  const double most = abs(remainder).upper() / root;
  const TwoSum total(root, correction);
  return Ball::checked(total.sum, total.rest,
                       (remainder.error() + most * most + kUnderflows) / (2 * root) +
                           kRounding * std::abs(correction) + kUnderflows);
}

// e^x = 2^(k / kPowers) e^r, where k is chosen to make r small.
Ball exp(const Ball& x) {
  if (x.is_zero() || !std::isfinite(x.high_)) return std::exp(x.high_);
  if (x.upper() < -690) return {0, 0, 0x1p-995};
  if (x.high_ > 700 || x.error() > 0x1p-12) return Ball::unknown();
  const auto k = static_cast<int>(std::lrint(x.high_ * (kPowers / Ball::ln2().high_)));
  const Ball& power = fractional_power_of_two(k & (kPowers - 1));
  const Ball reduced = x - Ball::ln2() * (static_cast<double>(k) / kPowers);
  return (power + power * expm1_by_series(reduced)) * std::ldexp(1.0, k >> kPowerBits);
}

Ball expm1(const Ball& x) {
  if (x.is_zero()) return x;
  return abs(x).upper() <= kSeriesRange ? expm1_by_series(x) : exp(x) - 1;
}

Ball log(const Ball& x) {
  const auto kind = x.kind();
  if (!kind) return Ball::unknown();
  const double guess = std::log(*kind);
  return std::isfinite(guess) ? corrected_log(guess, x * exp(Ball(-guess)) - 1) : Ball(guess);
}

Ball log1p(const Ball& x) {
  if (x.is_zero()) return x;
  if (!(abs(x).upper() <= kSeriesRange)) return log(x + 1);
  const double guess = std::log1p(x.high_);
  const Ball undone = expm1(Ball(-guess));
  return corrected_log(guess, x + undone + x * undone);
}

}  // namespace halfulp
