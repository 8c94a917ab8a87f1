#pragma once

#include <optional>

#include "calls.h"

// The families of reductions and running sums.
namespace halfulp::test {

std::optional<Call> sum_call(Draw& draw, Scale scale);
std::optional<Call> moment_call(Draw& draw, Scale scale);
std::optional<Call> logsumexp_call(Draw& draw, Scale scale);
std::optional<Call> cumsum_call(Draw& draw, Scale scale);

}  // namespace halfulp::test
