#include "ops/lgamma/special.h"

#include <array>
#include <cmath>
#include <limits>
#include <numbers>

namespace halfulp {
namespace {

// B(2k) / 2k for k = 7 down to 1. From x = 12 on, the next term of the series is below 2^-58.
constexpr std::array kSeries{1.0 / 12,  -691.0 / 32760, 1.0 / 132, -1.0 / 240,
                             1.0 / 252, -1.0 / 120,     1.0 / 12};
constexpr double kSeriesStart = 12;

double digamma_of_positive(double x) {
  // digamma(x) = digamma(x + 1) - 1 / x, with the smallest terms first.
  const int steps = x < kSeriesStart ? static_cast<int>(std::ceil(kSeriesStart - x)) : 0;
  double descent = 0;
  for (int i = steps - 1; i >= 0; --i) descent += 1 / (x + i);
  x += steps;
  const double inverse_square = 1 / (x * x);
  double series = 0;
  for (const double coefficient : kSeries) series = (series + coefficient) * inverse_square;
  return std::log(x) - 0.5 / x - series - descent;
}

}  // namespace

double log_gamma(double x) {
  int sign = 0;  // std::lgamma would write this to a global.
  return lgamma_r(x, &sign);
}

double digamma(double x) {
  if (x == 0) return -1 / x;
  if (x > 0) return digamma_of_positive(x);
  const double fraction = x - std::round(x);  // Exact, and NaN for NaN and -inf.
  if (fraction == 0 || std::isnan(fraction)) return std::numeric_limits<double>::quiet_NaN();
  // The reflection formula. Near a half, the cotangent is best had from its own small argument.
  constexpr double kPi = std::numbers::pi;
  const double from_half = std::copysign(0.5, fraction) - fraction;
  if (std::abs(fraction) > 0.25)
    return digamma_of_positive(1 - x) - kPi * std::tan(kPi * from_half);
  // So small an angle is its own tangent, and multiplying it by pi could underflow.
  if (std::abs(fraction) < 0x1p-40) return digamma_of_positive(1 - x) - 1 / fraction;
  return digamma_of_positive(1 - x) - kPi / std::tan(kPi * fraction);
}

}  // namespace halfulp
