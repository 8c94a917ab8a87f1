#pragma once

#include <cstdint>

#include "halfulp/dropout.h"
#include "ops/kernel_table.h"

namespace halfulp {

struct DropoutPlan {
  double p;
  uint64_t key;
  // From an element's position to its index in the mask. They are 0 along the shared axes.
  Dims mask_strides;
};

namespace cpu {

void dropout(const ConstView& x, const DropoutPlan& plan, const View& y, const Context& context);

}  // namespace cpu

// The op is its own gradient.
constexpr auto kDropout = on_cpu(is_floating, cpu::dropout);

// Checks the options against a shape.
DropoutPlan plan_dropout(const Dims& shape, const DropoutOptions& options);

}  // namespace halfulp
