#pragma once

#include <cmath>
#include <cstdint>
#include <iterator>
#include <list>
#include <type_traits>

#include "cpu/reduce/row.h"
#include "cpu/settle.h"
#include "ops/norm/cpu/simd.h"

// The definitions of the norms, for the plain tiers. A Number is a Ball or an Interval.
namespace halfulp::norm {

using cpu::reduce::Element;
using cpu::reduce::Row;

inline double read_or(const Element& element, int operand, double if_absent) {
  return element.operands[operand].view.data == nullptr ? if_absent : element.read(operand);
}

template <class Number>
Number gradient_of(const Element& element) {
  return Number(element.read(kDy)) * read_or(element, kWeight, 1);
}

template <class Number>
struct Moments {
  Number mean{};
  Number variance{};
  Number spread{};     // variance + eps.
  Number deviation{};  // Its square root.
  // These two are set in a backward pass, for g = dy * weight.
  Number gradient_mean{};
  Number covariance{};  // The sum of g (x - mean), over the divisor.

  [[nodiscard]] Number result(const Element& element) const {
    return (Number(element.read(kX)) - mean) / deviation * read_or(element, kWeight, 1) +
           read_or(element, kBias, 0);
  }

  [[nodiscard]] Number gradient(const Element& element) const {
    const Number along_x = (Number(element.read(kX)) - mean) * covariance / spread;
    return (gradient_of<Number>(element) - gradient_mean - along_x) / deviation;
  }

  [[nodiscard]] Number unbiased_variance(int64_t length) const {
    return variance * static_cast<double>(length) / static_cast<double>(length - 1);
  }
};

template <class Number>
Number running_average(double old, const Number& current, double momentum) {
  return (Number(1) - momentum) * old + current * momentum;
}

// A row's moments: from the refined sums of its block if there are any that serve this tier, and
// otherwise from its elements. The gradient's moments are included if asked for.
template <class Number>
Moments<Number> moments_of(const Plan& plan, const Row& row, const RowSums* sums,
                           bool has_gradient);

// Rounds formulas of one row's moments, which it computes once for each precision that is needed.
class RowTiers {
 public:
  RowTiers(const Plan& plan, const Row& row, const RowSums* sums, bool has_gradient)
      : plan_(plan),
        row_(row),
        sums_(sums),
        has_gradient_(has_gradient),
        first_(moments_of<Ball>(plan, row, sums, has_gradient)) {}

  // Writes formula(moments) to an operand, unless that is absent.
  template <class Formula>
  void write(const Element& element, int operand, const Formula& formula) {
    const ConstView& view = element.operands[operand].view;
    if (view.data == nullptr) return;
    size_t level = 0;
    const auto at_tier = [&]<class Number>(cpu::Tier<Number>) -> Number {
      if constexpr (std::is_same_v<Number, Ball>) {
        return formula(first_);
      } else {
        if (level == precise_.size()) {
          precise_.push_back(moments_of<Interval>(plan_, row_, sums_, has_gradient_));
        }
        return formula(*std::next(precise_.begin(), level++));
      }
    };
    element.write(operand, cpu::settle(view.dtype, Zeros::kPositive, at_tier));
  }

 private:
  const Plan& plan_;
  const Row& row_;
  const RowSums* sums_;
  bool has_gradient_;
  Moments<Ball> first_;
  std::list<Moments<Interval>> precise_;  // A vector would copy them, at the current precision.
};

}  // namespace halfulp::norm
