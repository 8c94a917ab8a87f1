#pragma once

#include <optional>

#include "halfulp/pool.h"
#include "ops/kernel_table.h"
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

namespace cuda {

decltype(cpu::avg_pool) avg_pool;
decltype(cpu::avg_pool_backward) avg_pool_backward;
decltype(cpu::max_pool) max_pool;
decltype(cpu::max_pool_backward) max_pool_backward;
decltype(cpu::max_pool_backward_from_indices) max_pool_backward_from_indices;
decltype(cpu::max_pool_backward_from_winners) max_pool_backward_from_winners;

}  // namespace cuda

constexpr auto kAvgPool = on_devices(is_floating, cpu::avg_pool, cuda::avg_pool);
constexpr auto kAvgPoolBackward =
    on_devices(is_floating, cpu::avg_pool_backward, cuda::avg_pool_backward);
constexpr auto kMaxPool = on_devices(is_floating, cpu::max_pool, cuda::max_pool);
constexpr auto kMaxPoolBackward =
    on_devices(is_floating, cpu::max_pool_backward, cuda::max_pool_backward);
constexpr auto kMaxPoolBackwardFromIndices = on_devices(
    is_floating, cpu::max_pool_backward_from_indices, cuda::max_pool_backward_from_indices);
constexpr auto kMaxPoolBackwardFromWinners = on_devices(
    is_floating, cpu::max_pool_backward_from_winners, cuda::max_pool_backward_from_winners);

}  // namespace halfulp
