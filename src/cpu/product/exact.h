#pragma once

#include <cstdint>
#include <span>

#include "cpu/product/block.h"

namespace halfulp::cpu {

// Computes some results of a block in integers, and stores them. The positions are in ascending
// order, and each is row * stride + column, within the block.
void compute_exactly(const Contraction& product, const Block& block,
                     std::span<const int32_t> positions, int64_t stride);

// The reference kernel: every result, in the same way.
void contract_exactly(const Contraction& product);

}  // namespace halfulp::cpu
