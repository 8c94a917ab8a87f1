#pragma once

#include <cstdint>
#include <vector>

#include "cpu/reduce/row.h"
#include "cpu/settle.h"

namespace halfulp::cpu::reduce {

// Writes a row's open elements into an output, by the plain tiers. prepare(Tier<Number>()) works
// out what the elements share, and returns a function from an Element to its Number. Each tier
// takes only the elements that the one before has left.
template <class Prepare>
void settle_open(const Row& row, int output, const Prepare& prepare) {
  const DType dtype = row.first().operands[output].view.dtype;
  std::vector<int64_t> left;
  raise_precision([&]<class Number>(Tier<Number> tier) {
    const auto formula = prepare(tier);
    std::vector<int64_t> still_left;
    const auto attempt = [&](const Element& element) {
      const auto bits = rounded(Number(formula(element)), dtype, Zeros::kPositive);
      bits ? element.write(output, *bits) : still_left.push_back(element.index);
    };
    if (left.empty()) row.for_each_open(attempt);
    for (const int64_t index : left) attempt(row[index]);
    left = std::move(still_left);
    return left.empty();
  });
}

}  // namespace halfulp::cpu::reduce
