#pragma once

#include <cstdint>

#include "halfulp/array.h"

namespace halfulp {

HALFULP_API Dims eye_shape(int64_t num_rows, int64_t num_columns);

/// Fills a matrix of any dtype with ones where column - row == k, and zeros elsewhere.
HALFULP_API void eye(int64_t k, const View& y, const Context& context = {});

}  // namespace halfulp
