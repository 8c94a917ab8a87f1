#pragma once

#include <cstdint>

#include "numeric/integer.h"
#include "ops/kernel_table.h"

namespace halfulp {

namespace cpu {

// `diagonal` holds the offsets of the ones in y, and `one` their bits.
void eye(const Progression& diagonal, uint64_t one, const View& y, const Context& context);

}  // namespace cpu

namespace cuda {

decltype(cpu::eye) eye;

}  // namespace cuda

constexpr auto kEye = on_devices(is_any_dtype, cpu::eye, cuda::eye);

}  // namespace halfulp
