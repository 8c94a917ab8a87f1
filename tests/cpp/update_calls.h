#pragma once

#include <optional>

#include "calls.h"

// The families of elementwise updates, of evenly spaced numbers and of indexed sums.
namespace halfulp::test {

std::optional<Call> update_call(Draw& draw, Scale scale);
std::optional<Call> ramp_call(Draw& draw, Scale scale);
std::optional<Call> embedding_call(Draw& draw, Scale scale);
std::optional<Call> indexed_sum_call(Draw& draw, Scale scale);

}  // namespace halfulp::test
