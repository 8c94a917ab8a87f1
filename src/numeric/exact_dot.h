#pragma once

#include <array>
#include <cstdint>

#include "numeric/formats.h"
#include "numeric/integer.h"
#include "numeric/split_terms.h"

namespace halfulp {

// A sum of products of doubles, with no rounding and no overflow. Infinities and NaN follow IEEE
// arithmetic of unlimited range.
//
// It is a fixed-point number in 32-bit digits. Each digit is kept in 64 bits with a sign, so that
// an addition carries nowhere. Only the digits in use are ever touched.
class ExactDot {
 public:
  // NOLINTNEXTLINE(modernize-use-equals-default): that would let {} clear every digit.
  ExactDot() {}
  ExactDot(const ExactDot& other)
      : begin_(other.begin_),
        end_(other.end_),
        additions_(other.additions_),
        non_finite_(other.non_finite_) {
    for (int i = begin_; i < end_; ++i) digits_[i] = other.digits_[i];
  }
  ExactDot& operator=(const ExactDot&) = default;

  void add_product(double a, double b);

  // The same for many pairs, faster.
  template <class F>
  void add_products(const SplitTerms<F>& a, const SplitTerms<F>& b);

  // Multiplies the sum, which may be done once.
  void scale(double factor);

  // Rounds to nearest, ties to even. Every zero is +0, and NaN is the canonical one. This uses up
  // the sum.
  template <class F>
  BitsOf<F> round() {
    if (non_finite_ != 0) return from_double<F>(non_finite_);
    const Leading top = leading_bits();
    const BitsOf<F> bits = round_to<F>(top.negative, top.significand, top.exponent, top.inexact);
    return bits == F::kSign ? 0 : bits;
  }

 private:
  // Digit i counts units of 2^(32 * (i - kOnesDigit)). The range holds 2^63 products of 3 doubles.
  static constexpr int kOnesDigit = 104;
  static constexpr int kDigits = 212;

  struct Leading {
    bool negative;
    uint64_t significand;
    int exponent;
    bool inexact;  // Whether any bit below the significand is set.
  };

  void add(Int128 value, int exponent);
  void use_digits(int begin, int end);
  void count_addition();
  void carry();
  Leading leading_bits();

  std::array<int64_t, kDigits> digits_;
  int begin_ = 0;  // The digits in use.
  int end_ = 0;
  int additions_ = 0;      // Since the last carry.
  double non_finite_ = 0;  // The sum of the infinite and NaN terms.
};

}  // namespace halfulp
