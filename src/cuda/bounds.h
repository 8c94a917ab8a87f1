#pragma once

#include <cuda_runtime.h>

#include <cstdint>

#include "cuda/half.h"
#include "cuda/pack.h"

// Interval arithmetic in float32, as in cpu/simd/bounds.h: rounding upward, a sum of the terms
// bounds the exact sum from above, and a sum of their negatives bounds its negative. If both bounds
// round to the same half, so does the exact value. A sum that never rounds has equal bounds, which
// settles ties.
namespace halfulp::cuda {

// Integers up to this are exact in a float.
inline constexpr int64_t kLargestDivisor = 1 << 24;

// Results, but for the lanes that are left open.
struct Rounded {
  Halves values;
  Lanes open;

  // With exact(lane) in each open one among `lanes`.
  template <class Exact>
  [[nodiscard]] __device__ __forceinline__ Halves settle(Lanes lanes, const Exact& exact) const {
    Halves settled = values;
    for (Lanes rest = open & lanes; rest != 0; rest &= rest - 1) {
      settled = settled.with(first_of(rest), exact(first_of(rest)));
    }
    return settled;
  }
};

// Of values that lie between two others. A NaN proves nothing.
template <Half F>
__device__ __forceinline__ Rounded round_between(const Floats& one, const Floats& other) {
  const Halves values = narrow<F>(one);
  Halves doubt = narrow<F>(other);
#pragma unroll
  for (int i = 0; i < kPairs; ++i) {
    doubt.words[i] = (doubt.words[i] ^ values.words[i]) | nan_mask<F>(values.words[i]);
  }
  return {values, lanes_set(doubt)};
}

// Eight sums.
template <Half F>
class Bounds {
 public:
  // The weight is positive and exact.
  __device__ __forceinline__ void add(const Halves& terms, float weight = 1) {
    const Floats x = widen<F>(terms);
#pragma unroll
    for (int i = 0; i < kLanes; ++i) {
      upper_[i] = __fmaf_ru(x[i], weight, upper_[i]);
      negated_lower_[i] = __fmaf_ru(-x[i], weight, negated_lower_[i]);
    }
  }

  __device__ __forceinline__ void merge(const Bounds& other) {
#pragma unroll
    for (int i = 0; i < kLanes; ++i) {
      upper_[i] = __fadd_ru(upper_[i], other.upper_[i]);
      negated_lower_[i] = __fadd_ru(negated_lower_[i], other.negated_lower_[i]);
    }
  }

  // Adds the other lanes to lane 0.
  __device__ __forceinline__ void fold() {
#pragma unroll
    for (int i = 1; i < kLanes; ++i) {
      upper_[0] = __fadd_ru(upper_[0], upper_[i]);
      negated_lower_[0] = __fadd_ru(negated_lower_[0], negated_lower_[i]);
    }
  }

  // By a positive integer up to kLargestDivisor. Whatever the estimate q, a sum over the divisor is
  // q + (sum - q divisor) / divisor, so only the remainders need bounding. One step of Newton's
  // makes q exact at a tie, and the remainders zero. An infinity becomes NaN.
  __device__ __forceinline__ void divide(float divisor) {
    const float reciprocal = __frcp_ru(divisor);
#pragma unroll
    for (int i = 0; i < kLanes; ++i) {
      const float rough = upper_[i] * reciprocal;
      const float q = fmaf(fmaf(-rough, divisor, upper_[i]), reciprocal, rough);
      const float above = fmaxf(__fmaf_ru(-q, divisor, upper_[i]), 0);
      const float below = fmaxf(__fmaf_ru(q, divisor, negated_lower_[i]), 0);
      upper_[i] = __fmaf_ru(above, reciprocal, q);
      negated_lower_[i] = __fmaf_ru(below, reciprocal, -q);
    }
  }

  [[nodiscard]] __device__ __forceinline__ Rounded round() const {
    Floats lower;
    // Subtracting makes an exact zero +0, like the upper bound, where negating would not.
#pragma unroll
    for (int i = 0; i < kLanes; ++i) lower[i] = __fsub_rn(0, negated_lower_[i]);
    return round_between<F>(upper_, lower);
  }

 private:
  Floats upper_{};
  Floats negated_lower_{};
};

}  // namespace halfulp::cuda
