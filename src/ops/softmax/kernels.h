#pragma once

#include "ops/kernel_table.h"
#include "ops/softmax/job.h"

namespace halfulp {

namespace cpu::scores {
void compute_scores(const Problem& problem);
void compute_squared_error(const SquaredError& problem);
}  // namespace cpu::scores

inline constexpr auto kScores = on_cpu(is_floating, cpu::scores::compute_scores);
inline constexpr auto kSquaredError = on_cpu(is_floating, cpu::scores::compute_squared_error);

}  // namespace halfulp
