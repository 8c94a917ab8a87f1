#include "core/axes.h"

#include <algorithm>

#include "numeric/integer.h"

namespace halfulp {

int checked_axis(const Checks& check, int64_t axis, int rank) {
  const int count = std::max(rank, 1);
  if (axis < -count || axis >= count) {
    check.fail("axis must be from ", -count, " to ", count - 1, ", got ", axis);
  }
  return static_cast<int>(floor_mod(axis, count));
}

AxisSet checked_axes(const Checks& check, const Dims& axes, int rank) {
  AxisSet set = 0;
  for (const int64_t given : axes) {
    const int axis = checked_axis(check, given, rank);
    if (has_axis(set, axis)) check.fail("axis must not name an axis twice, got ", axes);
    set |= AxisSet{1} << axis;
  }
  return set & all_axes(rank);
}

Dims reduced_shape(const Dims& shape, AxisSet axes, bool keepdims) {
  Dims result;
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (!has_axis(axes, axis)) {
      result.push_back(shape[axis]);
    } else if (keepdims) {
      result.push_back(1);
    }
  }
  return result;
}

}  // namespace halfulp
