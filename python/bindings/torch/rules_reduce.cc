// The drop-in's rules for reductions.

#include <cmath>

#include "torch/dtypes.h"
#include "torch/rules.h"

namespace halfulp::bindings::pytorch {
namespace {

using enum Verdict;

// The arguments that end most overloads, of which each has `dim` with `keepdim`, `dtype`, or all.
struct Ending {
  Sizes axes;
  bool keepdims = false;
  std::optional<at::ScalarType> dtype;

  explicit Ending(Given rest) {
    if (rest.size() % 2 == 1) dtype = rest.back().toOptional<at::ScalarType>();
    if (rest.size() < 2) return;
    if (!rest[0].isNone()) axes = sizes_from(rest[0]);
    keepdims = rest[1].toBool();
  }

  void add_axes(Invocation& call) const { add_parameters(call, axes, c10::Scalar(keepdims)); }

  [[nodiscard]] Verdict add_dtype(Invocation& call) const {
    const std::optional<DType> own = dtype ? dtype_of(*dtype) : std::nullopt;
    if (dtype && !(own && at::isFloatingType(*dtype))) return kArguments;
    add_parameters(call, own ? Parameter(c10::Scalar(static_cast<int64_t>(*own))) : Parameter());
    return kTaken;
  }
};

Verdict linear_reduction(Given given, Constants /*constants*/, Invocation& call) {
  const Ending ending(given.slice(1));
  ending.add_axes(call);
  call.is_tied_to_input = false;
  return ending.add_dtype(call);
}

// The arguments are (self, dim, correction, keepdim).
Verdict dispersion(Given given, Constants /*constants*/, Invocation& call) {
  const Ending ending({given[1], given[3]});
  const c10::Scalar scalar = given[2].isNone() ? 1 : given[2].toScalar();
  if (scalar.isComplex()) return kArguments;
  const double correction = scalar.toDouble();
  const at::Tensor& x = call.arrays[0];
  c10::SymInt count = ending.axes.empty() ? x.sym_numel() : 1;
  for (const c10::SymInt& axis : ending.axes) {
    if (axis >= -x.dim() && axis < x.dim()) count *= x.sym_size(axis.expect_int());
  }
  // Without degrees of freedom, PyTorch warns, and nothing finite is left to round.
  if (!(correction < 0x1p62) || x.sym_numel().maybe_as_int() == 0) return kArguments;
  if (correction >= 0 && are_known({count}) && count <= static_cast<int64_t>(correction)) {
    return kArguments;
  }
  ending.add_axes(call);
  add_parameters(call, c10::Scalar(correction));
  return kTaken;
}

Verdict norm(Given given, Constants /*constants*/, Invocation& call) {
  const c10::Scalar ord = given[1].isNone() ? 2 : given[1].toScalar();
  const Ending ending(given.slice(2));
  const at::ScalarType own = call.arrays[0].scalar_type();
  const bool narrows =
      ending.dtype && at::isFloatingType(*ending.dtype) &&
      (!dtype_of(*ending.dtype) || at::promoteTypes(own, *ending.dtype) != *ending.dtype);
  if (ord.isComplex() || narrows) return kArguments;
  ending.add_axes(call);
  add_parameters(call, c10::Scalar(ord.toDouble()));
  return ending.add_dtype(call);
}

Verdict smooth_maximum(Given given, Constants /*constants*/, Invocation& call) {
  const Ending ending(given.slice(1));
  ending.add_axes(call);
  return ending.axes.empty() ? kArguments : kTaken;
}

Verdict running_sum(Given given, Constants /*constants*/, Invocation& call) {
  const Ending ending(given.slice(2));
  if (call.is_in_place && ending.dtype && ending.dtype != call.arrays[0].scalar_type()) {
    return kArguments;
  }
  add_parameters(call, c10::Scalar(given[1].toInt()));
  call.is_tied_to_input = false;
  return ending.add_dtype(call);
}

}  // namespace

Rules reduction_rules() {
  return {{"linear_reduction", linear_reduction},
          {"dispersion", dispersion},
          {"vector_norm", norm},
          {"logsumexp", smooth_maximum},
          {"cumsum", running_sum}};
}

}  // namespace halfulp::bindings::pytorch
