#pragma once

#include "ops/kernel_table.h"

namespace halfulp {

namespace cpu {

void cast(const ConstView& x, const View& y, const Context& context);

}  // namespace cpu

namespace cuda {

decltype(cpu::cast) cast;

}  // namespace cuda

constexpr auto kCast = on_devices(is_floating, cpu::cast, cuda::cast);

}  // namespace halfulp
