#pragma once

#include "ops/interpolate/plan.h"
#include "ops/kernel_table.h"

namespace halfulp {

namespace cpu {

using Resize = void(const ConstView& from, const InterpolatePlan& plan, const View& to,
                    const Context& context);

Resize interpolate;
Resize interpolate_backward;
Resize interpolate_nearest;

}  // namespace cpu

constexpr auto kInterpolate = on_cpu(is_floating, cpu::interpolate);
constexpr auto kInterpolateBackward = on_cpu(is_floating, cpu::interpolate_backward);
constexpr auto kInterpolateNearest = on_cpu(is_any_dtype, cpu::interpolate_nearest);

}  // namespace halfulp
