#pragma once

#include "ops/kernel_table.h"

namespace halfulp {

namespace cpu {

void lgamma(const ConstView& x, const View& y, const Context& context);
void lgamma_backward(const ConstView& dy, const ConstView& x, const View& dx,
                     const Context& context);

}  // namespace cpu

namespace cuda {

decltype(cpu::lgamma) lgamma;
decltype(cpu::lgamma_backward) lgamma_backward;

}  // namespace cuda

constexpr auto kLgamma = on_devices(is_floating, cpu::lgamma, cuda::lgamma);
constexpr auto kLgammaBackward =
    on_devices(is_floating, cpu::lgamma_backward, cuda::lgamma_backward);

}  // namespace halfulp
