// The drop-in's rules for interpolation and dropout.

#include <cmath>

#include "torch/orders.h"
#include "torch/rules.h"

namespace halfulp::bindings::pytorch {
namespace {

using enum Verdict;

// 0 stands for an axis without a scale.
using Scales = std::array<double, 3>;

// The constants are the mode and the number of spatial axes. `given` has the size second, and then
// `align_corners` if the mode takes it.
Verdict take_interpolation(Given given, Constants constants, const Scales& scales,
                           Invocation& call) {
  const at::Tensor& x = call.arrays[0];
  const int64_t rank = constants[1];
  if (x.dim() != rank + 2) return kRank;
  if (const Verdict verdict = check_image(x, rank); verdict != kTaken) return verdict;
  Sizes size = given[1].isNone() ? Sizes() : sizes_from(given[1]);
  if (!given[1].isNone() && std::ssize(size) != rank) return kArguments;
  call.order = suggested_order(x);
  call.is_tied_to_input = false;
  add_parameters(call, channels_first(rank), c10::Scalar(constants[0]), std::move(size));
  for (const double scale : scales) add_parameters(call, c10::Scalar(scale));
  add_parameters(call, c10::Scalar(given[2].isBool() && given[2].toBool()),
                 /*recompute_scale_factor*/ c10::Scalar(false));
  return kTaken;
}

// The last arguments are an optional scale for each axis.
Verdict upsample(Given given, Constants constants, Invocation& call) {
  Scales scales{};
  for (int64_t axis = 0; axis < constants[1]; ++axis) {
    const c10::IValue& scale = given[given.size() - constants[1] + axis];
    if (!scale.isNone() && scale.toDouble() > 0) scales[axis] = scale.toDouble();
  }
  return take_interpolation(given, constants, scales, call);
}

// The last argument is a list of scales, if there is no size.
Verdict upsample_by_either(Given given, Constants constants, Invocation& call) {
  if (given[1].isNone() == given.back().isNone()) return kArguments;
  Scales scales{};
  if (given[1].isNone()) {
    const std::vector<double> listed = given.back().toDoubleVector();
    if (std::ssize(listed) != constants[1]) return kArguments;
    std::ranges::copy(listed, scales.begin());
  }
  return take_interpolation(given, constants, scales, call);
}

Verdict check_dropout(const at::Tensor& x, double p) {
  if (x.dim() > kMaxRank) return kRank;
  return p >= 0 && p <= 1 ? kTaken : kArguments;
}

// One draw from the generator, which any number of calls then share.
class DrawnMask {
 public:
  DrawnMask(const Invocation& given, double p, const Sizes& shared_axes)
      : call_{given.op, {given.arrays[0], draw_key()}} {
    add_parameters(call_, c10::Scalar(p), shared_axes);
    if (are_known(x().sym_sizes())) call_.order = elementwise_order(x());
  }

  [[nodiscard]] at::Tensor dropped() const { return applied_to(x()); }
  [[nodiscard]] at::Tensor kept() const {
    return applied_to(x().new_ones({}).expand_symint(x().sym_sizes())).ne(0);
  }

 private:
  [[nodiscard]] const at::Tensor& x() const { return call_.arrays[0]; }

  [[nodiscard]] at::Tensor applied_to(const at::Tensor& tensor) const {
    Invocation call = call_;
    call.arrays[0] = tensor;
    at::Tensor y = run(call)[0];
    untie_from_inputs(y);
    return y;
  }

  Invocation call_;
};

// A dropped element takes SELU's limit, and an affine map then restores the mean and the variance.
// Each step is one IEEE operation in float64.
at::Tensor alpha_dropped(const at::Tensor& x, const at::Tensor& kept, double p) {
  constexpr double kLimit = -1.7580993408473766;
  const double scale = p == 1 ? 0 : 1 / std::sqrt((kLimit * kLimit * p + 1) * (1 - p));
  return x.to(at::kDouble).where(kept, kLimit).sub(kLimit * p).mul(scale).to(x.scalar_type());
}

// A feature dropout keeps or drops whole channels.
template <bool kIsOfFeatures, bool kIsAlpha>
Verdict dropout(Given given, Invocation& call, Tensors& results) {
  const at::Tensor& x = call.arrays[0];
  const double p = given[1].toDouble();
  if (const Verdict verdict = check_dropout(x, p); verdict != kTaken) return verdict;
  if (p == 0 || !given[2].toBool() || is_empty(x)) {
    results.push_back(x);
    return kTaken;
  }
  if (kIsOfFeatures && x.dim() < 2) return kRank;
  Sizes shared_axes;
  for (int64_t axis = 2; kIsOfFeatures && axis < x.dim(); ++axis) shared_axes.push_back(axis);
  const DrawnMask mask(call, p, shared_axes);
  const at::Tensor y = kIsAlpha ? alpha_dropped(x, mask.kept(), p) : mask.dropped();
  results.push_back(call.is_in_place ? x.copy_(y) : y);
  return kTaken;
}

Verdict dropout_with_mask(Given given, Invocation& call, Tensors& results) {
  const at::Tensor& x = call.arrays[0];
  const double p = given[1].toDouble();
  if (const Verdict verdict = check_dropout(x, p); verdict != kTaken) return verdict;
  if (is_empty(x)) return kEmpty;
  if (given[2].isNone() || given[2].toBool()) {
    const DrawnMask mask(call, p, {});
    results = {mask.dropped(), mask.kept()};
  } else {
    results = {x.clone(), x.new_ones_symint(x.sym_sizes(), at::kBool)};
  }
  return kTaken;
}

}  // namespace

Rules resampling_rules() {
  return {{"upsample", upsample},
          {"upsample_by_either", upsample_by_either},
          {"dropout", dropout<false, false>},
          {"feature_dropout", dropout<true, false>},
          {"alpha_dropout", dropout<false, true>},
          {"feature_alpha_dropout", dropout<true, true>},
          {"dropout_with_mask", dropout_with_mask}};
}

}  // namespace halfulp::bindings::pytorch
