#pragma once

#include "halfulp/array.h"

namespace halfulp {

/// Finite values are close if |x - y| <= atol + rtol * |y|, with each operation in float64. An
/// infinity is close only to itself.
struct CloseOptions {
  double rtol = 1e-5;
  double atol = 1e-8;
  bool equal_nan = false;
};

/// The broadcast shape.
HALFULP_API Dims isclose_shape(const Dims& x_shape, const Dims& y_shape);

/// x and y may have different floating dtypes. `close` is bool.
HALFULP_API void isclose(const ConstView& x, const ConstView& y, const CloseOptions& options,
                         const View& close, const Context& context = {});

/// Whether every pair is close. Stops early at a mismatch.
HALFULP_API bool allclose(const ConstView& x, const ConstView& y, const CloseOptions& options = {},
                          const Context& context = {});

}  // namespace halfulp
