#pragma once

#include <array>
#include <optional>

#include "core/kernel_table.h"
#include "halfulp/pool.h"
#include "ops/pool/plan.h"

// Every array here is in the plan's five axes.
namespace halfulp {

namespace cpu {

void avg_pool(const PoolPlan& plan, const ConstView& x, const View& y, const Context& context);
void avg_pool_backward(const PoolPlan& plan, const ConstView& dy, const View& dx,
                       const Context& context);
void max_pool(const PoolPlan& plan, const ConstView& x, const std::optional<View>& y,
              const MaxPoolPositions& positions, const Context& context);

// These three differ in what tells them where each window's maximum was.
void max_pool_backward(const PoolPlan& plan, const ConstView& dy, const ConstView& x,
                       const View& dx, const Context& context);
void max_pool_backward_from_indices(const PoolPlan& plan, const ConstView& dy,
                                    const ConstView& indices, const View& dx,
                                    const Context& context);
void max_pool_backward_from_winners(const PoolPlan& plan, const ConstView& dy,
                                    const ConstView& winners, const View& dx,
                                    const Context& context);

}  // namespace cpu

inline constexpr std::array kAvgPool{Kernel{DeviceType::kCpu, is_floating, cpu::avg_pool}};
inline constexpr std::array kAvgPoolBackward{
    Kernel{DeviceType::kCpu, is_floating, cpu::avg_pool_backward}};
inline constexpr std::array kMaxPool{Kernel{DeviceType::kCpu, is_floating, cpu::max_pool}};
inline constexpr std::array kMaxPoolBackward{
    Kernel{DeviceType::kCpu, is_floating, cpu::max_pool_backward}};
inline constexpr std::array kMaxPoolBackwardFromIndices{
    Kernel{DeviceType::kCpu, is_floating, cpu::max_pool_backward_from_indices}};
inline constexpr std::array kMaxPoolBackwardFromWinners{
    Kernel{DeviceType::kCpu, is_floating, cpu::max_pool_backward_from_winners}};

}  // namespace halfulp
