#pragma once

#include <cstdint>

#include "numeric/formats.h"
#include "numeric/integer.h"

// Long arithmetic on 64-bit digits, least significant first. The caller leaves room for results.
namespace halfulp::digits {

HALFULP_PORTABLE inline void negate(portable::Span<uint64_t> number) {
  uint64_t carry = 1;
  for (uint64_t& digit : number) {
    digit = ~digit + carry;
    if (digit != 0) carry = 0;
  }
}

// Turns two's complement into a magnitude, and returns whether it was negative.
HALFULP_PORTABLE inline bool take_sign(portable::Span<uint64_t> number) {
  const bool negative = (number[number.size() - 1] >> 63) != 0;
  if (negative) negate(number);
  return negative;
}

HALFULP_PORTABLE inline void add(portable::Span<uint64_t> sum,
                                 portable::Span<const uint64_t> term) {
  UInt128 carry = 0;
  for (size_t i = 0; i < sum.size(); ++i) {
    carry += UInt128{sum[i]} + term[i];
    sum[i] = static_cast<uint64_t>(carry);
    carry >>= 64;
  }
}

HALFULP_PORTABLE inline void multiply(portable::Span<uint64_t> number, uint64_t factor) {
  UInt128 carry = 0;
  for (uint64_t& digit : number) {
    carry += UInt128{digit} * factor;
    digit = static_cast<uint64_t>(carry);
    carry >>= 64;
  }
}

// Divides a magnitude, rounding down, and returns the remainder.
HALFULP_PORTABLE inline uint64_t divide(portable::Span<uint64_t> number, uint64_t divisor) {
  if (divisor == 1) return 0;
  uint64_t remainder = 0;
  for (size_t i = number.size(); i-- > 0;) {
    const UInt128 dividend = (UInt128{remainder} << 64) | number[i];
    if (dividend == 0) continue;
    number[i] = static_cast<uint64_t>(dividend / divisor);
    remainder = static_cast<uint64_t>(dividend) - number[i] * divisor;
  }
  return remainder;
}

// Rounds number * (F's smallest subnormal) / (the product of the divisors). The number is in two's
// complement, and is used up.
template <class F>
HALFULP_PORTABLE BitsOf<F> round_quotient(portable::Span<uint64_t> number,
                                          portable::Span<const int64_t> divisors) {
  const bool negative = take_sign(number);
  multiply(number, 2);  // The finest rounding boundaries are at half a unit.
  bool inexact = false;
  // floor(floor(a / b) / c) is floor(a / (b * c)), and is exact only if both steps are.
  for (const int64_t divisor : divisors) inexact |= divide(number, divisor) != 0;

  size_t top = number.size() - 1;
  while (top > 0 && number[top] == 0) --top;
  if (top == 0) return round_to<F>(negative, number[0], F::kUnitExponent - 1, inexact);
  const int zeros = portable::countl_zero(number[top]);
  const UInt128 leading = ((UInt128{number[top]} << 64) | number[top - 1]) << zeros;
  inexact |= static_cast<uint64_t>(leading) != 0;
  for (size_t i = 0; i + 1 < top; ++i) inexact |= number[i] != 0;
  const int exponent = F::kUnitExponent - 1 + 64 * static_cast<int>(top) - zeros;
  return round_to<F>(negative, static_cast<uint64_t>(leading >> 64), exponent, inexact);
}

}  // namespace halfulp::digits
