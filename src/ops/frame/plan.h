#pragma once

#include <algorithm>
#include <cstdint>

#include "halfulp/array.h"
#include "numeric/integer.h"

namespace halfulp {

// Tap t of frame f is position f * hop + t of x's axis.
struct FramePlan {
  int axis = 0;        // In x.
  int frame_axis = 0;  // In y, as is the next.
  int tap_axis = 0;
  int64_t frame_length = 0;
  int64_t hop = 0;
  int64_t frames = 0;
  Dims y_shape{};

  // Where another axis of x is in y.
  [[nodiscard]] HALFULP_PORTABLE constexpr int in_y(int x_axis) const {
    return x_axis < axis ? x_axis : x_axis + 1;
  }

  // The frames that hold a position.
  [[nodiscard]] HALFULP_PORTABLE constexpr Range frames_at(int64_t position) const {
    return intersect({ceil_div(position - frame_length + 1, hop), position / hop + 1}, {0, frames});
  }
};

}  // namespace halfulp
