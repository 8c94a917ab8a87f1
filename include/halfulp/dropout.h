#pragma once

#include <cstdint>

#include "halfulp/array.h"

namespace halfulp {

struct DropoutOptions {
  /// The probability of dropping an element, from 0 to 1.
  double p = 0.5;
  /// Chooses the mask, which otherwise depends only on p and the shape.
  uint64_t key = 0;
  /// The axes along which all elements are kept or dropped together. Negative ones count from the
  /// end.
  Dims shared_axes{};
};

/// x / (1 - p), rounded once, where the mask keeps an element. A dropped element is +0 whatever x
/// holds there, and so is every other zero.
HALFULP_API void dropout(const ConstView& x, const DropoutOptions& options, const View& y,
                         const Context& context = {});

/// The same of dy, since the same options make the same mask.
HALFULP_API void dropout_backward(const ConstView& dy, const DropoutOptions& options,
                                  const View& dx, const Context& context = {});

}  // namespace halfulp
