#pragma once

#include <cstdint>
#include <optional>

#include "halfulp/array.h"

// softmax(scale * query @ key^T + mask) @ value, with no rounding inside. Each element of the
// result and of each gradient is the exact value, rounded once. Every zero is +0.
//
// query is [..., L, d], key is [..., S, d] and value is [..., S, e], which gives [..., L, e]. They
// have one floating dtype, and their leading axes broadcast. The mask broadcasts to [..., L, S]. It
// is bool, and false hides a key; or it is float32 or of query's dtype, and is added to the scores.
// A key that is hidden by false or -inf never reaches a result, and a query that sees no key gives
// zeros. No array of [L, S] is ever made.
namespace halfulp {

struct AttentionOptions {
  /// A finite number. The default is the float64 1 / sqrt(d).
  std::optional<double> scale{};
  /// Query i sees no key after key i. This may be combined with a mask.
  bool is_causal = false;
  /// The third axis from the end counts heads, and key's and value's counts need only divide
  /// query's. Each of their heads then serves a run of adjacent query heads.
  bool enable_gqa = false;
  /// The chance that a weight is dropped. The others are divided by 1 - dropout_p. The mask is
  /// dropout's for this key and the shape [..., L, S].
  double dropout_p = 0;
  uint64_t dropout_key = 0;
};

/// The gradients to compute, each with the shape and the dtype of its input. That of an input that
/// was broadcast or grouped is one sum. A bool mask has none.
struct AttentionGradients {
  std::optional<View> query{};
  std::optional<View> key{};
  std::optional<View> value{};
  std::optional<View> mask{};
};

HALFULP_API Dims scaled_dot_product_attention_shape(const Dims& query_shape, const Dims& key_shape,
                                                    const Dims& value_shape,
                                                    const AttentionOptions& options);

HALFULP_API void scaled_dot_product_attention(const ConstView& query, const ConstView& key,
                                              const ConstView& value,
                                              const std::optional<ConstView>& mask,
                                              const AttentionOptions& options, const View& y,
                                              const Context& context = {});

HALFULP_API void scaled_dot_product_attention_backward(const ConstView& dy, const ConstView& query,
                                                       const ConstView& key, const ConstView& value,
                                                       const std::optional<ConstView>& mask,
                                                       const AttentionOptions& options,
                                                       const AttentionGradients& gradients,
                                                       const Context& context = {});

}  // namespace halfulp
