#pragma once

#include "cpu/product/contract.h"
#include "ops/kernel_table.h"

namespace halfulp {

// Each matrix product and each gradient is one contraction.
inline constexpr auto kMatmul = on_cpu(is_floating, cpu::contract);

}  // namespace halfulp
