// The plain tiers of the results to which several rows add.

#include <algorithm>
#include <cmath>
#include <mutex>
#include <span>
#include <vector>

#include "core/loop.h"
#include "numeric/compensated_sum.h"
#include "ops/norm/cpu/block.h"
#include "ops/norm/cpu/plain.h"

namespace halfulp::norm {
namespace {

using cpu::Tier;
using cpu::reduce::Block;
using cpu::reduce::input;
using cpu::reduce::Rows;

// One result that is a sum over the rows of a group: those that differ only along axes on which
// the weight does not vary. Offsets are in the job's `first`, x and dy.
struct Share {
  int64_t group;  // The offset in `first` at which its rows start.
  int64_t at;
  int64_t x_offset;  // These two go from the start of a row to that of its part of the column.
  int64_t dy_offset;
  int operand = kFirst;
};

// The open results that a row adds to. They are in the order of their groups.
std::span<const Share> shares_of(const Row& row, std::span<const Share> open) {
  // clang 14 cannot compile the subrange that equal_range returns.
  const int64_t group = row.first().offsets[kFirst];
  return {std::ranges::lower_bound(open, group, {}, &Share::group),
          std::ranges::upper_bound(open, group, {}, &Share::group)};
}

Rows rows_of_groups(const Plan& plan, const Job& job) {
  return {plan.shape,
          plan.reduced,
          {input(job.x), input(job.dy), {}, {}, {}, {}, {}, input(job.first)},
          kVectorCost};
}

// Calls visit(block, its refined sums) for each block that adds to an open result. The rows that do
// so are open in it.
void for_each_block_of(const Plan& plan, const Job& job, const NormKernels& simd,
                       std::span<const Share> open,
                       cpu::FunctionRef<void(Block&, const BlockSums&)> visit) {
  const Rows rows = rows_of_groups(plan, job);
  rows.for_each_block([&](Block& block) {
    for (int64_t place = 0; place < block.size(); ++place) {
      if (!shares_of(block.row(place), open).empty()) block.leave_open(place);
    }
    if (!block.has_open()) return;
    BlockSums sums(plan, {.x = job.x}, simd, rows, block);
    sums.refine();
    visit(block, sums);
  });
}

// Writes each result that value(its position) decides, and keeps only the others open.
template <class Value>
void write_shares(const Job& job, std::vector<Share>& open, const Value& value) {
  std::vector<Share> left;
  for (size_t i = 0; i < open.size(); ++i) {
    const View& to = open[i].operand == kFirst ? job.first : job.second;
    const auto result = rounded(value(i), to.dtype, Zeros::kPositive);
    result ? write_element(to.data, to.dtype, open[i].at, *result) : left.push_back(open[i]);
  }
  open = std::move(left);
}

// Each result is finish(share, total), for the total of term(share, row, moments) over the rows of
// its group.
template <class Term, class Finish>
void settle_shares(const Plan& plan, const Job& job, std::vector<Share> open, const Term& term,
                   const Finish& finish) {
  if (open.empty()) return;
  const NormKernels* simd = kernels_for(job);
  const cpu::DefaultFloatMode mode;
  cpu::raise_precision([&]<class Number>(Tier<Number>) {
    std::vector<Number> totals(open.size());
    const auto bits = static_cast<int>(mpfr_get_prec(Interval().lower()));
    std::mutex adding;
    const auto add_row = [&](const Row& row, const RowSums* sums) {
      const auto shares = shares_of(row, open);
      if (shares.empty()) return;
      const Interval::Precision on_this_thread(bits);
      const Moments<Number> moments = moments_of<Number>(plan, row, sums, false);
      std::vector<Number> terms;
      terms.reserve(shares.size());
      for (const Share& share : shares) terms.push_back(term(share, row, moments));
      const std::scoped_lock lock(adding);
      auto total = totals.begin() + (shares.data() - open.data());
      for (const Number& it : terms) *total++ += it;
    };
    if (simd == nullptr) {
      rows_of_groups(plan, job).for_each_row([&](const Row& row) { add_row(row, nullptr); });
    } else {
      for_each_block_of(plan, job, *simd, open, [&](Block& block, const BlockSums& sums) {
        block.for_each_open([&](const Row& row) { add_row(row, &sums.data().sums); });
      });
    }
    write_shares(job, open, [&](size_t i) { return finish(open[i], totals[i]); });
    return open.empty();
  });
}

// Calls visit(x, dy) on the elements that a row has in a share's column. `part` loops over those.
template <class Visit>
void for_each_in_column(const Job& job, const Loop<2>& part, const Share& share, const Row& row,
                        const Visit& visit) {
  const int64_t x_start = row.first().offsets[kX] + share.x_offset;
  const int64_t dy_start = row.first().offsets[kDy] + share.dy_offset;
  part.for_each([&](const auto& at) {
    visit(read_element(job.x.data, job.x.dtype, x_start + at[0]),
          read_element(job.dy.data, job.dy.dtype, dy_start + at[1]));
  });
}

// Tries the open gradients of weights in doubles again, which is ten times as quick as with Ball.
// Each row now has refined sums and its own bound, so the errors shrink by about 8 bits.
void try_weights_by_lines(const Plan& plan, const Job& job, const NormKernels& simd,
                          const Loop<2>& part, std::vector<Share>& open) {
  const cpu::DefaultFloatMode mode;
  std::vector<CompensatedSum> totals(open.size());
  std::mutex adding;
  for_each_block_of(plan, job, simd, open, [&](Block& block, const BlockSums& sums) {
    const ColumnLine line = sums.column_line();
    const double* shifts = sums.data().sums.shift;
    const std::scoped_lock lock(adding);
    for (int64_t i = 0; i < block.size(); ++i) {
      const Row row = block.row(i);
      const double shift = shifts == nullptr ? 0 : shifts[i];
      for (const Share& share : shares_of(row, open)) {
        CompensatedSum& total = totals[&share - open.data()];
        for_each_in_column(job, part, share, row, [&](double x, double dy) {
          const double term = dy * ((x - shift) * line.slope[i] + line.offset[i]);
          total.add(term, std::abs(term) * line.relative_error[i] + std::abs(dy) * line.error[i]);
        });
      }
    }
  });
  write_shares(job, open, [&](size_t i) { return totals[i].value(); });
}

// A loop over some of a plan's axes.
template <class... Views>
Loop<sizeof...(Views)> loop_over(const Plan& plan, AxisSet axes, const Views&... views) {
  Loop<sizeof...(Views)> loop;
  for (int axis = 0; axis < plan.shape.size(); ++axis) {
    if (has_axis(axes, axis)) loop.push_back({plan.shape[axis], {views.strides[axis]...}});
  }
  loop.sort_by(0);
  loop.merge();
  return loop;
}

}  // namespace

void settle_shared_weights(const Plan& plan, const Job& job, std::span<const uint8_t> is_open) {
  std::vector<Share> open;
  const auto columns = loop_over(plan, plan.reduced & plan.weighted, job.first, job.x, job.dy);
  loop_over(plan, ~plan.reduced & plan.weighted, job.first).for_each([&](const auto& group) {
    columns.for_each([&](const auto& column) {
      const int64_t at = group[0] + column[0];
      if (is_open[at] != 0) open.push_back({group[0], at, column[1], column[2]});
    });
  });
  if (open.empty()) return;
  const auto part = loop_over(plan, plan.reduced & ~plan.weighted, job.x, job.dy);
  if (const NormKernels* simd = kernels_for(job))
    try_weights_by_lines(plan, job, *simd, part, open);
  const auto term = [&]<class Number>(const Share& share, const Row& row,
                                      const Moments<Number>& moments) {
    Number products = 0;
    for_each_in_column(job, part, share, row,
                       [&](double x, double dy) { products += (Number(x) - moments.mean) * dy; });
    return products / moments.deviation;
  };
  settle_shares(plan, job, std::move(open), term,
                [](const Share& /*share*/, const auto& total) { return total; });
}

// Here a share's x_offset is that of its old value.
void settle_shared_running(const Plan& plan, const Job& job) {
  std::vector<Share> open;
  loop_over(plan, plan.weighted, job.first, job.second, job.mean, job.variance)
      .for_each([&](const auto& at) {
        open.push_back({at[0], at[0], at[2], 0, kFirst});
        open.push_back({at[0], at[1], at[3], 0, kSecond});
      });
  const auto samples = static_cast<double>(plan.count(~plan.reduced & ~plan.weighted));
  const auto term = [](const Share& share, const Row& row, const auto& moments) {
    return share.operand == kFirst ? moments.mean : moments.unbiased_variance(row.length());
  };
  const auto finish = [&](const Share& share, const auto& total) {
    const ConstView& old = share.operand == kFirst ? job.mean : job.variance;
    return running_average(read_element(old.data, old.dtype, share.x_offset), total / samples,
                           plan.momentum);
  };
  settle_shares(plan, job, std::move(open), term, finish);
}

}  // namespace halfulp::norm
