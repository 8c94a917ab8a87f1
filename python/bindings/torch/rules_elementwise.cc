// The drop-in's rules for elementwise ops.

#include <cmath>

#include "torch/dtypes.h"
#include "torch/orders.h"
#include "torch/rules.h"

namespace halfulp::bindings::pytorch {
namespace {

using enum Verdict;

Verdict elementwise(Given given, Constants /*constants*/, Invocation& call) {
  if (!have_one_dtype(call.arrays)) return kArguments;  // PyTorch would promote them.
  const auto has_axes_to_order = [](const at::Tensor& array) { return array.dim() > 1; };
  if (std::ranges::any_of(call.arrays, has_axes_to_order)) {
    for (const at::Tensor& array : call.arrays) {
      if (!are_known(array.sym_sizes())) return kUnknownSize;
    }
  }
  for (const c10::IValue& value : given.slice(call.arrays.size())) {
    add_parameters(call, number_or_none(value));
  }
  call.order = elementwise_order(call.arrays);
  return kTaken;
}

bool can_compare(Given given, const Invocation& call) {
  const auto is_tolerance = [](const c10::IValue& value) {
    return value.toDouble() >= 0 && std::isfinite(value.toDouble());
  };
  return call.arrays[0].dtype() == call.arrays[1].dtype() && is_tolerance(given[2]) &&
         is_tolerance(given[3]);
}

Verdict isclose(Given given, Constants constants, Invocation& call) {
  return can_compare(given, call) ? elementwise(given, constants, call) : kArguments;
}

Verdict allclose(Given given, Constants /*constants*/, Invocation& call) {
  if (!can_compare(given, call)) return kArguments;
  add_parameters(call, given[2].toScalar(), given[3].toScalar(), given[4].toScalar());
  return kTaken;
}

// The one array is `out`. The number of columns may be left out.
Verdict eye(Given given, Constants /*constants*/, Invocation& call) {
  const auto dtype = static_cast<int64_t>(dtype_of(call.arrays[0].scalar_type()).value());
  add_parameters(call, given[0].toScalar(), given.back().toScalar(), c10::Scalar(0),
                 c10::Scalar(dtype));
  return kTaken;
}

}  // namespace

Rules elementwise_rules() {
  return {{"elementwise", elementwise}, {"isclose", isclose}, {"allclose", allclose}, {"eye", eye}};
}

}  // namespace halfulp::bindings::pytorch
