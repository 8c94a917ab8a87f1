#include <cmath>
#include <span>

#include "cpu/float_mode.h"
#include "halfulp/attention.h"
#include "ops/attention/kernels.h"

namespace halfulp {
namespace attention {
namespace {

constexpr std::array<const char*, kArrays> kNames{"query",
                                                  "key",
                                                  "value",
                                                  "attn_mask",
                                                  "grad_out",
                                                  "the result",
                                                  "query's gradient",
                                                  "key's gradient",
                                                  "value's gradient",
                                                  "attn_mask's gradient"};

Dims without_last(const Dims& shape, int axes) {
  return Dims(std::span(shape.begin(), shape.end() - axes));
}

Dims with_last(Dims batch, int64_t lines, int64_t columns) {
  batch.push_back(lines);
  batch.push_back(columns);
  return batch;
}

// The batch of key or value, as if each grouped head were repeated.
Dims batch_with_heads(const Checks& check, Array array, const Dims& shape, int64_t query_heads) {
  Dims batch = without_last(shape, 2);
  int64_t& heads = batch[batch.size() - 1];
  if (heads == 0 ? query_heads != 0 : query_heads % heads != 0) {
    check.fail("the number of heads in ", kNames[array], " must divide query's, got ", heads,
               " and ", query_heads);
  }
  heads = query_heads;
  return batch;
}

Dims batch_of(const Checks& check, const Dims& query, const Dims& key, const Dims& value,
              bool is_grouped) {
  const std::array shapes{&query, &key, &value};
  Dims batch;
  for (const Array array : {kQuery, kKey, kValue}) {
    const Dims& shape = *shapes[array];
    check.shape(kNames[array], shape);
    if (shape.size() < (is_grouped ? 3 : 2)) {
      check.fail(kNames[array], " must have at least ",
                 is_grouped ? "3 axes with enable_gqa" : "2 axes", ", got shape ", shape);
    }
    const Dims own = is_grouped ? batch_with_heads(check, array, shape, query[query.size() - 3])
                                : without_last(shape, 2);
    batch = check.broadcast(
        array == kKey ? "the leading axes of query" : "the leading axes of query, key", batch,
        kNames[array], own);
  }
  return batch;
}

// The arrays of one call, which it checks as it gets them.
class Call {
 public:
  Call(const ConstView& query, const ConstView& key, const ConstView& value,
       const std::optional<ConstView>& mask, const AttentionOptions& options)
      : plan_(check_, query.shape, key.shape, value.shape, options) {
    check_.input(kNames[kQuery], query);
    kernel_ = find_kernel(kAttention, check_, kNames[kQuery], query);
    check_.companion(kNames[kKey], key, kNames[kQuery], query);
    check_.companion(kNames[kValue], value, kNames[kQuery], query);
    add(kQuery, query);
    add(kKey, key);
    add(kValue, value);
    if (!mask) return;
    check_.input(kNames[kMask], *mask, mask->shape, mask->dtype, query.device);
    plan_.check_mask(check_, *mask, query.dtype);
    add(kMask, *mask);
  }

  void add_dy(const ConstView& dy) {
    check_.input(kNames[kDy], dy, plan_.y_shape(), plan_.dtype(), views_[kQuery].device);
    add(kDy, dy);
  }

  void add_result(const View& y) { add_output(kY, y, plan_.y_shape(), plan_.dtype()); }

  void add_gradient(Array array, const std::optional<View>& gradient, Array input) {
    if (!gradient) return;
    if (!plan_[input].is_present || !is_floating(plan_[input].dtype)) {
      check_.fail<TypeError>("only a floating attn_mask has a gradient");
    }
    add_output(array, *gradient, views_[input].shape, views_[input].dtype);
  }

  void run() const { kernel_(plan_); }

 private:
  void add(Array array, const ConstView& view) {
    views_[array] = view;
    plan_.add(array, view);
  }

  void add_output(Array array, const View& view, const Dims& shape, DType dtype) {
    check_.output(kNames[array], view, shape, dtype, views_[kQuery].device);
    for (int other = 0; other < array; ++other) {
      if (!plan_.arrays[other].is_present) continue;
      check_.apart(kNames[array], view, kNames[other], views_[other]);
    }
    add(array, view);
  }

  cpu::DefaultFloatMode mode_;
  Checks check_{kName};
  Plan plan_;
  std::array<ConstView, kArrays> views_{};
  void (*kernel_)(const Plan&) = nullptr;
};

}  // namespace

Plan::Plan(const Checks& check, const Dims& query, const Dims& key, const Dims& value,
           const AttentionOptions& options)
    : batch(batch_of(check, query, key, value, options.enable_gqa)),
      queries(query[query.size() - 2]),
      keys(key[key.size() - 2]),
      key_width(query[query.size() - 1]),
      value_width(value[value.size() - 1]),
      scale(options.scale.value_or(1 / std::sqrt(std::max(static_cast<double>(key_width), 1.0)))),
      is_causal(options.is_causal),
      dropout_p(options.dropout_p),
      dropout_key(options.dropout_key) {
  if (key[key.size() - 1] != key_width) {
    check.fail("query and key must have the same last axis, got shapes ", query, " and ", key);
  }
  if (value[value.size() - 2] != keys) {
    check.fail("key and value must have the same sequence length, got shapes ", key, " and ",
               value);
  }
  if (!std::isfinite(scale)) check.fail("scale must be finite, got ", scale);
  if (!(dropout_p >= 0 && dropout_p <= 1)) {
    check.fail("dropout_p must be from 0 to 1, got ", dropout_p);
  }
  check.result_shape(y_shape());
  check.shape("the scores", with_last(batch, queries, keys));
}

Dims Plan::y_shape() const { return with_last(batch, queries, value_width); }

void Plan::check_mask(const Checks& check, const ConstView& mask, DType query_dtype) const {
  if (mask.dtype != DType::kBool && mask.dtype != DType::kFloat32 && mask.dtype != query_dtype) {
    check.fail<TypeError>("attn_mask must be bool, float32 or of query's dtype, ", query_dtype,
                          ", got ", mask.dtype);
  }
  const Dims scores = with_last(batch, queries, keys);
  bool fits = mask.shape.size() <= scores.size();
  for (int back = 1; fits && back <= mask.shape.size(); ++back) {
    const int64_t length = mask.shape[mask.shape.size() - back];
    fits = length == 1 || length == scores[scores.size() - back];
  }
  if (!fits) {
    check.fail("attn_mask must broadcast to the scores' shape ", scores, ", got shape ",
               mask.shape);
  }
}

void Plan::add(Array array, const ConstView& view) {
  const int rank = batch.size() + 2;
  Dims shape;
  Dims strides;
  for (int axis = view.shape.size() - rank; axis < view.shape.size(); ++axis) {
    const int64_t length = axis < 0 ? 1 : view.shape[axis];
    shape.push_back(length);
    strides.push_back(length == 1 ? 0 : view.strides[axis]);
  }
  arrays[array] = {.is_present = true,
                   .data = const_cast<void*>(view.data),
                   .dtype = view.dtype,
                   .batch = without_last(shape, 2),
                   .batch_strides = without_last(strides, 2),
                   .lines = shape[rank - 2],
                   .columns = shape[rank - 1],
                   .line_stride = strides[rank - 2],
                   .column_stride = strides[rank - 1]};
}

}  // namespace attention

Dims scaled_dot_product_attention_shape(const Dims& query_shape, const Dims& key_shape,
                                        const Dims& value_shape, const AttentionOptions& options) {
  const cpu::DefaultFloatMode mode;
  return attention::Plan(Checks(attention::kName), query_shape, key_shape, value_shape, options)
      .y_shape();
}

void scaled_dot_product_attention(const ConstView& query, const ConstView& key,
                                  const ConstView& value, const std::optional<ConstView>& mask,
                                  const AttentionOptions& options, const View& y,
                                  const Context& /*context*/) {
  attention::Call call(query, key, value, mask, options);
  call.add_result(y);
  call.run();
}

void scaled_dot_product_attention_backward(const ConstView& dy, const ConstView& query,
                                           const ConstView& key, const ConstView& value,
                                           const std::optional<ConstView>& mask,
                                           const AttentionOptions& options,
                                           const AttentionGradients& gradients,
                                           const Context& /*context*/) {
  using enum attention::Array;
  attention::Call call(query, key, value, mask, options);
  call.add_dy(dy);
  call.add_gradient(kDq, gradients.query, kQuery);
  call.add_gradient(kDk, gradients.key, kKey);
  call.add_gradient(kDv, gradients.value, kValue);
  call.add_gradient(kDmask, gradients.mask, kMask);
  call.run();
}

}  // namespace halfulp
