#pragma once

#include "halfulp/isclose.h"
#include "ops/kernel_table.h"

namespace halfulp {

namespace cpu {

void isclose(const ConstView& x, const ConstView& y, const CloseOptions& options, const View& close,
             const Context& context);
bool allclose(const ConstView& x, const ConstView& y, const CloseOptions& options,
              const Dims& shape, const Context& context);

}  // namespace cpu

namespace cuda {

decltype(cpu::isclose) isclose;
decltype(cpu::allclose) allclose;

}  // namespace cuda

constexpr auto kIsClose = on_devices(is_floating, cpu::isclose, cuda::isclose);
constexpr auto kAllClose = on_devices(is_floating, cpu::allclose, cuda::allclose);

}  // namespace halfulp
