#pragma once

#include <optional>

#include "calls.h"

namespace halfulp::test {

std::optional<Call> attention_call(Draw& draw, Scale scale);

}  // namespace halfulp::test
