#pragma once

#include <cstdint>

#include "ops/kernel_table.h"
#include "ops/pad/plan.h"

namespace halfulp {

namespace cpu {

void pad(const PadPlan& plan, const ConstView& x, uint64_t constant, const View& y,
         const Context& context);
void pad_backward(const PadPlan& plan, const ConstView& dy, const View& dx, const Context& context);

}  // namespace cpu

namespace cuda {

decltype(cpu::pad) pad;
decltype(cpu::pad_backward) pad_backward;

}  // namespace cuda

constexpr auto kPad = on_devices(is_any_dtype, cpu::pad, cuda::pad);
constexpr auto kPadBackward = on_devices(is_floating, cpu::pad_backward, cuda::pad_backward);

}  // namespace halfulp
