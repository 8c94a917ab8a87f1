#include "core/window_options.h"

#include <algorithm>

#include "numeric/integer.h"

namespace halfulp {

int64_t WindowOptions::value(const char* name, const std::vector<int64_t>& values, int64_t least,
                             int64_t most) const {
  if (values.size() != 1 && values.size() != rank_) {
    check_.fail(name, " must hold one value, or one for each of ", rank_, " axes, got ",
                Listed{values});
  }
  return in_range(name, values[values.size() == 1 ? 0 : axis_], least, most);
}

std::pair<int64_t, int64_t> WindowOptions::padding(const std::vector<int64_t>& widths, bool same,
                                                   int64_t length, int64_t extent,
                                                   int64_t stride) const {
  if (same) {
    if (!widths.empty()) check_.fail("padding must be empty with same_padding");
    const int64_t last_start = (ceil_div(length, stride) - 1) * stride;
    const int64_t total = std::max<int64_t>(last_start - length + extent, 0);
    return {total / 2, total - total / 2};
  }
  const auto width = [&](size_t i) {
    return in_range("padding", widths[i], 0, kLargestWindowOption);
  };
  if (widths.empty()) return {0, 0};
  if (widths.size() == 1) return {width(0), width(0)};
  if (widths.size() == rank_) return {width(axis_), width(axis_)};
  if (widths.size() == 2 * rank_) return {width(2 * axis_), width(2 * axis_ + 1)};
  check_.fail("padding must hold one value, or one or two for each of ", rank_, " axes, got ",
              Listed{widths});
}

int64_t WindowOptions::in_range(const char* name, int64_t value, int64_t least,
                                int64_t most) const {
  if (value < least || value > most) {
    check_.fail(name, " must be from ", least, " to ", most, ", got ", value);
  }
  return value;
}

}  // namespace halfulp
