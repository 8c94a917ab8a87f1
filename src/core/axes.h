#pragma once

#include <cstdint>

#include "core/checks.h"
#include "halfulp/array.h"

// The axes that an op reduces, or works along.
namespace halfulp {

// Bit i is set if the set has axis i.
using AxisSet = uint32_t;

constexpr bool has_axis(AxisSet axes, int axis) { return (axes >> axis & 1) != 0; }
constexpr AxisSet all_axes(int rank) { return (AxisSet{1} << rank) - 1; }

// An axis counted from the start, or from the end if it is negative. As in PyTorch, a scalar counts
// as having one axis.
int checked_axis(const Checks& check, int64_t axis, int rank);

// The same for several axes, none of which may be repeated.
AxisSet checked_axes(const Checks& check, const Dims& axes, int rank);

// The shape of an array with a value for each row. With `keepdims`, reduced axes stay at length 1.
Dims reduced_shape(const Dims& shape, AxisSet axes, bool keepdims);

// Such an array with its reduced axes, so that it broadcasts to the whole shape, of this rank.
template <class AnyView>
AnyView with_reduced_axes(const AnyView& view, AxisSet axes, int rank) {
  if (view.shape.size() == rank) return view;
  AnyView result{view.data, view.dtype, {}, {}, view.device};
  for (int axis = 0, own = 0; axis < rank; ++axis) {
    const bool is_reduced = has_axis(axes, axis);
    result.shape.push_back(is_reduced ? 1 : view.shape[own]);
    result.strides.push_back(is_reduced ? 1 : view.strides[own++]);
  }
  return result;
}

}  // namespace halfulp
