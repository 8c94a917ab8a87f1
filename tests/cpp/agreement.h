#pragma once

#include <string>

#include "calls.h"
#include "draw.h"

namespace halfulp::test {

// The results of the plain code on one thread, with every array C-contiguous.
Arrays plain_results(const Call& call);

// Empty if a call's own results hold those bits. Otherwise, where they first differ.
std::string difference(const Call& call, const Arrays& expected);

// The same after running it on each SIMD target, with any threads, floating-point mode and flags.
std::string difference_on_any_target(const Call& call, const Arrays& expected, Draw& draw);

std::string describe(const Call& call);

}  // namespace halfulp::test
