#pragma once

#include <cmath>

#include "halfulp/isclose.h"
#include "numeric/portable.h"

namespace halfulp {

// The definition. The build keeps the compiler from fusing the product into the sum.
HALFULP_PORTABLE inline bool is_close(double x, double y, const CloseOptions& options) {
  if (std::isfinite(x) && std::isfinite(y)) {
    return std::abs(x - y) <= options.atol + options.rtol * std::abs(y);
  }
  return x == y || (options.equal_nan && std::isnan(x) && std::isnan(y));
}

}  // namespace halfulp
