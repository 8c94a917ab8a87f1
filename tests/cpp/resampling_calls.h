#pragma once

#include <optional>

#include "calls.h"

namespace halfulp::test {

std::optional<Call> interpolate_call(Draw& draw, Scale scale);
std::optional<Call> dropout_call(Draw& draw, Scale scale);

}  // namespace halfulp::test
