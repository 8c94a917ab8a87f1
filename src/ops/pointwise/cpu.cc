#include <algorithm>
#include <bit>

#include "core/element.h"
#include "cpu/elementwise.h"
#include "cpu/float_mode.h"
#include "cpu/slow_paths.h"
#include "ops/pointwise/evaluator.h"
#include "ops/pointwise/kernels.h"
#include "ops/pointwise/tables.h"

namespace halfulp::cpu {
namespace {

using namespace pointwise;

constexpr int64_t kLookUpCost = 3;
constexpr int64_t kStretch = 1 << 13;

// Multiplies up to kStretch factors by a table, and gathers what that leaves open for the other
// tiers.
void multiply_stretch(const Curve& curve, const FactorTable& table, DType dtype, const uint16_t* x,
                      const uint16_t* factors, uint16_t* y, int length) {
  std::array<uint16_t, kStretch> open;
  const int open_count =
      pointwise_kernels(dtype)->multiply(table.data(), x, factors, y, length, open.data());
  if (open_count == 0) return;
  count_slow_path(SlowPath::kTableProduct, open_count);
  Evaluator evaluator(curve);
  for (int first = 0; first < open_count; first += kBatch) {
    const int count = std::min(kBatch, open_count - first);
    std::array<uint16_t, kBatch> points;
    std::array<uint16_t, kBatch> weights;
    for (int k = 0; k < count; ++k) {
      points[k] = x[open[first + k]];
      weights[k] = factors[open[first + k]];
    }
    evaluator.evaluate({{points.data(), dtype}, {weights.data(), dtype}}, points.data(), dtype,
                       count);
    for (int k = 0; k < count; ++k) y[open[first + k]] = points[k];
  }
}

// Returns false unless the call is for x^2, which one multiplication rounds correctly.
bool map_square(const Pointwise& call, const View& y) {
  const Kernels* kernels = pointwise_kernels(y.dtype);
  if (call.curve.function != Function::kPower ||
      std::bit_cast<uint64_t>(call.curve.parameters[0]) != std::bit_cast<uint64_t>(2.0) ||
      kernels == nullptr || call.factor != nullptr || call.x->dtype != y.dtype) {
    return false;
  }
  map_runs<1>({*call.x}, y, 1, [&](const Run<1>& run, void* results) {
    const int64_t done = kernels->square(run.inputs[0], results, run.count);
    Evaluator(call.curve)
        .evaluate({Elements{run.inputs[0], y.dtype}.from(done)},
                  static_cast<std::byte*>(results) + done * size_of(y.dtype), y.dtype,
                  run.count - done);
  });
  return true;
}

// Returns false if there is no table for the call.
bool map_by_table(const Pointwise& call, const View& y) {
  const DType dtype = y.dtype;
  if (call.second_factor != nullptr || call.parameter != nullptr || call.x->dtype != dtype) {
    return false;
  }
  if (call.factor == nullptr) {
    const auto table = value_table(call.curve, dtype, element_count(y.shape));
    if (table == nullptr) return false;
    map_runs<1>({*call.x}, y, kLookUpCost, [&](const Run<1>& run, void* results) {
      pointwise_kernels(dtype)->look_up(table->data(), run.input<uint16_t>(0),
                                        static_cast<uint16_t*>(results), run.count);
    });
    return true;
  }
  if (call.factor->dtype != dtype) return false;
  const auto table = factor_table(call.curve, dtype, element_count(y.shape));
  if (table == nullptr) return false;
  map_runs<2>({*call.x, *call.factor}, y, kLookUpCost, [&](const Run<2>& run, void* results) {
    for (int64_t i = 0; i < run.count; i += kStretch) {
      multiply_stretch(call.curve, *table, dtype, run.input<uint16_t>(0) + i,
                       run.input<uint16_t>(1) + i, static_cast<uint16_t*>(results) + i,
                       static_cast<int>(std::min(kStretch, run.count - i)));
    }
  });
  return true;
}

void map_by_formula(const Pointwise& call, const View& y) {
  const auto evaluate = [&]<size_t kCount>(const Run<kCount>& run, void* results) {
    size_t next = 0;
    const auto take = [&](const ConstView* view) {
      return view == nullptr ? Elements{} : Elements{run.inputs[next++], view->dtype};
    };
    const Operands operands{take(call.x), take(call.factor), take(call.second_factor),
                            take(call.parameter)};
    Evaluator(call.curve).evaluate(operands, results, y.dtype, run.count);
  };
  std::array<const ConstView*, 4> views{call.x, call.factor, call.second_factor, call.parameter};
  const auto count = std::remove(views.begin(), views.end(), nullptr) - views.begin();
  if (count == 1) return map_runs<1>({*views[0]}, y, kScalarCost, evaluate);
  if (count == 2) return map_runs<2>({*views[0], *views[1]}, y, kScalarCost, evaluate);
  map_runs<3>({*views[0], *views[1], *views[2]}, y, kScalarCost, evaluate);
}

// Whether an array has only one number, however often.
bool is_constant(const ConstView& view) {
  for (int axis = 0; axis < view.shape.size(); ++axis) {
    if (view.shape[axis] > 1 && view.strides[axis] != 0) return false;
  }
  return element_count(view.shape) > 0;
}

}  // namespace

void map_curve(const Pointwise& call, const View& y) {
  if (element_count(y.shape) == 0) return;
  if (call.factor != nullptr && element_count(call.factor->shape) != element_count(y.shape)) {
    return sum_curve(call, y);
  }
  // A result with as many elements as the factor differs from it only by axes of length 1.
  View whole = y;
  if (call.factor != nullptr) {
    whole.shape = call.factor->shape;
    whole.strides = broadcast_strides(y.shape, y.strides, whole.shape);
  }
  Pointwise simpler = call;
  if (call.parameter != nullptr && !call.curve.is_derivative && is_constant(*call.x)) {
    simpler = {{Function::kExponential}, call.parameter, nullptr, nullptr, call.x};
  }
  if (simpler.parameter != nullptr && is_constant(*simpler.parameter)) {
    const DefaultFloatMode mode;
    simpler.curve.parameters[0] =
        read_element(simpler.parameter->data, simpler.parameter->dtype, 0);
    simpler.parameter = nullptr;
  }
  if (!map_square(simpler, whole) && !map_by_table(simpler, whole)) map_by_formula(simpler, whole);
}

void lgamma(const ConstView& x, const View& y, const Context& /*context*/) {
  map_curve({{Function::kLgamma}, &x}, y);
}

void lgamma_backward(const ConstView& dy, const ConstView& x, const View& dx,
                     const Context& /*context*/) {
  map_curve({Curve{Function::kLgamma}.derivative(), &x, &dy}, dx);
}

}  // namespace halfulp::cpu
