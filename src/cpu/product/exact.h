#pragma once

#include <cstdint>
#include <span>

#include "cpu/product/block.h"

namespace halfulp::cpu {

// Computes some results of a block in integers, and stores them. Each position is
// row * stride + column, within the block. This may reorder them.
void compute_exactly(const Contraction& product, const Block& block, std::span<int32_t> positions,
                     int64_t stride);

// The reference kernel: every result, in the same way.
void contract_exactly(const Contraction& product);

}  // namespace halfulp::cpu
