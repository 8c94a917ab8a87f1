#pragma once

#include <cmath>
#include <limits>
#include <optional>

namespace halfulp {

// A real number that lies within `radius` of high + low, a double-double of about 106 bits. Each
// operation adds all that it rounds away to the radius, so the radius stays zero while the
// arithmetic is exact (van der Hoeven, Ball arithmetic, 2009).
//
// An infinity or a NaN is always exact, and behaves as in IEEE arithmetic of unlimited range. An
// overflow, or a case that depends on an uncertain sign, gives a ball of infinite radius instead.
// The floating-point mode must be the default.
class Ball {
 public:
  constexpr Ball() = default;
  constexpr Ball(double exact) : high_(exact) {}

  // An infinite or NaN value is taken as exact, whatever the error.
  static Ball around(double value, double error) {
    return std::isfinite(value) ? checked(value, 0, error) : Ball(value);
  }
  static constexpr Ball unknown() { return {0, 0, std::numeric_limits<double>::infinity()}; }
  static Ball ln2() { return {0x1.62e42fefa39efp-1, 0x1.abc9e3b39803fp-56, 0x1p-110}; }
  static Ball pi() { return {0x1.921fb54442d18p+1, 0x1.1a62633145c07p-53, 0x1p-108}; }

  [[nodiscard]] double nearest() const { return high_; }
  [[nodiscard]] double low() const { return low_; }
  [[nodiscard]] double radius() const { return radius_; }
  // A bound on the distance from nearest() to the number.
  [[nodiscard]] double error() const { return (std::abs(low_) + radius_) * kRoundUp; }
  [[nodiscard]] double lower() const { return high_ - margin(); }
  [[nodiscard]] double upper() const { return high_ + margin(); }
  // Whether the number is nearest() itself.
  [[nodiscard]] bool is_double() const { return low_ == 0 && radius_ == 0; }
  [[nodiscard]] bool is_zero() const { return high_ == 0 && radius_ == 0; }

  Ball operator-() const { return {-high_, -low_, radius_}; }
  friend Ball operator+(const Ball& a, const Ball& b);
  friend Ball operator*(const Ball& a, const Ball& b);
  friend Ball operator/(const Ball& a, const Ball& b);
  friend Ball operator-(const Ball& a, const Ball& b) { return a + -b; }
  Ball& operator+=(const Ball& other) { return *this = *this + other; }
  Ball& operator-=(const Ball& other) { return *this = *this - other; }
  Ball& operator*=(const Ball& other) { return *this = *this * other; }
  Ball& operator/=(const Ball& other) { return *this = *this / other; }

  friend Ball abs(const Ball& x) { return std::signbit(x.high_) ? -x : x; }
  friend Ball sqrt(const Ball& x);
  friend Ball exp(const Ball& x);
  friend Ball expm1(const Ball& x);
  friend Ball log(const Ball& x);
  friend Ball log1p(const Ball& x);

 private:
  // This covers the few roundings in the formula of a radius.
  static constexpr double kRoundUp = 1 + 0x1p-48;

  constexpr Ball(double high, double low, double radius)
      : high_(high), low_(low), radius_(radius) {}

  // The result of an operation on finite numbers, in which anything else shows an overflow.
  static Ball checked(double high, double low, double radius) {
    const bool is_finite = std::isfinite(high + low + radius);
    return is_finite ? Ball(high, low, radius * kRoundUp) : unknown();
  }

  [[nodiscard]] double margin() const {
    return is_double() ? 0 : (error() + 0x1p-52 * std::abs(high_)) * kRoundUp;
  }

  // A double of the number's kind: NaN, infinite, zero, positive or negative, if that is certain.
  [[nodiscard]] std::optional<double> kind() const {
    if (is_double() || std::abs(high_) > error()) return high_;
    return std::nullopt;
  }

  // An operation whose result depends only on the kinds of its operands.
  template <class Operation>
  static Ball by_kinds(const Ball& a, const Ball& b, Operation operation);

  double high_ = 0;
  double low_ = 0;
  double radius_ = 0;
};

// The exact sum of two doubles, as its nearest double and the rest (Knuth's TwoSum).
struct TwoSum {
  double sum;
  double rest;

  TwoSum(double a, double b) : sum(a + b) {
    const double b_part = sum - a;
    rest = (a - (sum - b_part)) + (b - b_part);
  }
};

}  // namespace halfulp
