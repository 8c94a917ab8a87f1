#pragma once

#include <cmath>

#include "numeric/ball.h"

namespace halfulp {

// A sum that loses next to nothing, of terms that have errors.
class CompensatedSum {
 public:
  void add(double term, double error) {
    const TwoSum sum(high_, term);
    high_ = sum.sum;
    low_ += sum.rest;
    error_ += error + std::abs(low_) * 0x1p-53;
  }

  // The factor covers the roundings of up to 2^46 additions to the error, and the terms' own.
  [[nodiscard]] Ball value() const {
    return std::isfinite(high_ + error_) ? Ball::around(low_, error_ * 1.01) + high_
                                         : Ball::unknown();
  }

 private:
  double high_ = 0;
  double low_ = 0;
  double error_ = 0;
};

}  // namespace halfulp
