#pragma once

#include <array>
#include <bit>
#include <cstdint>

namespace halfulp::cpu {

// 2^(j / kCount) for each j, as the sum of two doubles in two ways. Precise exponentials start
// here.
struct PowersOfTwo {
  static constexpr int kBits = 8;
  static constexpr int kCount = 1 << kBits;

  // These two are within 2^-100.
  std::array<double, kCount> nearest;
  std::array<double, kCount> after_nearest;
  // These two are within 2^-78. The first has only 26 bits, so that products with it can be exact.
  std::array<double, kCount> leading;
  std::array<double, kCount> after_leading;
};

// Keeps so many of a number's significant bits.
inline double leading_bits(double x, int bits) {
  return std::bit_cast<double>(std::bit_cast<uint64_t>(x) >> (53 - bits) << (53 - bits));
}

// The first call fills the table, and needs the default floating-point mode.
const PowersOfTwo& powers_of_two();

}  // namespace halfulp::cpu
