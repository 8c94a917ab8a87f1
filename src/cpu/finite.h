#pragma once

#include "halfulp/array.h"

namespace halfulp::cpu {

// Whether a floating array holds neither an infinity nor a NaN.
bool is_all_finite(const ConstView& array);

}  // namespace halfulp::cpu
