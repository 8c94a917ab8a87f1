#pragma once

#include <array>
#include <cstdint>

#include "core/loop.h"
#include "halfulp/array.h"

namespace halfulp::cpu::reduce {

inline constexpr int kMostOperands = 10;

using Axes = Loop<kMostOperands>;
using Offsets = Axes::Offsets;

// An array that the passes over some rows use. It broadcasts to the whole shape, so one with a
// value for each row has a length of 1 on the reduced axes. One without data is absent, and is
// skipped.
struct Operand {
  enum class Role : uint8_t { kInput, kOutput, kTotal, kTemporary };

  ConstView view;
  Role role = Role::kInput;
};

inline Operand input(const ConstView& view) { return {view, Operand::Role::kInput}; }
inline Operand output(const View& view) { return {view, Operand::Role::kOutput}; }

// Dense float64 sums across rows, such as the gradient of a norm's weight. A pass adds each
// element's term to the sum that broadcasts to that element. The order of those additions varies
// from call to call, and so may the direction in which they round.
inline Operand total(const View& sums) { return {sums, Operand::Role::kTotal}; }

// A float32 or float64 for each element of a block, which one pass writes and later ones read. Each
// thread holds a block's worth, and a block has at least one whole row.
inline Operand temporary(DType dtype) { return {{nullptr, dtype}, Operand::Role::kTemporary}; }

}  // namespace halfulp::cpu::reduce
