#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "core/loop.h"
#include "cpu/tile_reader.h"
#include "cpu/tiling.h"
#include "cpu/update/kernels.h"
#include "cpu/update/update.h"

namespace halfulp::cpu::updates {

// Operand 0 is the result, and the slots follow it.
using Walk = Loop<kSlots + 1>;
using Tile = Tiling<kSlots + 1>::Tile;
using Readers = std::array<TileReader, kSlots>;

// What one element costs in the vector tier, and in the plain ones.
inline constexpr int64_t kVectorCost = 2;
inline constexpr int64_t kPlainCost = 512;

// An update that is ready to run. An operand with only one value has become a number.
struct Problem {
  Term term;
  Sources sources;  // Each array starts at its first element, and has the strides in `walk`.
  View result;
  Zeros zeros;
  Walk walk;
  const Kernels* kernels;  // Null if the vector tier cannot run.
  Form form;

  [[nodiscard]] int64_t cost() const { return kernels != nullptr ? kVectorCost : kPlainCost; }

  // A tile's elements side by side.
  Sources read(const Tile& tile, Readers& readers) const {
    Sources run = sources;
    for (size_t slot = 0; slot < kSlots; ++slot) {
      Source& source = run[slot];
      if (source.data == nullptr) continue;
      source.data = readers[slot].read(tile, slot + 1, source.data, size_of(source.dtype));
    }
    return run;
  }
};

// scale * term, for the plain tiers. Dividing last keeps more quotients exact.
template <class Number>
Number scaled_term(Term term, double scale, double a, double b, double c) {
  switch (term) {
    case Term::kSingle:
      return Number(a) * scale;
    case Term::kProduct:
      return Number(a) * b * scale;
    case Term::kDifference:
      return (Number(a) - b) * scale;
    case Term::kQuotient:
      return Number(a) * scale / b;
    default:
      return Number(a) * b * scale / (Number(c) * c);
  }
}

// Nothing, unless the first tier for half dtypes can take the problem.
std::optional<HalfPlan> plan_halves(const Problem& problem);

// For a problem whose result has a stride of zero along some axis of the walk.
void sum_terms(const Problem& problem);

}  // namespace halfulp::cpu::updates
