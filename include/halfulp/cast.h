#pragma once

#include "halfulp/array.h"

namespace halfulp {

/// Converts among the four floating dtypes with one rounding. The gradient is dy cast back.
HALFULP_API void cast(const ConstView& x, const View& y, const Context& context = {});

}  // namespace halfulp
