// The drop-in's rules for softmax and the losses.

#include <ATen/ops/nll_loss.h>
#include <ATen/ops/nll_loss2d.h>

#include <limits>

#include "torch/dtypes.h"
#include "torch/orders.h"
#include "torch/rules.h"

namespace halfulp::bindings::pytorch {
namespace {

using enum Verdict;

// float64 has no vector kernels, so it is left to PyTorch.
bool is_narrow_float(at::ScalarType type) {
  return type == at::kHalf || type == at::kBFloat16 || type == at::kFloat;
}

c10::Scalar number_of(at::ScalarType type) { return static_cast<int64_t>(dtype_of(type).value()); }

// The third argument is a dtype, or `half_to_float`, which PyTorch refuses on a CPU. The constants
// are the op's own parameters that follow the axis.
Verdict softmax(Given given, Constants constants, Invocation& call) {
  at::Tensor& x = call.arrays[0];
  if (given[2].isBool() && given[2].toBool()) return kArguments;
  const at::ScalarType type = given[2].isInt() ? given[2].toScalarType() : x.scalar_type();
  if (!is_narrow_float(type)) return kArguments;
  // PyTorch defines the dtype as a cast of x. Only one to float32 is sure to change no value.
  if (type != at::kFloat) x = x.to(type);
  add_parameters(call, given[1].toScalar());
  for (const int64_t constant : constants) add_parameters(call, c10::Scalar(constant != 0));
  add_parameters(call, number_of(type));
  call.order = contiguous_order(x.dim());
  return kTaken;
}

// A mask of two axes for scores of four is either [queries, keys] or [batch, keys].
Verdict masked_softmax(Given given, Invocation& call, Tensors& results) {
  constexpr int64_t kOfQueries = 0;
  constexpr int64_t kOfBatch = 1;
  const at::Tensor& x = call.arrays[0];
  at::Tensor mask = given[1].toTensor();
  if (mask.scalar_type() != at::kBool) return kArguments;
  if (!are_known(x.sym_sizes()) || !are_known(mask.sym_sizes())) return kUnknownSize;
  if (mask.dim() == 2 && x.dim() == 4) {
    const int64_t type = given[3].toOptional<int64_t>().value_or(-1);
    if (type != kOfQueries && type != kOfBatch) return kArguments;
    const bool fits = mask.sym_size(0) == x.sym_size(type == kOfBatch ? 0 : 2) &&
                      mask.sym_size(1) == x.sym_size(2) && x.sym_size(2) == x.sym_size(3);
    if (!fits) return kArguments;
    if (type == kOfBatch) mask = mask.unsqueeze(1).unsqueeze(1);
  } else if (mask.sym_sizes() != x.sym_sizes()) {
    return kArguments;
  }
  const int64_t axis = given[2].toOptional<int64_t>().value_or(-1);
  results.push_back(x.masked_fill(mask, -std::numeric_limits<double>::infinity()).softmax(axis));
  return kTaken;
}

// The constants, if there are any, are the least and the greatest rank of x.
Verdict class_loss(Given given, Constants ranks, Invocation& call) {
  const at::Tensor& x = call.arrays[0];
  at::Tensor& target = call.arrays[1];
  const at::Tensor& weight = call.arrays[2];
  const bool takes_logits = given.size() > 5;
  if (x.dim() == 0 || (!ranks.empty() && (x.dim() < ranks[0] || x.dim() > ranks[1]))) return kRank;
  const c10::SymInt classes = x.sym_size(x.dim() > 1 ? 1 : 0);
  if (!are_known({classes})) return kUnknownSize;
  if (classes == 0) return kEmpty;
  if (takes_logits && target.is_floating_point()) {
    const bool are_narrow = is_narrow_float(target.scalar_type()) &&
                            (!weight.defined() || is_narrow_float(weight.scalar_type()));
    if (!are_narrow) return kArguments;
  } else {
    const bool is_index =
        target.scalar_type() == at::kLong || (target.scalar_type() == at::kByte && x.dim() <= 2);
    if (!is_index || (weight.defined() && weight.dtype() != x.dtype())) return kArguments;
    // A single row may have its class in a vector, unless that would pass for probabilities.
    const bool is_wrapped = x.dim() == 1 && target.dim() == 1 && are_known(target.sym_sizes()) &&
                            target.sym_size(0) == 1 && !(takes_logits && classes == 1);
    if (is_wrapped) target = target.squeeze(0);
  }
  add_parameters(call, c10::Scalar(given[4].toSymInt().guard_int(__FILE__, __LINE__)),
                 given[3].toScalar());
  if (takes_logits) add_parameters(call, given[5].toScalar());
  add_parameters(call, number_of(promoted_dtype(given)));
  return kTaken;
}

// The inner forms of nll_loss also return the sum of the weights, which is the loss of an x of -1.
template <bool kIsForImages>
Verdict loss_and_weight(Given given, Invocation& call, Tensors& results) {
  const at::Tensor& x = call.arrays[0];
  const auto loss = [&](const at::Tensor& input, const std::optional<at::Tensor>& weight,
                        int64_t reduction) {
    return (kIsForImages ? at::nll_loss2d_symint : at::nll_loss_symint)(
        input, call.arrays[1], weight, reduction, given[4].toSymInt());
  };
  std::optional<at::Tensor> weight = given[2].toOptional<at::Tensor>();
  results.push_back(loss(x, weight, given[3].toInt()));
  if (weight && weight->defined()) weight = weight->detach();
  const bool is_unused = given[3].toInt() == at::Reduction::None && x.dim() > 1;
  results.push_back(is_unused ? x.new_zeros({})
                              : loss(x.new_full({}, -1).expand_as(x), weight, at::Reduction::Sum));
  return kTaken;
}

Verdict squared_error(Given given, Constants /*constants*/, Invocation& call) {
  at::Tensor& target = call.arrays[1];
  if (at::isIntegralType(target.scalar_type(), /*includeBool=*/true)) target = as_operand(given[1]);
  if (!is_narrow_float(target.scalar_type())) return kArguments;
  if (given[2].toInt() == at::Reduction::None) {
    if (!are_known(call.arrays[0].sym_sizes()) || !are_known(target.sym_sizes()))
      return kUnknownSize;
    call.order = elementwise_order(call.arrays);
  }
  add_parameters(call, given[2].toScalar(), number_of(promoted_dtype(given)));
  return kTaken;
}

}  // namespace

Rules softmax_rules() {
  return {{"softmax", softmax},
          {"masked_softmax", masked_softmax},
          {"class_loss", class_loss},
          {"loss_and_weight", loss_and_weight<false>},
          {"image_loss_and_weight", loss_and_weight<true>},
          {"squared_error", squared_error}};
}

}  // namespace halfulp::bindings::pytorch
