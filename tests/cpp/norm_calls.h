#pragma once

#include <optional>

#include "calls.h"

// The families of norms.
namespace halfulp::test {

std::optional<Call> row_norm_call(Draw& draw, Scale scale);
std::optional<Call> channel_norm_call(Draw& draw, Scale scale);

}  // namespace halfulp::test
