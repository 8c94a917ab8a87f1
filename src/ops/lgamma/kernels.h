#pragma once

#include <array>

#include "core/kernel_table.h"

namespace halfulp {

namespace cpu {

void lgamma(const ConstView& x, const View& y, const Context& context);
void lgamma_backward(const ConstView& dy, const ConstView& x, const View& dx,
                     const Context& context);

}  // namespace cpu

inline constexpr std::array kLgamma{Kernel{DeviceType::kCpu, is_floating, cpu::lgamma}};
inline constexpr std::array kLgammaBackward{
    Kernel{DeviceType::kCpu, is_floating, cpu::lgamma_backward}};

}  // namespace halfulp
