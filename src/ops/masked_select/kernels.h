#pragma once

#include <array>

#include "core/kernel_table.h"
#include "halfulp/masked_select.h"

// `shape` is the broadcast shape.
namespace halfulp {

namespace cpu {

View masked_select(const Dims& shape, const ConstView& x, const ConstView& mask,
                   const Allocator& allocate, const Context& context);
// Also checks the length of dy, which takes counting.
void masked_select_backward(const Dims& shape, const ConstView& dy, const ConstView& mask,
                            const View& dx, const Context& context);

}  // namespace cpu

inline constexpr std::array kMaskedSelect{
    Kernel{DeviceType::kCpu, is_any_dtype, cpu::masked_select}};
inline constexpr std::array kMaskedSelectBackward{
    Kernel{DeviceType::kCpu, is_floating, cpu::masked_select_backward}};

}  // namespace halfulp
