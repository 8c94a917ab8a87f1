#pragma once

#include <array>
#include <cstdint>
#include <memory>

#include "halfulp/array.h"
#include "ops/pointwise/curve.h"

// A half format has only 65,536 values, so a curve is a table, which its own tiers fill at first
// use. The kMostTables that were used last are kept.
namespace halfulp::cpu::pointwise {

inline constexpr int kHalfValues = 1 << 16;
inline constexpr int kMostTables = 32;

// The results, for a curve that is not multiplied by anything.
using ValueTable = std::array<uint16_t, kHalfValues>;
// The curve in float32, for one that is. kInexactEntry in simd.h describes the entries.
using FactorTable = std::array<uint32_t, kHalfValues>;

// The table for a call of so many elements. It is null if the dtype or the target has no tables, or
// if the call is too small to pay for one with parameters that may never come again.
std::shared_ptr<const ValueTable> value_table(const Curve& curve, DType dtype, int64_t elements);
std::shared_ptr<const FactorTable> factor_table(const Curve& curve, DType dtype, int64_t elements);

}  // namespace halfulp::cpu::pointwise
