#pragma once

#include <cstdint>

#include "halfulp/array.h"

namespace halfulp {

// For a shape that Checks has passed, this cannot overflow.
inline int64_t element_count(const Dims& shape) {
  int64_t count = 1;
  for (const int64_t length : shape) count *= length;
  return count;
}

// Whether the elements fill one block of memory, with positive strides in some order of axes.
bool is_dense(const Dims& shape, const Dims& strides);

// The strides with which an array is read as one of a shape that it broadcasts to.
Dims broadcast_strides(const Dims& shape, const Dims& strides, const Dims& to_shape);

constexpr int spatial_rank(DataFormat format) { return static_cast<int>(format) / 2 + 1; }
constexpr bool is_channels_last(DataFormat format) { return static_cast<int>(format) % 2 == 1; }

}  // namespace halfulp
