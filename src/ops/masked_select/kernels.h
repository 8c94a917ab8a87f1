#pragma once

#include "halfulp/masked_select.h"
#include "ops/kernel_table.h"

// `shape` is the broadcast shape.
namespace halfulp {

namespace cpu {

View masked_select(const Dims& shape, const ConstView& x, const ConstView& mask,
                   const Allocator& allocate, const Context& context);
// Also checks the length of dy, which takes counting.
void masked_select_backward(const Dims& shape, const ConstView& dy, const ConstView& mask,
                            const View& dx, const Context& context);

}  // namespace cpu

namespace cuda {

decltype(cpu::masked_select) masked_select;
decltype(cpu::masked_select_backward) masked_select_backward;

}  // namespace cuda

constexpr auto kMaskedSelect = on_devices(is_any_dtype, cpu::masked_select, cuda::masked_select);
constexpr auto kMaskedSelectBackward =
    on_devices(is_floating, cpu::masked_select_backward, cuda::masked_select_backward);

}  // namespace halfulp
