#pragma once

#include <array>

#include "core/kernel_table.h"
#include "ops/frame/plan.h"

namespace halfulp {

namespace cpu {

void frame(const FramePlan& plan, const ConstView& x, const View& y, const Context& context);
void frame_backward(const FramePlan& plan, const ConstView& dy, const View& dx,
                    const Context& context);

}  // namespace cpu

inline constexpr std::array kFrame{Kernel{DeviceType::kCpu, is_any_dtype, cpu::frame}};
inline constexpr std::array kFrameBackward{
    Kernel{DeviceType::kCpu, is_floating, cpu::frame_backward}};

}  // namespace halfulp
