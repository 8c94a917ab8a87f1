#pragma once

#include <optional>

#include "calls.h"

// The families of softmax and the losses.
namespace halfulp::test {

std::optional<Call> softmax_call(Draw& draw, Scale scale);
std::optional<Call> class_loss_call(Draw& draw, Scale scale);
std::optional<Call> mse_loss_call(Draw& draw, Scale scale);

}  // namespace halfulp::test
