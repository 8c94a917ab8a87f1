#pragma once

#include <array>

#include "core/kernel_table.h"

namespace halfulp {

namespace cpu {

void cast(const ConstView& x, const View& y, const Context& context);

}  // namespace cpu

inline constexpr std::array kCast{Kernel{DeviceType::kCpu, is_floating, cpu::cast}};

}  // namespace halfulp
