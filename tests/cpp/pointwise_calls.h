#pragma once

#include <optional>

#include "calls.h"

namespace halfulp::test {

// A function of one array, or `glu`.
std::optional<Call> pointwise_call(Draw& draw, Scale scale);
// Of two arrays.
std::optional<Call> pow_call(Draw& draw, Scale scale);

}  // namespace halfulp::test
