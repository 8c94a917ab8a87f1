#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "core/checks.h"

namespace halfulp {

// The largest kernel size, stride, dilation or padding.
inline constexpr int64_t kLargestWindowOption = INT32_MAX;
// Keeps sums of lengths, extents and paddings within 64 bits.
inline constexpr int64_t kLargestPaddedLength = INT64_MAX - 2 * kLargestWindowOption;

// Reads, for one spatial axis, the lists that pooling and convolution take.
class WindowOptions {
 public:
  WindowOptions(const Checks& check, size_t rank, size_t axis)
      : check_(check), rank_(rank), axis_(axis) {}

  // The list holds one value for all the axes, or one for each.
  [[nodiscard]] int64_t value(const char* name, const std::vector<int64_t>& values,
                              int64_t least = 1, int64_t most = kLargestWindowOption) const;

  // The widths before and after the data. If `same` is set, they follow from the other arguments.
  [[nodiscard]] std::pair<int64_t, int64_t> padding(const std::vector<int64_t>& widths, bool same,
                                                    int64_t length, int64_t extent,
                                                    int64_t stride) const;

 private:
  int64_t in_range(const char* name, int64_t value, int64_t least, int64_t most) const;

  const Checks& check_;
  size_t rank_;
  size_t axis_;
};

}  // namespace halfulp
