#include "ops/matmul/plan.h"

#include <algorithm>
#include <span>

#include "core/layout.h"

namespace halfulp {

MatmulPlan MatmulPlan::of_matmul(const Checks& check, const Dims& a, const Dims& b) {
  check.shape("a", a);
  check.shape("b", b);
  const auto refuse = [&](const char* rule) { check.fail(rule, ", got shapes ", a, " and ", b); };
  if (a.size() == 0 || b.size() == 0) refuse("a and b must each have at least one axis");
  const int a_batch = std::max(a.size() - 2, 0);
  const int b_batch = std::max(b.size() - 2, 0);
  if (a[a.size() - 1] != b[b_batch]) refuse("a must have as many columns as b has rows");

  MatmulPlan plan;
  for (int from_end = std::max(a_batch, b_batch); from_end > 0; --from_end) {
    const int64_t in_a = from_end <= a_batch ? a[a_batch - from_end] : 1;
    const int64_t in_b = from_end <= b_batch ? b[b_batch - from_end] : 1;
    if (in_a != in_b && in_a != 1 && in_b != 1) {
      refuse("the batch axes of a and b must broadcast together");
    }
    plan.add_result_axis(in_a == 1 ? in_b : in_a, in_a == 1 ? kAbsent : a_batch - from_end,
                         in_b == 1 ? kAbsent : b_batch - from_end);
  }
  if (a.size() > 1) plan.add_result_axis(a[a_batch], a_batch, kAbsent);
  if (b.size() > 1) plan.add_result_axis(b[b_batch + 1], kAbsent, b_batch + 1);
  plan.add_summed_axis(b[b_batch], a.size() - 1, b_batch);
  check.result_shape(plan.y_shape_);
  return plan;
}

MatmulPlan MatmulPlan::of_linear(const Checks& check, const Dims& x, const Dims& weight) {
  check.shape("x", x);
  check.shape("weight", weight);
  const auto refuse = [&](const char* rule) {
    check.fail(rule, ", got shapes ", x, " and ", weight);
  };
  if (x.size() == 0 || weight.size() == 0 || weight.size() > 2) {
    refuse("x must have at least one axis, and weight one or two");
  }
  const int last = x.size() - 1;
  if (x[last] != weight[weight.size() - 1]) {
    refuse("the last axes of x and weight must have the same length");
  }

  MatmulPlan plan;
  for (int axis = 0; axis < last; ++axis) plan.add_result_axis(x[axis], axis, kAbsent);
  if (weight.size() == 2) plan.add_result_axis(weight[0], kAbsent, 0);
  plan.add_summed_axis(x[last], last, weight.size() - 1);
  check.result_shape(plan.y_shape_);
  return plan;
}

Contraction MatmulPlan::contraction(Factor first, Factor second, const View& result,
                                    const ConstView* addend) const {
  Contraction product{
      .dtype = result.dtype, .factors = {first.view.data, second.view.data}, .result = result.data};
  Dims addend_strides;
  if (addend != nullptr) {
    product.addend = addend->data;
    addend_strides = broadcast_strides(addend->shape, addend->strides, result.shape);
  }
  const int first_role = static_cast<int>(first.role);
  const int second_role = static_cast<int>(second.role);
  for (const Axis& axis : std::span(axes_.data(), count_)) {
    if (axis.length == 1) continue;
    const int in_first = axis.position[first_role];
    const int in_second = axis.position[second_role];
    const int in_result = axis.position[3 - first_role - second_role];
    const int64_t a = in_first == kAbsent ? 0 : first.view.strides[in_first];
    const int64_t b = in_second == kAbsent ? 0 : second.view.strides[in_second];
    if (in_result == kAbsent) {
      product.terms.push_back({axis.length, {a, b}});
      continue;
    }
    // A factor that is repeated along a batch axis makes one larger product of the batch.
    const bool is_column = in_first == kAbsent || (a == 0 && b != 0);
    Contraction::Axes& axes = is_column ? product.columns : b == 0 ? product.rows : product.batch;
    const int64_t addend_stride = addend != nullptr ? addend_strides[in_result] : 0;
    axes.push_back({axis.length, {a, b, addend_stride, result.strides[in_result]}});
  }
  return product;
}

void MatmulPlan::add_summed_axis(int64_t length, int in_a, int in_b) {
  axes_[count_++] = {length, {in_a, in_b, kAbsent}};
}

void MatmulPlan::add_result_axis(int64_t length, int in_a, int in_b) {
  axes_[count_++] = {length, {in_a, in_b, y_shape_.size()}};
  y_shape_.push_back(length);
}

}  // namespace halfulp
