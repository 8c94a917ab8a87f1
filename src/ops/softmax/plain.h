#pragma once

#include <span>

#include "cpu/reduce/rows.h"
#include "numeric/ball.h"
#include "ops/softmax/job.h"

// The family's formulas, on the plain tiers. They are the reference kernels, and they settle what
// the vector passes leave open.
namespace halfulp::cpu::scores {

template <class Number>
struct RowSums {
  double top = 0;  // It is NaN if every p is.
  double ties = 1;
  Number rest = 0.0;
  // Only the gradients of x need these. The sums are over the tops and over the other elements.
  Number top_factors = 0.0;
  Number other_factors = 0.0;
  Number moment = 0.0;  // The sum of e (ties g - top_factors) over the others, for softmax.
};

// Writes the row's open elements, or for kLoss its one result.
void settle_row(const Job& job, const reduce::Row& row);
// The same for a formula with a result for each element, which first tries sums that are known.
void settle_row(const Job& job, const reduce::Row& row, const RowSums<Ball>& sums);

Ball loss_of_row(const Job& job, const reduce::Row& row);

// Writes the result of a loss with a reduction, or the gradient of the weights.
void settle_totals(const Job& job, const reduce::Rows& rows);
// Tries to write that result from the sums of g log p: one in all, or else one for each class.
bool round_totals(const Job& job, std::span<const Ball> sums);

void settle_squared_error(const SquaredError& problem, const reduce::Row& row, bool is_summed);

}  // namespace halfulp::cpu::scores
