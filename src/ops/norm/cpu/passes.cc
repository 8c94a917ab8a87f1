// The order of the passes. Each kind of result is tried with the first sums, then with refined
// ones, and then by the plain tiers.

#include <algorithm>
#include <cmath>
#include <memory>
#include <mutex>
#include <vector>

#include "core/dtype.h"
#include "core/layout.h"
#include "ops/norm/cpu/block.h"
#include "ops/norm/cpu/plain.h"
#include "ops/norm/kernels.h"

namespace halfulp {
namespace norm {
namespace {

using cpu::reduce::Block;
using cpu::reduce::input;
using cpu::reduce::Operand;
using cpu::reduce::output;
using cpu::reduce::Rows;
using cpu::reduce::sum_into;
using cpu::reduce::Tile;

bool is_given(const ConstView& view) { return view.data != nullptr; }

Rows rows_of(const Plan& plan, const Job& job) {
  return {plan.shape,
          plan.reduced,
          {input(job.x), input(job.dy), input(job.weight), input(job.bias), output(job.result),
           input(job.mean), input(job.variance), output(job.first), output(job.second)},
          kVectorCost,
          cpu::reduce::Strands::kWhereFaster};
}

Bounds new_bounds(Block& block) { return {block.per_row(), block.per_row()}; }

// Repeats attempt() with refined sums if it leaves anything open, and settles what is left then.
template <class Attempt>
void in_tiers(Block& block, BlockSums& sums, Settle* settle, const Attempt& attempt) {
  attempt();
  if (block.has_open() && sums.refine()) {
    block.clear_open();
    attempt();
  }
  block.for_each_open([&](const Row& row) { settle(sums.data().plan, row, &sums.data().sums); });
}

Lines new_lines(Block& block, bool has_gradient) {
  Lines lines{};
  const auto make = [&](auto member, auto float_member) {
    lines.doubles.*member = block.per_row();
    lines.floats.*float_member = reinterpret_cast<float*>(block.per_row());
  };
  using Wide = Line<double*>;
  using Quick = Line<float*>;
  make(&Wide::center, &Quick::center);
  make(&Wide::slope, &Quick::slope);
  make(&Wide::slope_error, &Quick::slope_error);
  make(&Wide::offset, &Quick::offset);
  make(&Wide::offset_error, &Quick::offset_error);
  if (has_gradient) {
    make(&Wide::gradient_center, &Quick::gradient_center);
    make(&Wide::gain, &Quick::gain);
    make(&Wide::gain_error, &Quick::gain_error);
  }
  lines.is_open = block.per_row();
  return lines;
}

// Writes y, or else dx.
void write_elements(const NormKernels& simd, const Rows& rows, Block& block, BlockSums& sums,
                    bool is_gradient) {
  const RowData& data = sums.data();
  // About 2^30 relative_error of the float32 elements stay open. If that is likely to be one or
  // more, refining first saves a pass.
  const auto elements = static_cast<double>(rows.block_size());
  if (elements * data.sums.relative_error > (is_half(data.dtype) ? 0x1p-17 : 0x1p-30))
    sums.refine();

  const Lines lines = new_lines(block, is_gradient);
  const int weight = data.plan.has_one_weight_per_row() ? kNoOperand : kWeight;
  const int bias = weight == kNoOperand || is_gradient ? kNoOperand : kBias;
  in_tiers(block, sums, is_gradient ? settle_gradient : settle_result, [&] {
    if ((is_gradient ? simd.backward_lines : simd.forward_lines)(data, lines)) {
      for (int64_t row = 0; row < block.size(); ++row) {
        if (lines.is_open[row] != 0) block.leave_open(row);
      }
    }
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
  in_tiers(block, sums, settle, [&] {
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
  const double relative_error = relative_error_of_sums(columns);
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
  const Rows rows = rows_of(plan, job);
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
    in_tiers(block, sums, settle_own_weight, [&] {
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
    job.first = slope;
    job.second = offset;
    job.bias = shift;
    return job;
  }

  void keep(const NormKernels& simd, Block& block, const RowData& data) {
    const ColumnLine line{block.per_row(), block.per_row(), block.per_row(), block.per_row()};
    simd.column_line(data, line);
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

// The gradients of the weight and the bias. Without lines, only the bias's is computed in vectors.
void sum_columns(const Plan& plan, const Job& job, const NormKernels* simd,
                 const ColumnLines* lines) {
  const auto of_lines = [&](View ColumnLines::*part) {
    return lines == nullptr ? Operand{} : input(lines->*part);
  };
  const Rows columns(plan.shape, all_axes(plan.shape.size()) & ~plan.weighted,
                     {input(job.x),
                      input(job.dy),
                      of_lines(&ColumnLines::slope),
                      of_lines(&ColumnLines::offset),
                      of_lines(&ColumnLines::shift),
                      {},
                      {},
                      output(job.first),
                      output(job.second)},
                     kVectorCost);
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

void backward_by_columns(const Plan& plan, const Job& job, const NormKernels* simd) {
  std::optional<ColumnLines> lines;
  if (simd != nullptr && is_given(job.first)) lines.emplace(plan, job.x);
  if (lines || is_given(job.result)) {
    const Rows rows = rows_of(plan, lines ? lines->within(job) : job);
    if (simd == nullptr) {
      rows.for_each_row([&](const Row& row) { settle_gradient(plan, row, nullptr); });
    } else {
      rows.for_each_block([&](Block& block) {
        BlockSums sums(plan, job, *simd, rows, block);
        if (is_given(job.result)) write_elements(*simd, rows, block, sums, true);
        if (lines) lines->keep(*simd, block, sums.data());
      });
    }
  }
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
  const Rows rows = rows_of(plan, job);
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
  const Rows rows = rows_of(plan, job);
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
