#pragma once

#include <cstdint>

#include "halfulp/array.h"

// Softmax along one axis, which counts from the end if it is negative. All the arrays have one
// shape, and each has any floating dtype. Each element of a result or a gradient is the exact
// value, rounded once. Every zero is +0.
namespace halfulp {

/// What softmax gives for a row that holds nothing but -inf. With kZero, its gradient is zero too.
enum class MaskedRows : uint8_t { kNaN, kZero };

/// y = exp(x) / sum(exp(x)).
HALFULP_API void softmax(const ConstView& x, int64_t axis, const View& y,
                         MaskedRows masked_rows = MaskedRows::kNaN, const Context& context = {});
/// dx = y (dy - sum(y dy)), for the exact y. Where x is -inf, dy has no effect.
HALFULP_API void softmax_backward(const ConstView& dy, const ConstView& x, int64_t axis,
                                  const View& dx, MaskedRows masked_rows = MaskedRows::kNaN,
                                  const Context& context = {});

/// y = x - log(sum(exp(x))).
HALFULP_API void log_softmax(const ConstView& x, int64_t axis, const View& y,
                             const Context& context = {});
/// dx = dy - softmax(x) sum(dy).
HALFULP_API void log_softmax_backward(const ConstView& dy, const ConstView& x, int64_t axis,
                                      const View& dx, const Context& context = {});

}  // namespace halfulp
