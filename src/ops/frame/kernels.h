#pragma once

#include "ops/frame/plan.h"
#include "ops/kernel_table.h"

namespace halfulp {

namespace cpu {

void frame(const FramePlan& plan, const ConstView& x, const View& y, const Context& context);
void frame_backward(const FramePlan& plan, const ConstView& dy, const View& dx,
                    const Context& context);

}  // namespace cpu

namespace cuda {

decltype(cpu::frame) frame;
decltype(cpu::frame_backward) frame_backward;

}  // namespace cuda

constexpr auto kFrame = on_devices(is_any_dtype, cpu::frame, cuda::frame);
constexpr auto kFrameBackward = on_devices(is_floating, cpu::frame_backward, cuda::frame_backward);

}  // namespace halfulp
