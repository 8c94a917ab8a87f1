#pragma once

#include <cstdint>
#include <span>

#include "cpu/prefetcher.h"

namespace halfulp::cpu {

// Integers below this are exact in a double.
inline constexpr int64_t kLargestDivisor = int64_t{1} << 53;

// One lane of the Bounds in simd/bounds.h.
struct SumBounds {
  double upper = 0;
  double negated_lower = 0;
};

// Rows of results. Within a row, both they and their terms are contiguous.
struct Rows {
  int64_t count;
  int64_t length;  // At least a vector's.
  int64_t from_stride;
  int64_t to_stride;
  Prefetcher::Cursor* ahead;

  // As one row, if there are no gaps.
  [[nodiscard]] Rows merged() const {
    return from_stride == length && to_stride == length ? Rows{1, count * length, 0, 0, ahead}
                                                        : *this;
  }
};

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
        try_float(count <= kMostFloatTerms && divisor <= 1 << 24) {}

  // Bounds in float32 on more terms than this are often too wide to settle a float16 result.
  static constexpr int64_t kMostFloatTerms = 1024;

  const int64_t* offsets = nullptr;
  const double* weights = nullptr;  // Null means all ones.
  int64_t count = 0;
  int64_t divisor = 1;
  bool try_float = true;
};

}  // namespace halfulp::cpu
