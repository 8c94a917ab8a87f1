#pragma once

#include "cpu/update/update.h"
#include "ops/kernel_table.h"

namespace halfulp {

// Each update and each of their gradients is one formula for this engine.
inline constexpr auto kUpdate = on_cpu(is_floating, cpu::update);
inline constexpr auto kRamp = on_cpu(is_floating, cpu::fill_ramp);

}  // namespace halfulp
