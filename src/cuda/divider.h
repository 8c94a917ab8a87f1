#pragma once

#include <cuda_runtime.h>

#include <bit>
#include <cstdint>

#include "numeric/integer.h"

namespace halfulp::cuda {

// Divides by multiplying, after Granlund and Montgomery, for a GPU has no integer division.
// Dividends are not negative. If they are `int`, the divisor must fit one too.
class Divider {
 public:
  Divider() = default;
  explicit Divider(int64_t divisor)
      : divisor_(divisor),
        shift_(static_cast<int>(std::bit_width(static_cast<uint64_t>(divisor - 1)))) {
    const UInt128 excess = (UInt128{1} << shift_) - divisor;
    const auto fraction = static_cast<uint64_t>((excess << 64) / divisor);
    wide_factor_ = fraction + 1;
    factor_ = static_cast<uint32_t>(fraction >> 32) + 1;
  }

  [[nodiscard]] __device__ int quotient(int n) const {
    return static_cast<int>((__umulhi(n, factor_) + n) >> shift_);
  }
  [[nodiscard]] __device__ int64_t quotient(int64_t n) const {
    return static_cast<int64_t>((__umul64hi(n, wide_factor_) + n) >> shift_);
  }

  // Takes the last digit off a number of mixed radix.
  template <class Int>
  __device__ Int take(Int& number) const {
    const Int rest = quotient(number);
    const Int digit = number - rest * static_cast<Int>(divisor_);
    number = rest;
    return digit;
  }

 private:
  int64_t divisor_ = 1;
  uint64_t wide_factor_ = 1;
  int shift_ = 0;
  uint32_t factor_ = 1;
};

}  // namespace halfulp::cuda
