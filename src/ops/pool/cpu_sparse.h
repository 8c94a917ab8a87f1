#pragma once

#include <cstdint>
#include <span>

#include "cpu/function_ref.h"
#include "cpu/target.h"
#include "cpu/terms.h"
#include "halfulp/array.h"
#include "ops/pool/plan.h"

namespace halfulp::cpu {

// Whether outputs are so few that going by them alone is quicker than going by tiles.
bool is_sparse(const PoolPlan& plan, const ConstView& dy, const View& dx);

// The gradient of a maximum in a time that follows the outputs, whatever the windows: dx is zeroed,
// and each dy is added up at its winner. Returns false, having done nothing, where asking each
// element's readers is quicker.
bool sparse_max_gradient(const PoolPlan& plan, const ConstView& dy, const ConstView& winners,
                         const View& dx);

// Both need RoundUpward.
struct SparseKernels {
  // Adds each term to sums[slot].
  void (*add)(std::span<const uint16_t> terms, const int32_t* slots, SumBounds* sums);
  // exactly(i) gives a result that its bounds leave open. `results` has room for a multiple of 32.
  void (*round)(std::span<const SumBounds> sums, FunctionRef<uint16_t(int64_t)> exactly,
                uint16_t* results);
};

HALFULP_SIMD_TABLE(SparseKernels, sparse_kernels)

}  // namespace halfulp::cpu
