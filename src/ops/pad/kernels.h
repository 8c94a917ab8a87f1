#pragma once

#include <array>
#include <cstdint>

#include "core/kernel_table.h"
#include "ops/pad/plan.h"

namespace halfulp {

namespace cpu {

void pad(const PadPlan& plan, const ConstView& x, uint64_t constant, const View& y,
         const Context& context);
void pad_backward(const PadPlan& plan, const ConstView& dy, const View& dx, const Context& context);

}  // namespace cpu

inline constexpr std::array kPad{Kernel{DeviceType::kCpu, is_any_dtype, cpu::pad}};
inline constexpr std::array kPadBackward{Kernel{DeviceType::kCpu, is_floating, cpu::pad_backward}};

}  // namespace halfulp
