#include "core/layout.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <tuple>

namespace halfulp {
namespace {

using AxisOrder = std::array<int, kMaxRank>;  // Outermost first.

AxisOrder logical_order() {
  AxisOrder order{};
  std::iota(order.begin(), order.end(), 0);
  return order;
}

// An axis of length 1 has a place too, which matters when an op lengthens it. It goes inside an
// axis of the same stride. With stride 0, as from NumPy's newaxis, it stays where it is.
AxisOrder memory_order(const Dims& shape, const Dims& strides) {
  AxisOrder order = logical_order();
  const auto key = [&](int axis) { return std::tuple(strides[axis], shape[axis] != 1, -axis); };
  for (int i = 0; i < shape.size(); ++i) {
    for (int j = i + 1; j < shape.size(); ++j) {
      if (strides[i] != 0 && strides[j] != 0 && key(order[j]) > key(order[i])) {
        std::swap(order[i], order[j]);
      }
    }
  }
  return order;
}

Dims dense_strides(const Dims& shape, const AxisOrder& order) {
  Dims strides = shape;
  uint64_t stride = 1;  // May wrap, for a shape that no op would take.
  for (int i = shape.size() - 1; i >= 0; --i) {
    strides[order[i]] = static_cast<int64_t>(stride);
    stride *= std::max<int64_t>(shape[order[i]], 1);
  }
  return strides;
}

bool is_contiguous(const Dims& shape, const Dims& strides) {
  uint64_t stride = 1;
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    if (strides[axis] != static_cast<int64_t>(stride)) return false;
    stride *= std::max<int64_t>(shape[axis], 1);
  }
  return true;
}

}  // namespace

bool is_dense(const Dims& shape, const Dims& strides) {
  if (is_contiguous(shape, strides)) return true;  // Spares most calls the sorting.
  const Dims dense = dense_strides(shape, memory_order(shape, strides));
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] > 1 && strides[axis] != dense[axis]) return false;
  }
  return true;
}

Dims contiguous_strides(const Dims& shape) { return dense_strides(shape, logical_order()); }

Dims strides_like(const Dims& shape, const Dims& model_shape, const Dims& model_strides) {
  const bool follow = shape.size() == model_shape.size() && shape.size() == model_strides.size() &&
                      is_dense(model_shape, model_strides);
  return dense_strides(shape, follow ? memory_order(model_shape, model_strides) : logical_order());
}

Dims broadcast_strides(const Dims& shape, const Dims& strides, const Dims& to_shape) {
  Dims result;
  for (int axis = shape.size() - to_shape.size(); axis < shape.size(); ++axis) {
    result.push_back(axis < 0 || shape[axis] == 1 ? 0 : strides[axis]);
  }
  return result;
}

}  // namespace halfulp
