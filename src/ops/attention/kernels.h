#pragma once

#include "ops/attention/plan.h"
#include "ops/kernel_table.h"

namespace halfulp {
namespace attention {

// Fills every output that the plan has.
void run_on_cpu(const Plan& plan);

}  // namespace attention

inline constexpr auto kAttention = on_cpu(is_floating, attention::run_on_cpu);

}  // namespace halfulp
