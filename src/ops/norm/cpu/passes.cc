// The order of the passes. Each kind of result is tried with the first sums, then with refined
// ones, and then by the plain tiers.

#include <algorithm>
#include <cmath>
#include <limits>
#include <memory>
#include <mutex>
#include <vector>

#include "core/dtype.h"
#include "core/layout.h"
#include "ops/norm/cpu/block.h"
#include "ops/norm/cpu/plain.h"
#include "ops/norm/cpu/strand_totals.h"
#include "ops/norm/kernels.h"

namespace halfulp {
namespace norm {
namespace {

using cpu::reduce::Block;
using cpu::reduce::input;
using cpu::reduce::kOnePassCost;
using cpu::reduce::Operand;
using cpu::reduce::output;
using cpu::reduce::Rows;
using cpu::reduce::sum_into;
using cpu::reduce::Tile;

bool is_given(const ConstView& view) { return view.data != nullptr; }

// A vector pass over about so many results takes as long as plain code does on one.
constexpr int64_t kResultsPerPlainOne = 2000;
// From this length on, a strand repays the scalar work of StrandTotals.
constexpr int64_t kLongStrand = 128;

Rows rows_of(const Plan& plan, const Job& job, AxisSet reduced, int64_t cost = kVectorCost) {
  return {plan.shape,
          reduced,
          {input(job.x), input(job.dy), input(job.weight), input(job.bias), output(job.result),
           input(job.mean), input(job.variance), output(job.first), output(job.second)},
          cost,
          cpu::reduce::Strands::kWhereFaster};
}

// With given statistics nothing is added up. So a row may be just one channel of one sample, which
// lets a single pass go straight through memory.
Rows rows_for_result(const Plan& plan, const Job& job) {
  if (!plan.is_frozen) return rows_of(plan, job, plan.reduced);
  int64_t channel_step = INT64_MAX;
  for (int axis = 0; axis < plan.shape.size(); ++axis) {
    if (!has_axis(plan.weighted, axis) || plan.shape[axis] == 1) continue;
    channel_step = std::min(channel_step, std::abs(job.x.strides[axis]));
  }
  AxisSet inner = 0;
  for (int axis = 0; axis < plan.shape.size(); ++axis) {
    if (std::abs(job.x.strides[axis]) < channel_step) inner |= plan.reduced & AxisSet{1} << axis;
  }
  if (plan.count(inner) < cpu::reduce::kMostLanes) return rows_of(plan, job, plan.reduced);
  return rows_of(plan, job, inner, kOnePassCost);
}

Bounds new_bounds(Block& block) { return {block.per_row(), block.per_row()}; }

// attempt() writes so many results. If it leaves any open, the sums are refined, and it is repeated
// unless plain code would be quicker. Plain code settles what is left.
template <class Attempt>
void in_tiers(Block& block, BlockSums& sums, int64_t results, Settle* settle,
              const Attempt& attempt) {
  attempt();
  if (block.has_open() && sums.refine() && block.open_elements() > results / kResultsPerPlainOne) {
    block.clear_open();
    attempt();
  }
  block.for_each_open([&](const Row& row) { settle(sums.data().plan, row, &sums.data().sums); });
}

template <class T>
T* new_array(Block& block) {
  return reinterpret_cast<T*>(block.per_row());
}

template <class T>
Line<T*> new_line(Block& block, bool is_gradient) {
  const auto array = [&](bool is_needed = true) {
    return is_needed ? new_array<T>(block) : nullptr;
  };
  return {
      array(),           array(), array(), array(), array(), array(is_gradient), array(is_gradient),
      array(is_gradient)};
}

Lines new_lines(Block& block, const RowData& data, bool is_gradient) {
  Lines lines{new_line<double>(block, is_gradient), {}, {}, nullptr, block.per_row()};
  if (!is_half(data.dtype)) return lines;
  if (is_gradient || !data.is_folded) {
    lines.floats = new_line<float>(block, is_gradient);
  } else {
    const auto array = [&] { return new_array<float>(block); };
    lines.bracket = {array(), {array(), array()}, {array(), array()}};
  }
  return lines;
}

// In a row of zeros, rms_norm's dx is g / sqrt(eps). An eps such as 1e-6 makes that all but a tie
// for one element in a hundred, so such rows get their gain to twice a double's precision.
const double* gain_rests(Block& block, const RowData& data, const double* gains) {
  if (data.plan.is_centered || data.weight != nullptr) return nullptr;
  const double* squares = data.sums.dd.rounded;
  if (std::count(squares, squares + data.rows, 0.0) == 0) return nullptr;
  const Ball gain = Ball(1) / sqrt(Ball(data.plan.eps));
  double* rests = block.per_row();
  for (int64_t row = 0; row < data.rows; ++row) {
    const double rest = (gain.nearest() - gains[row]) + gain.low();
    const bool is_known = squares[row] == 0 && std::isfinite(data.sums.hh[row]) &&
                          gain.radius() <= std::abs(rest) * 0x1p-45;
    rests[row] = is_known ? rest : std::numeric_limits<double>::quiet_NaN();
  }
  return rests;
}

// Writes y, or else dx.
void write_elements(const NormKernels& simd, const Rows& rows, Block& block, BlockSums& sums,
                    bool is_gradient) {
  const RowData& data = sums.data();
  Lines lines = new_lines(block, data, is_gradient);
  const int weight = data.is_folded ? kNoOperand : kWeight;
  const int bias = data.is_folded || is_gradient ? kNoOperand : kBias;
  in_tiers(block, sums, rows.block_size(), is_gradient ? settle_gradient : settle_result, [&] {
    if ((is_gradient ? simd.backward_lines : simd.forward_lines)(data, lines)) {
      for (int64_t row = 0; row < block.size(); ++row) {
        if (lines.is_open[row] != 0) block.leave_open(row);
      }
    }
    if (is_gradient) lines.gain_rest = gain_rests(block, data, lines.doubles.gain);
    block.pass({kX, kDy, weight, bias, kResult}, {}, [&](const Tile& tile) {
      (is_gradient ? simd.backward : simd.forward)(tile, lines);
    });
  });
}

// Writes the job's `first` and `second`, which have one element for each row.
void write_per_row(Block& block, BlockSums& sums, void (*bound)(const RowData&, Bounds, Bounds),
                   Settle* settle) {
  const Bounds first = new_bounds(block);
  const Bounds second = new_bounds(block);
  in_tiers(block, sums, block.size(), settle, [&] {
    bound(sums.data(), first, second);
    block.write(kFirst, first.lower, first.upper);
    block.write(kSecond, second.lower, second.upper);
  });
}

// Writes the bias's gradient for a block of columns, which may come with bounds. Ties are common in
// sums, so what those leave open is added again in a pass that tells whether it was exact.
void write_bias_gradient(const NormKernels& simd, const Rows& columns, Block& block,
                         const Bounds* estimate) {
  if (estimate != nullptr) {
    block.write(kSecond, estimate->lower, estimate->upper);
    if (!block.has_open()) return;
    block.clear_open();
  }
  double* sums = block.per_row();
  double* sizes = block.per_row();
  if (block.pass(cpu::Direction::kUp, {kDy}, {sum_into(sums), sum_into(sizes)}, simd.sum_dy)) {
    return block.write(kSecond, sums, sums);
  }
  const Bounds bounds = new_bounds(block);
  const double relative_error = 2 * relative_error_of_sums(columns);
  for (int64_t i = 0; i < block.size(); ++i) {
    const double error = std::isfinite(sizes[i]) ? sizes[i] * relative_error : 0;
    bounds.lower[i] = sums[i] - error;
    bounds.upper[i] = sums[i] + error;
  }
  block.write(kSecond, bounds.lower, bounds.upper);
  block.for_each_open(&settle_bias);
}

// The backward pass where each row has a weight of its own, whose gradient comes from its sums.
void backward_by_rows(const Plan& plan, const Job& job, const NormKernels* simd) {
  const Rows rows = rows_of(plan, job, plan.reduced);
  if (simd == nullptr) {
    return rows.for_each_row([&](const Row& row) {
      if (is_given(job.result)) settle_gradient(plan, row, nullptr);
      if (is_given(job.first)) settle_own_weight(plan, row, nullptr);
      if (is_given(job.second)) settle_bias(row);
    });
  }
  rows.for_each_block([&](Block& block) {
    BlockSums sums(plan, job, *simd, rows, block);
    if (is_given(job.result)) write_elements(*simd, rows, block, sums, true);
    if (!is_given(job.first) && !is_given(job.second)) return;
    const Bounds weight = new_bounds(block);
    const Bounds bias = new_bounds(block);
    in_tiers(block, sums, block.size(), settle_own_weight, [&] {
      simd->bound_gradients(sums.data(), weight, bias);
      block.write(kFirst, weight.lower, weight.upper);
    });
    write_bias_gradient(*simd, rows, block, &bias);
  });
}

// The ColumnLine of every row, which the pass over the rows keeps for that over the columns.
class ColumnLines {
 public:
  ColumnLines(const Plan& plan, const ConstView& x) {
    const Dims shape = reduced_shape(plan.shape, plan.reduced, true);
    const Dims strides = strides_like(shape, x.shape, x.strides);
    const int64_t count = element_count(shape);
    memory_ = std::make_unique<double[]>(3 * count);
    slope = {memory_.get(), DType::kFloat64, shape, strides};
    offset = {memory_.get() + count, DType::kFloat64, shape, strides};
    shift = {memory_.get() + 2 * count, DType::kFloat64, shape, strides};
  }

  // The job for the pass over the rows, with these arrays in places that it does not use.
  [[nodiscard]] Job within(Job job) const {
    job.variance = job.first;
    job.first = slope;
    job.second = offset;
    job.bias = shift;
    return job;
  }

  void keep(Block& block, const BlockSums& sums) {
    const RowData& data = sums.data();
    const ColumnLine line = sums.column_line();
    block.scatter(kFirst, line.slope);
    block.scatter(kSecond, line.offset);
    if (data.sums.shift != nullptr) block.scatter(kBias, data.sums.shift);
    const double relative = *std::max_element(line.relative_error, line.relative_error + data.rows);
    const double absolute = *std::max_element(line.error, line.error + data.rows);
    const std::scoped_lock lock(merging_);
    relative_error = std::max(relative_error, relative);
    error = std::max(error, absolute);
    has_shifts |= data.sums.shift != nullptr;
  }

  View slope;
  View offset;
  View shift;
  double relative_error = 0;
  double error = 0;
  bool has_shifts = false;

 private:
  std::unique_ptr<double[]> memory_;
  std::mutex merging_;
};

// The engine's rows are the columns here.
Rows columns_of(const Plan& plan, const Job& job, const ColumnLines* lines) {
  const auto of_lines = [&](View ColumnLines::*part) {
    return lines == nullptr ? Operand{} : input(lines->*part);
  };
  return {plan.shape,
          all_axes(plan.shape.size()) & ~plan.weighted,
          {input(job.x),
           input(job.dy),
           of_lines(&ColumnLines::slope),
           of_lines(&ColumnLines::offset),
           of_lines(&ColumnLines::shift),
           {},
           {},
           output(job.first),
           output(job.second)},
          kVectorCost};
}

// The gradients of the weight and the bias. Without lines, only the bias's is computed in vectors.
void sum_columns(const Plan& plan, const Job& job, const NormKernels* simd,
                 const ColumnLines* lines) {
  const Rows columns = columns_of(plan, job, lines);
  std::vector<uint8_t> is_open(is_given(job.first) ? columns.count() : 0, lines == nullptr ? 1 : 0);
  if (simd == nullptr) {
    if (is_given(job.second)) columns.for_each_row(&settle_bias);
  } else {
    columns.for_each_block([&](Block& block) {
      if (lines == nullptr) return write_bias_gradient(*simd, columns, block, nullptr);
      const ColumnSums sums{block.per_row(),
                            block.per_row(),
                            block.per_row(),
                            block.per_row(),
                            static_cast<double>(columns.length()),
                            relative_error_of_sums(columns),
                            lines->relative_error,
                            lines->error};
      block.pass({kX, kDy, kLineSlope, kLineOffset, lines->has_shifts ? kLineShift : kNoOperand},
                 {sum_into(sums.dy), sum_into(sums.dy_squares), sum_into(sums.t),
                  sum_into(sums.t_squares)},
                 simd->sum_columns);
      const Bounds weight = new_bounds(block);
      const Bounds bias = new_bounds(block);
      simd->bound_columns(sums, block.size(), weight, bias);
      block.write(kFirst, weight.lower, weight.upper);
      block.for_each_open([&](const Row& column) { is_open[column.first().offsets[kFirst]] = 1; });
      write_bias_gradient(*simd, columns, block, &bias);
    });
  }
  if (std::ranges::find(is_open, 1) != is_open.end()) settle_shared_weights(plan, job, is_open);
}

// Writes both gradients, and returns true, unless so much stays open that a pass down the columns
// is quicker.
bool write_totals(const Plan& plan, const Job& job, const NormKernels& simd,
                  const StrandTotals& totals) {
  const std::vector<uint8_t> is_open = totals.write_weights();
  const int64_t open = std::ranges::count(is_open, 1);
  if (open * 16 > std::ssize(is_open)) return false;
  if (open > 0) settle_shared_weights(plan, job, is_open);
  if (!is_given(job.second)) return true;
  const std::vector<uint8_t> is_bias_open = totals.write_biases();
  if (std::ranges::count(is_bias_open, 1) == 0) return true;
  const Rows columns = columns_of(plan, job, nullptr);
  columns.for_each_block([&](Block& block) {
    bool has_open = false;
    block.for_each_start(
        kSecond, [&](int64_t /*place*/, int64_t offset) { has_open |= is_bias_open[offset] != 0; });
    if (has_open) write_bias_gradient(simd, columns, block, nullptr);
  });
  return true;
}

void backward_by_columns(const Plan& plan, const Job& job, const NormKernels* simd) {
  std::optional<ColumnLines> lines;
  std::optional<StrandTotals> totals;
  if (simd != nullptr && is_given(job.first)) lines.emplace(plan, job.x);
  if (lines || is_given(job.result)) {
    const Rows rows = rows_of(plan, lines ? lines->within(job) : job, plan.reduced);
    if (lines && rows.has_one_value_per_place(kColumn) && rows.strand_length() >= kLongStrand) {
      totals.emplace(job);
    }
    if (simd == nullptr) {
      rows.for_each_row([&](const Row& row) { settle_gradient(plan, row, nullptr); });
    } else {
      rows.for_each_block([&](Block& block) {
        BlockSums sums(plan, job, *simd, rows, block);
        if (is_given(job.result)) write_elements(*simd, rows, block, sums, true);
        if (lines) lines->keep(block, sums);
        if (!totals) return;
        const Bounds weight = new_bounds(block);
        const Bounds bias = new_bounds(block);
        sums.bound_strands(weight, bias);
        totals->add(block, weight, bias);
      });
    }
  }
  if (simd != nullptr && totals && write_totals(plan, job, *simd, *totals)) return;
  if (is_given(job.first) || is_given(job.second)) {
    sum_columns(plan, job, simd, lines ? &*lines : nullptr);
  }
}

}  // namespace
}  // namespace norm

void cpu::normalize(const norm::Plan& plan, const norm::Job& job) {
  using namespace norm;
  const bool updates = is_given(job.first);
  const bool updates_by_rows = updates && plan.rows_are_columns();
  const Rows rows = rows_for_result(plan, job);
  if (const NormKernels* simd = kernels_for(job)) {
    rows.for_each_block([&](Block& block) {
      BlockSums sums(plan, job, *simd, rows, block);
      write_elements(*simd, rows, block, sums, false);
      if (updates_by_rows) write_per_row(block, sums, simd->bound_running, settle_running);
    });
  } else {
    rows.for_each_row([&](const Row& row) {
      settle_result(plan, row, nullptr);
      if (updates_by_rows) settle_running(plan, row, nullptr);
    });
  }
  if (updates && !updates_by_rows) settle_shared_running(plan, job);
}

void cpu::normalize_backward(const norm::Plan& plan, const norm::Job& job) {
  using namespace norm;
  Job rest = job;
  // With given statistics, dx is the norm of dy, without a mean and a bias.
  if (plan.is_frozen && is_given(job.result)) {
    normalize(plan,
              {.x = job.dy, .weight = job.weight, .variance = job.variance, .result = job.result});
    rest.result = {};
  }
  if (!is_given(rest.result) && !is_given(rest.first) && !is_given(rest.second)) return;
  (plan.rows_are_columns() ? backward_by_rows : backward_by_columns)(plan, rest, kernels_for(job));
}

void cpu::norm_statistics(const norm::Plan& plan, const norm::Job& job) {
  using namespace norm;
  const Rows rows = rows_of(plan, job, plan.reduced);
  const NormKernels* simd = kernels_for(job);
  if (simd == nullptr) {
    return rows.for_each_row([&](const Row& row) { settle_statistics(plan, row, nullptr); });
  }
  rows.for_each_block([&](Block& block) {
    BlockSums sums(plan, job, *simd, rows, block);
    write_per_row(block, sums, simd->bound_statistics, settle_statistics);
  });
}

}  // namespace halfulp
