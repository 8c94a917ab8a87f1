#pragma once

#include <array>
#include <cstdint>

#include "core/kernel_table.h"
#include "numeric/integer.h"

namespace halfulp {

namespace cpu {

// `diagonal` holds the offsets of the ones in y, and `one` their bits.
void eye(const Progression& diagonal, uint64_t one, const View& y, const Context& context);

}  // namespace cpu

inline constexpr std::array kEye{Kernel{DeviceType::kCpu, is_any_dtype, cpu::eye}};

}  // namespace halfulp
