#pragma once

#include <cstdint>

#include "core/dtype.h"

// One element of a floating array, for the reference kernels. Offsets count elements.
namespace halfulp {

inline double read_element(const void* data, DType dtype, int64_t offset) {
  return with_format(
      dtype, [&]<class F>(F) { return to_double<F>(static_cast<const BitsOf<F>*>(data)[offset]); });
}

inline void write_element(void* data, DType dtype, int64_t offset, uint64_t bits) {
  with_format(dtype, [&]<class F>(F) {
    static_cast<BitsOf<F>*>(data)[offset] = static_cast<BitsOf<F>>(bits);
  });
}

}  // namespace halfulp
