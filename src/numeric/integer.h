#pragma once

#include <cstdint>
#include <utility>

#include "numeric/portable.h"

namespace halfulp {

__extension__ using Int128 = __int128;
__extension__ using UInt128 = unsigned __int128;

// These four take a positive divisor, and a dividend of either sign.
HALFULP_PORTABLE constexpr int64_t floor_div(int64_t a, int64_t b) {
  return a / b - (a % b < 0 ? 1 : 0);
}
HALFULP_PORTABLE constexpr int64_t ceil_div(int64_t a, int64_t b) {
  return a / b + (a % b > 0 ? 1 : 0);
}
HALFULP_PORTABLE constexpr int64_t floor_mod(int64_t a, int64_t b) {
  return a % b + (a % b < 0 ? b : 0);
}
HALFULP_PORTABLE constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

// The x with x * value = 1 modulo a modulus that shares no factor with the value.
inline int64_t modular_inverse(int64_t value, int64_t modulus) {
  std::pair<int64_t, int64_t> a{modulus, 0};
  std::pair<int64_t, int64_t> b{value % modulus, 1};
  while (b.first != 0) {
    const int64_t quotient = a.first / b.first;
    a = std::exchange(b, {a.first - quotient * b.first, a.second - quotient * b.second});
  }
  return floor_mod(a.second, modulus);
}

// [begin, end)
struct Range {
  int64_t begin = 0;
  int64_t end = 0;

  [[nodiscard]] HALFULP_PORTABLE constexpr int64_t size() const { return end - begin; }
  [[nodiscard]] HALFULP_PORTABLE constexpr bool empty() const { return end <= begin; }
  [[nodiscard]] HALFULP_PORTABLE constexpr bool contains(int64_t i) const {
    return begin <= i && i < end;
  }
  bool operator==(const Range&) const = default;
};

HALFULP_PORTABLE constexpr Range intersect(Range a, Range b) {
  return {a.begin > b.begin ? a.begin : b.begin, a.end < b.end ? a.end : b.end};
}

// first, first + step, ...: `count` numbers.
struct Progression {
  int64_t first = 0;
  int64_t count = 0;
  int64_t step = 1;

  HALFULP_PORTABLE constexpr int64_t operator[](int64_t i) const { return first + i * step; }
};

}  // namespace halfulp
