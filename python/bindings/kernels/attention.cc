#include "halfulp/attention.h"

#include "cpu/float_mode.h"
#include "kernels/dropout_key.h"
#include "kernels/kernels.h"
#include "ops/attention/plan.h"

namespace halfulp::bindings {
namespace {

// A bool mask is an array of its own, since it has no gradient.
struct AttentionCall {
  explicit AttentionCall(Call& call)
      : query(call.array()), key(call.array()), value(call.array()), mask(call.optional_array()) {
    if (const std::optional<ConstView> visible = call.optional_array()) {
      if (mask) check.fail("a call must have at most one mask");
      mask = visible;
    }
    dropout_key = call.optional_array();
  }

  // Reads the parameters, checks all that needs no data, and returns the result's shape.
  Dims plan(Call& call) {
    options.dropout_p = call.real();
    options.is_causal = call.flag();
    const bool has_scale = call.flag();
    if (const double scale = call.real(); has_scale) options.scale = scale;
    options.enable_gqa = call.flag();

    const cpu::DefaultFloatMode mode;
    const attention::Plan checked(check, query.shape, key.shape, value.shape, options);
    if (mask) checked.check_mask(check, *mask, query.dtype);
    if (dropout_key) check_key(attention::kName, *dropout_key);
    if (checked.drops() && !dropout_key) check.fail("dropout_p needs a dropout_key");
    return checked.y_shape();
  }

  [[nodiscard]] AttentionOptions options_with_key() const {
    AttentionOptions whole = options;
    if (dropout_key) whole.dropout_key = read_key(*dropout_key);
    return whole;
  }

  Checks check{attention::kName};
  const ConstView& query;
  const ConstView& key;
  const ConstView& value;
  std::optional<ConstView> mask;
  std::optional<ConstView> dropout_key;
  AttentionOptions options;
};

void attend(Call& call) {
  AttentionCall given(call);
  const View y = call.like(given.query, given.plan(call), given.query.dtype);
  call.fill([&](const Context& context) {
    scaled_dot_product_attention(given.query, given.key, given.value, given.mask,
                                 given.options_with_key(), y, context);
  });
}

void attention_gradients(Call& call) {
  const ConstView& dy = call.array();
  AttentionCall given(call);
  std::array<ConstView, 4> inputs;
  for (ConstView& input : inputs) input = call.differentiated_input(dy);
  if (given.mask) inputs[3].dtype = given.mask->dtype;
  given.plan(call);
  const int64_t wanted = call.integer();

  std::array<std::optional<View>, 4> gradients;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if ((wanted >> i & 1) != 0) {
      gradients[i] = call.like(inputs[i], inputs[i].shape, inputs[i].dtype);
    } else {
      call.contiguous({0}, dy.dtype, dy.device);
    }
  }
  call.fill([&](const Context& context) {
    scaled_dot_product_attention_backward(
        dy, given.query, given.key, given.value, given.mask, given.options_with_key(),
        {gradients[0], gradients[1], gradients[2], gradients[3]}, context);
  });
}

}  // namespace

Kernels attention_kernels() {
  return {{"scaled_dot_product_attention", attend},
          {"scaled_dot_product_attention_backward", attention_gradients}};
}

}  // namespace halfulp::bindings
