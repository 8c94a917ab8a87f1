#pragma once

#include <cstdint>
#include <span>

namespace halfulp::cpu {

// Integers below this are exact in a double.
inline constexpr int64_t kLargestDivisor = int64_t{1} << 53;

// A recipe for a sum, the same in each lane of a vector:
// (the sum over j of weights[j] * source[offsets[j]]) / divisor.
struct Terms {
  Terms() = default;
  // The weights, if any, are positive integers up to the divisor, which is below kLargestDivisor.
  explicit Terms(std::span<const int64_t> offsets, int64_t divisor = 1,
                 const double* weights = nullptr)
      : offsets(offsets.data()),
        weights(weights),
        count(static_cast<int64_t>(offsets.size())),
        divisor(divisor),
        float_divisor(static_cast<float>(divisor)),
        reciprocal((divisor & (divisor - 1)) == 0 ? 1 / float_divisor : 0),
        try_float(count <= kMostFloatTerms && divisor <= 1 << 24) {}

  // Bounds in float32 on more terms than this are often too wide to settle a float16 result.
  static constexpr int64_t kMostFloatTerms = 1024;

  const int64_t* offsets = nullptr;
  const double* weights = nullptr;  // Null means all ones.
  int64_t count = 0;
  int64_t divisor = 1;
  float float_divisor = 1;
  float reciprocal = 1;  // Zero unless it is exact.
  bool try_float = true;
};

}  // namespace halfulp::cpu
