#pragma once

#include <cstdint>
#include <span>

#include "ops/norm/cpu/moments.h"
#include "ops/norm/kernels.h"

// The plain tiers of the norms. They are the reference kernels, and settle what the vector kernels
// leave open. `sums` may be null.
namespace halfulp::norm {

// Each of these writes some of a row's results.
using Settle = void(const Plan& plan, const Row& row, const RowSums* sums);
Settle settle_result;      // The open elements of y.
Settle settle_gradient;    // Those of dx.
Settle settle_running;     // The running statistics of a row that has its own.
Settle settle_statistics;  // The mean and the scale.
Settle settle_own_weight;  // The weight's gradient, where rows are columns.

// This is for a column, in place of a row.
void settle_bias(const Row& column);

// The weight's gradient, where several rows or parts of one make a column. `is_open` has a flag for
// each element of that gradient, in the order of memory.
void settle_shared_weights(const Plan& plan, const Job& job, std::span<const uint8_t> is_open);

// The running statistics, where they are the means of several rows'.
void settle_shared_running(const Plan& plan, const Job& job);

}  // namespace halfulp::norm
