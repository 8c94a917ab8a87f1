#pragma once

#include <cmath>
#include <vector>

#include "numeric/ball.h"

namespace halfulp {

// An exact sum of doubles, kept as a few doubles. Each part takes what the one before it rounds
// away. Infinities and NaN follow IEEE arithmetic of unlimited range. The mode must be the default.
class Expansion {
 public:
  void add(double x) {
    const TwoSum exact(first_, x);
    if (exact.rest == 0) {
      first_ = exact.sum;
    } else {
      add_with_rest(x);
    }
  }

  void add(const Expansion& other) {
    other.for_each_part([&](double part) { add(part); });
  }

  template <class Number>
  [[nodiscard]] Number as() const {
    Number sum = 0.0;
    for_each_part([&](double part) { sum += Number(part); });
    return sum;
  }

 private:
  // Moves as much of x into the part as fits, and returns the rest. A sum that would overflow
  // leaves the part alone.
  static double absorb(double& part, double x) {
    const TwoSum exact(part, x);
    if (!std::isfinite(exact.rest)) return x;
    part = exact.sum;
    return exact.rest;
  }

  void add_with_rest(double x) {
    if (!std::isfinite(x)) {
      non_finite_ += x;
      return;
    }
    x = absorb(first_, x);
    for (size_t i = others_.size(); i > 0 && x != 0; --i) x = absorb(others_[i - 1], x);
    if (x != 0) others_.insert(others_.begin(), x);
  }

  template <class Visit>
  void for_each_part(const Visit& visit) const {
    if (non_finite_ != 0) return visit(non_finite_);
    for (const double part : others_) visit(part);
    visit(first_);
  }

  double first_ = 0;
  std::vector<double> others_;  // The smallest comes first.
  double non_finite_ = 0;
};

}  // namespace halfulp
