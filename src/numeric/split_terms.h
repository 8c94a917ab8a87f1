#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <type_traits>

#include "numeric/formats.h"

namespace halfulp {

// One side of a dot product, prepared for ExactDot. A finite term i is the whole number values[i]
// times 2^(16 * places[i] + F::kUnitExponent). So a product of two needs no shifting: the values
// multiply, and the places add.
template <class F>
struct SplitTerms {
  static constexpr int64_t kMost = 512;
  static constexpr int kPlaces = F::scale(F::kInfinity - 1) / 16 + 1;
  static constexpr int64_t kGroup = 8;  // Zeros follow the terms, up to a multiple of this.

  void assign(const BitsOf<F>* terms, int64_t length) {
    count = length;
    std::copy_n(terms, length, bits.begin());
    is_split = !std::is_same_v<F, Float64> && std::all_of(terms, terms + length, F::is_finite);
    if (!is_split) return;
    std::fill_n(&values[(length - 1) / kGroup * kGroup], kGroup, 0);
    std::fill_n(&places[(length - 1) / kGroup * kGroup], kGroup, 0);
    for (int64_t i = 0; i < length; ++i) {
      const auto scale = static_cast<unsigned>(F::scale(terms[i]));
      const Value magnitude = static_cast<Value>(F::significand(terms[i])) << scale % 16;
      const Value sign = F::is_negative(terms[i]) ? -1 : 0;
      values[i] = (magnitude ^ sign) - sign;
      places[i] = scale / 16;
    }
  }

  using Value = std::conditional_t<Half<F>, int32_t, int64_t>;

  int64_t count;
  bool is_split;  // If not, because of a non-finite term or a wide format, only `bits` is set.
  std::array<BitsOf<F>, kMost> bits;
  std::array<Value, kMost> values;
  std::array<uint8_t, kMost> places;
};

}  // namespace halfulp
