#pragma once

#include <array>

#include "core/kernel_table.h"
#include "halfulp/isclose.h"

namespace halfulp {

namespace cpu {

void isclose(const ConstView& x, const ConstView& y, const CloseOptions& options, const View& close,
             const Context& context);
bool allclose(const ConstView& x, const ConstView& y, const CloseOptions& options,
              const Dims& shape, const Context& context);

}  // namespace cpu

inline constexpr std::array kIsClose{Kernel{DeviceType::kCpu, is_floating, cpu::isclose}};
inline constexpr std::array kAllClose{Kernel{DeviceType::kCpu, is_floating, cpu::allclose}};

}  // namespace halfulp
