// The drop-in's rules for attention, and for the fused paths of PyTorch's transformer layers.

#include <ATen/Context.h>
#include <ATen/ops/_nested_tensor_from_mask.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/layer_norm.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/scaled_dot_product_attention.h>

#include <cmath>
#include <limits>

#include "torch/internals.h"
#include "torch/orders.h"
#include "torch/rules.h"

namespace halfulp::bindings::pytorch {
namespace {

using enum Verdict;

// Whether PyTorch would run its flash kernel, whose result is laid out like the query. Its other
// path gives a contiguous one. The choice does not depend on the processor.
bool would_flash(const Tensors& arrays, const at::Tensor& mask, bool is_grouped) {
  const at::Tensor& query = arrays[0];
  const int64_t rank = query.dim();
  const bool has_rank = rank == 4 || (rank == 3 && kFlashesThreeAxes);
  if (!at::globalContext().userEnabledFlashSDP() || !has_rank) return false;
  if (mask.defined() && (mask.requires_grad() || (mask.dim() == 3 && rank == 4))) return false;
  return std::all_of(arrays.begin(), arrays.begin() + 3, [&](const at::Tensor& array) {
    if (array.dim() != rank || !are_known(array.sym_sizes())) return false;
    const c10::SymInt heads = array.sym_size(-3);
    return (rank == 3 || array.sym_size(0) == query.sym_size(0)) &&
           (&array == &query || heads == arrays[1].sym_size(-3)) &&
           (is_grouped || heads == 1 || heads == query.sym_size(-3)) && array.sym_size(-2) != 0 &&
           array.sym_size(-1) == query.sym_size(-1) && array.sym_stride(-1) == 1;
  });
}

Verdict attention(Given given, Constants /*constants*/, Invocation& call) {
  const at::Tensor mask = call.arrays.pop_back_val();
  const at::Tensor query = call.arrays[0];
  const double dropout_p = given[4].toDouble();
  const bool is_causal = given[5].toBool();
  const std::optional<double> scale = given[6].toOptional<double>();
  const bool is_grouped = given[7].toBool();
  const bool is_bool = mask.defined() && mask.scalar_type() == at::kBool;
  if (mask.defined()) {
    const bool is_added = mask.scalar_type() == at::kFloat || mask.dtype() == query.dtype();
    if (is_causal || !(is_bool || is_added)) return kArguments;
  }
  const bool are_valid = dropout_p >= 0 && dropout_p <= 1 && std::isfinite(scale.value_or(0));
  if (!are_valid || !have_one_dtype(call.arrays)) return kArguments;

  const bool is_like_query = dropout_p == 0 && would_flash(call.arrays, mask, is_grouped);
  const int64_t rank = std::max({query.dim(), call.arrays[1].dim(), call.arrays[2].dim()});
  call.order = is_like_query ? elementwise_order(query) : contiguous_order(rank);
  call.arrays.append({is_bool ? at::Tensor() : mask, is_bool ? mask : at::Tensor(),
                      dropout_p > 0 ? draw_key() : at::Tensor()});
  add_parameters(call, dropout_p, is_causal, scale.has_value(), scale.value_or(0), is_grouped);
  return kTaken;
}

// The fused layers become the ops that their modules call when gradients are on, so that a model
// gives the same bits either way.

// A batch of sequences, [batch, length, features]. A nested one is padded, and then masked.
struct Sequences {
  explicit Sequences(const at::Tensor& tensor) : dense(tensor) {
    if (!tensor.is_nested()) return;
    dense = tensor.to_padded_tensor(0);
    is_real = at::arange(dense.size(1)).lt(tensor._nested_tensor_size().narrow(1, 0, 1));
  }

  [[nodiscard]] at::Tensor like_this(const at::Tensor& y) const {
    return is_real.defined() ? at::_nested_tensor_from_mask(y, is_real, /*mask_check=*/false) : y;
  }

  at::Tensor dense;
  at::Tensor is_real;
};

std::optional<at::ScalarType> autocast_dtype(const at::Tensor& x) {
  if (!at::autocast::is_autocast_enabled(x.device().type())) return std::nullopt;
  return at::autocast::get_autocast_dtype(x.device().type());
}

class MultiheadAttention {
 public:
  // `weights` starts with the number of features and of heads, and goes on with both projections.
  explicit MultiheadAttention(Given weights)
      : features_(weights[0].toInt()),
        heads_(weights[1].toInt()),
        in_weight_(weights[2].toTensor()),
        in_bias_(weights[3].toTensor()),
        out_weight_(weights[4].toTensor()),
        out_bias_(weights[5].toTensor()) {}

  [[nodiscard]] bool takes(const at::Tensor& x) const {
    return heads_ > 0 && features_ > 0 && features_ % heads_ == 0 && x.dim() == 3 &&
           (x.is_nested() ? x.size(0) > 0 : x.sym_size(2) == features_) && in_weight_.dim() == 2 &&
           in_weight_.sym_size(0) == 3 * features_ && in_weight_.sym_size(1) == features_ &&
           in_bias_.dim() == 1 && in_bias_.sym_size(0) == 3 * features_ &&
           (autocast_dtype(x) || have_one_dtype({x, in_weight_, in_bias_, out_weight_, out_bias_}));
  }

  // A true in the mask hides a key. Type 1 is a mask of [batch, length].
  void set_mask(const Sequences& x, const c10::IValue& mask, const c10::IValue& type) {
    if (x.is_real.defined()) {
      mask_ = x.is_real.logical_not().unsqueeze(1).unsqueeze(1);
    } else if (!mask.isNone()) {
      mask_ = mask.toTensor();
      if (type.toOptional<int64_t>() == 1 && mask_.dim() == 2)
        mask_ = mask_.unsqueeze(1).unsqueeze(1);
    } else {
      return;
    }
    mask_ = mask_.is_floating_point()
                ? mask_.to(x.dense.scalar_type())
                : x.dense.new_zeros_symint(mask_.sym_sizes())
                      .masked_fill(mask_.to(at::kBool), -std::numeric_limits<double>::infinity());
  }

  // This also fills `weights`, unless that is null.
  at::Tensor operator()(const std::array<at::Tensor, 3>& inputs,
                        at::Tensor* weights = nullptr) const {
    const auto project = [&](int64_t i) {
      const at::Tensor projected =
          at::linear(inputs[i], in_weight_.narrow(0, i * features_, features_),
                     in_bias_.narrow(0, i * features_, features_));
      return projected.unflatten(2, {heads_, features_ / heads_}).transpose(1, 2);
    };
    const at::Tensor query = project(0);
    const at::Tensor key = project(1);
    const at::Tensor value = project(2);
    at::Tensor y;
    if (weights == nullptr) {
      y = at::scaled_dot_product_attention(query, key, value,
                                           mask_.defined() ? std::optional(mask_) : std::nullopt);
    } else {
      *weights = scores(query, key).softmax(-1);
      y = weights->matmul(value);
    }
    return at::linear(y.transpose(1, 2).flatten(2), out_weight_, out_bias_);
  }

 private:
  [[nodiscard]] at::Tensor scores(const at::Tensor& query, const at::Tensor& key) const {
    const int64_t width = features_ / heads_;
    const at::Tensor scaled = query.mul(std::sqrt(1.0 / static_cast<double>(width)));
    if (!mask_.defined()) return scaled.matmul(key.mT());
    const Sizes shape{query.sym_size(0), heads_, query.sym_size(2), key.sym_size(2)};
    const at::Tensor added = mask_.expand_symint(shape).flatten(0, 1);
    return added.baddbmm(scaled.flatten(0, 1), key.mT().flatten(0, 1)).view_symint(shape);
  }

  int64_t features_;
  int64_t heads_;
  at::Tensor in_weight_;
  at::Tensor in_bias_;
  at::Tensor out_weight_;
  at::Tensor out_bias_;
  at::Tensor mask_;
};

Verdict multihead_attention(Given given, Invocation& call, Tensors& results) {
  MultiheadAttention attend(given.slice(3, 6));
  const at::Tensor& query = call.arrays[0];
  for (const at::Tensor& x : {query, call.arrays[1], call.arrays[2]}) {
    const bool fits = query.is_nested() ? x.is_same(query) && given[9].isNone()
                                        : !x.is_nested() && x.sym_sizes() == query.sym_sizes();
    if (!fits || !attend.takes(x)) return kArguments;
  }
  const Sequences x(query);
  attend.set_mask(x, given[9], given[12]);
  const auto dense = [&](size_t i) { return query.is_nested() ? x.dense : call.arrays[i]; };
  at::Tensor weights;
  const at::Tensor y =
      attend({dense(0), dense(1), dense(2)}, given[10].toBool() ? &weights : nullptr);
  if (weights.defined() && query.is_nested()) {
    weights = weights.masked_fill(x.is_real.logical_not().unsqueeze(1).unsqueeze(3), 0);
  }
  if (weights.defined() && given[11].toBool()) weights = weights.mean(1);
  results.append({x.like_this(y), weights});
  return kTaken;
}

Verdict encoder_layer(Given given, Invocation& call, Tensors& results) {
  MultiheadAttention attend(given.slice(1, 6));
  if (!attend.takes(call.arrays[0]) || (call.arrays[0].is_nested() && !given[18].isNone()))
    return kArguments;
  const Sequences source(call.arrays[0]);
  attend.set_mask(source, given[18], given[19]);
  const auto weight = [&](size_t i) -> const at::Tensor& { return given[i].toTensor(); };
  const auto attention_block = [&](const at::Tensor& x) { return attend({x, x, x}); };
  const auto feed_forward = [&](const at::Tensor& x) {
    const at::Tensor hidden = at::linear(x, weight(14), weight(15));
    return at::linear(given[7].toBool() ? at::gelu(hidden) : hidden.relu(), weight(16), weight(17));
  };
  const auto residual = [&](const at::Tensor& x, const auto& block, size_t norm_weight) {
    const auto norm = [&](const at::Tensor& y) {
      return at::layer_norm(y, {given[1].toInt()}, weight(norm_weight), weight(norm_weight + 1),
                            given[9].toDouble());
    };
    const bool is_norm_first = given[8].toBool();
    return is_norm_first ? x.add(block(norm(x))) : norm(x.add(block(x)));
  };
  const at::Tensor y = residual(residual(source.dense, attention_block, 10), feed_forward, 12);
  // Under autocast, PyTorch's fused layer keeps the dtype of its attention, unlike the module.
  results.push_back(
      source.like_this(y.to(autocast_dtype(y).value_or(y.scalar_type())).contiguous()));
  return kTaken;
}

}  // namespace

Rules attention_rules() {
  return {{"attention", attention},
          {"multihead_attention", multihead_attention},
          {"encoder_layer", encoder_layer}};
}

}  // namespace halfulp::bindings::pytorch
