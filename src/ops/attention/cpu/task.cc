#include "ops/attention/cpu/task.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "core/element.h"
#include "core/layout.h"
#include "cpu/parallel.h"
#include "ops/attention/cpu/reader.h"
#include "ops/attention/kernels.h"

namespace halfulp::attention {
namespace {

// A block's scores should stay in L2, but each block packs the keys again, which needs some rows
// to pay for it.
constexpr int64_t kScoreBytes = 768 << 10;
constexpr int64_t kFewestBlockRows = 32;
constexpr int64_t kRowsInTile = 8;
// How much longer the plain code takes.
constexpr int64_t kPlainCost = 256;

// With a scale in this range, nothing in the vector tiers overflows, and no underflow matters.
bool is_moderate(double scale) {
  return scale == 0 || (std::abs(scale) >= 0x1p-64 && std::abs(scale) <= 0x1p64);
}

// Narrows a range of keys until the mask shows the first and the last.
Range trimmed(const Matrices& mask, int64_t line, Range keys) {
  return with_width(size_of(mask.dtype), [&]<class Bits>(Bits) {
    const Bits hidden = mask.dtype == DType::kBool ? 0 : with_format(mask.dtype, []<class F>(F) {
      return static_cast<Bits>(F::kSign | F::kInfinity);
    });
    const Bits* data = static_cast<const Bits*>(mask.data) + line;
    if (mask.column_stride == 1) {
      std::array<Bits, 16 / sizeof(Bits)> run;
      run.fill(hidden);
      constexpr int64_t kRun = run.size();
      const auto hides_run = [&](int64_t first) {
        return keys.size() >= kRun && std::memcmp(data + first, run.data(), sizeof(run)) == 0;
      };
      while (hides_run(keys.end - kRun)) keys.end -= kRun;
      while (hides_run(keys.begin)) keys.begin += kRun;
    }
    while (!keys.empty() && data[(keys.end - 1) * mask.column_stride] == hidden) --keys.end;
    while (!keys.empty() && data[keys.begin * mask.column_stride] == hidden) ++keys.begin;
    return keys;
  });
}

bool is_per_query(const Plan& plan, Array output) {
  return !is_per_key(output) && plan[output].lines == plan.queries;
}

bool sums_over_rows(const Plan& plan, Array output) {
  return !is_per_query(plan, output) || plan[output].batch != plan.batch;
}

// The fewest groups in which all the heads have the same keys and values, on each axis.
Dims groups_by_keys(const Plan& plan) {
  Dims groups = plan[kKey].batch;
  for (int axis = 0; axis < groups.size(); ++axis) {
    groups[axis] = std::lcm(groups[axis], plan[kValue].batch[axis]);
  }
  return groups;
}

// A task with all the rows of the first group.
Task whole_group(const Plan& plan, Outputs outputs, const Dims& groups) {
  const int64_t rows = element_count(plan.batch) / element_count(groups) * plan.queries;
  const int64_t row_bytes = plan.keys * (plan[kDy].is_present ? 16 : 8);
  int64_t most = std::clamp(kScoreBytes / row_bytes, kFewestBlockRows, kMostBlockRows);
  // Heads with few queries share blocks, so that their common keys are read once.
  const Dims by_keys = groups_by_keys(plan);
  bool shares_blocks = 2 * plan.queries <= most;
  for (int axis = 0; axis < groups.size(); ++axis) {
    shares_blocks = shares_blocks && groups[axis] % by_keys[axis] == 0;
  }
  Task task{
      plan, outputs, groups, 0, {0, plan.queries}, {0, rows}, shares_blocks ? rows : plan.queries,
      0};

  const int64_t all_rows = rows * element_count(groups);
  most = std::min(most, ceil_div(all_rows, cpu::threads_for(task.cost_of(all_rows))));
  task.block_rows = ceil_div(task.run, ceil_div(task.run, most));
  if (task.block_rows > kRowsInTile) task.block_rows = round_up(task.block_rows, kRowsInTile);
  return task;
}

void run_task(const Task& task, const Loops* loops) {
  OpenCells open(task.plan);
  if (loops == nullptr) {
    open.open_all(task);
  } else {
    estimate_in_doubles(task, *loops, open);
    if (open.empty()) return;
    open.sort();
    refine_in_double_doubles(task, *loops, open);
  }
  if (!open.empty()) settle_plainly(task, open);
}

// Computes some outputs. Those that are sums over rows are all shaped like `summed`.
void run_pass(const Plan& plan, const Loops* loops, Outputs outputs, std::optional<Array> summed) {
  const Dims groups = summed ? plan[*summed].batch : groups_by_keys(plan);
  const Task first = whole_group(plan, outputs, groups);
  // A sum over heads alone is cut by queries, so that no thread holds all of a mask's gradient.
  const bool cuts_queries = summed && is_per_query(plan, *summed) && first.run == plan.queries;
  const int64_t in_group = !summed        ? first.blocks()
                           : cuts_queries ? ceil_div(plan.queries, first.block_rows)
                                          : 1;
  const auto task_number = [&](int64_t index) {
    Task task = first;
    task.group = index / in_group;
    if (!summed) {
      task.rows = first.block(index % in_group);
      task.run = task.rows.size();
    } else if (cuts_queries) {
      task.queries = first.block(index % in_group);
      task.run = task.queries.size();
      task.rows.end = first.rows.end / plan.queries * task.run;
    }
    return task;
  };

  const int64_t count = element_count(groups) * in_group;
  int64_t cost = first.cost_of(first.rows.size()) / in_group;
  if (loops == nullptr) cost = std::min(cost, INT64_MAX / kPlainCost) * kPlainCost;
  // If the tasks are too few to go round, the threads share the blocks of each in turn.
  const int threads = cpu::thread_count();
  const bool is_shared = loops != nullptr && task_number(0).blocks() >= threads &&
                         count % threads != 0 && count < 4 * threads;
  cpu::parallel_for(count, is_shared ? 0 : cost, [&](int64_t begin, int64_t end) {
    const Workspace::Lease lease;
    for (int64_t index = begin; index < end; ++index) run_task(task_number(index), loops);
  });
}

}  // namespace

void run_on_cpu(const Plan& plan) {
  const bool has_terms =
      element_count(plan.batch) > 0 && plan.queries > 0 && plan.keys > 0 && plan.value_width > 0;
  Outputs left;
  for (const Array output : kOutputs) {
    const Matrices& array = plan[output];
    const int64_t count =
        array.is_present ? element_count(array.batch) * array.lines * array.columns : 0;
    left[output] = count > 0 && has_terms;
    if (count > 0 && !has_terms) std::memset(array.data, 0, count * size_of(array.dtype));
  }
  const bool has_vector_tiers = is_moderate(plan.scale) && plan.key_width > 0;
  const Loops* loops = has_vector_tiers ? cpu::attention_loops(plan.dtype()) : nullptr;

  // Sums over rows share a pass only if they are over the same rows, as dk and dv usually are.
  while (left.any()) {
    std::optional<Array> summed;
    Outputs outputs;
    for (const Array output : kOutputs) {
      if (!left[output]) continue;
      const bool is_sum = sums_over_rows(plan, output);
      if (is_sum && !summed) summed = output;
      const Array model = summed.value_or(output);
      outputs[output] = !is_sum || (plan[output].batch == plan[model].batch &&
                                    is_per_query(plan, output) == is_per_query(plan, model));
    }
    run_pass(plan, loops, outputs, summed);
    left &= ~outputs;
  }
}

Range keys_of(std::span<const Row> rows) {
  Range keys;
  for (const Row& row : rows) {
    if (row.keys.empty()) continue;
    if (keys.empty()) keys = row.keys;
    keys = {std::min(keys.begin, row.keys.begin), std::max(keys.end, row.keys.end)};
  }
  return keys;
}

Row Task::first_row_of(int64_t member) const {
  Row row{};
  int64_t rest = group;
  int64_t rows_in_step = plan.queries;
  for (int axis = plan.batch.size() - 1; axis >= 0; --axis) {
    const int64_t length = plan.batch[axis];
    const int64_t members = length / groups[axis];
    const int64_t index = rest % groups[axis] * members + member % members;
    rest /= groups[axis];
    member /= members;
    row.number += index * rows_in_step;
    rows_in_step *= length;
    for (int array = 0; array < kArrays; ++array) {
      const Matrices& matrices = plan.arrays[array];
      if (!matrices.is_present || matrices.batch[axis] == 1) continue;
      const int64_t own =
          matrices.batch[axis] == length ? index : index / (length / matrices.batch[axis]);
      row.head[array] += own * matrices.batch_strides[axis];
    }
  }
  return row;
}

void Task::for_each_row(Range range, cpu::FunctionRef<void(const Row&)> visit) const {
  const Matrices& mask = plan[kMask];
  for (int64_t member = range.begin / queries.size(); member * queries.size() < range.end;
       ++member) {
    Row row = first_row_of(member);
    const int64_t first_number = row.number;
    const int64_t start = member * queries.size() - queries.begin;
    const Range own = intersect({range.begin - start, range.end - start}, queries);
    const bool repeats = mask.is_present && mask.line_stride == 0;
    const Range all =
        repeats ? trimmed(mask, row.head[kMask], {0, plan.keys}) : Range{0, plan.keys};
    for (row.query = own.begin; row.query < own.end; ++row.query) {
      row.number = first_number + row.query;
      row.keys = plan.is_causal ? intersect(all, {0, row.query + 1}) : all;
      if (mask.is_present) row.keys = trimmed(mask, row.line_in(plan, kMask), row.keys);
      visit(row);
    }
  }
}

bool Task::sums_over_rows(Array output) const { return attention::sums_over_rows(plan, output); }

Range Task::lines_of(Array output) const {
  return is_per_query(plan, output) ? queries : Range{0, plan[output].lines};
}

int64_t Task::cost_of(int64_t row_count) const {
  const auto width = static_cast<double>(plan.key_width + plan.value_width);
  const double products = (plan[kDy].is_present ? 2.5 : 1) * (width / 4 + 8);
  const double each_key = static_cast<double>(row_count) * products + width;
  return static_cast<int64_t>(std::min(each_key * static_cast<double>(plan.keys), 0x1p62));
}

bool OpenCells::empty() const {
  return std::ranges::all_of(cells_, [](const std::vector<Cell>& list) { return list.empty(); });
}

bool OpenCells::needs_score_gradients() const {
  return std::ranges::any_of(kOutputs, [&](Array output) {
    return is_from_score_gradients(output) && !cells_[output].empty();
  });
}

void OpenCells::open_all(const Task& task) {
  for (const Array output : kOutputs) {
    if (!task.outputs[output]) continue;
    const Matrices& array = plan_[output];
    const auto open_line = [&](const Row& row, int64_t line) {
      for (int64_t column = 0; column < array.columns; column += kCellWidth) {
        const auto lanes =
            static_cast<uint8_t>((1 << std::min(kCellWidth, array.columns - column)) - 1);
        cells_[output].push_back(
            {row.head[output] + line * array.line_stride, line, column, lanes});
      }
    };
    if (task.sums_over_rows(output)) {
      const Row row = task.first_row_of(0);
      const Range lines = task.lines_of(output);
      for (int64_t line = lines.begin; line < lines.end; ++line) open_line(row, line);
    } else {
      task.for_each_row(task.rows, [&](const Row& row) { open_line(row, row.query); });
    }
  }
  sort();
}

void OpenCells::append(const OpenCells& other) {
  for (const Array output : kOutputs) {
    cells_[output].insert(cells_[output].end(), other[output].begin(), other[output].end());
  }
}

void OpenCells::sort() {
  for (std::vector<Cell>& list : cells_) {
    if (!std::ranges::is_sorted(list, {}, &Cell::line_start))
      std::ranges::sort(list, {}, &Cell::line_start);
  }
}

Range OpenCells::reached_by(Array output, const Row& row) const {
  const std::vector<Cell>& list = cells_[output];
  if (list.empty() || row.keys.empty()) return {};
  const auto first_from = [&](int64_t value, int64_t Cell::*member) {
    return std::ranges::lower_bound(list, value, {}, member) - list.begin();
  };
  if (is_per_key(output)) {
    return {first_from(row.keys.begin, &Cell::line), first_from(row.keys.end, &Cell::line)};
  }
  const int64_t start = row.line_in(plan_, output);
  return {first_from(start, &Cell::line_start), first_from(start + 1, &Cell::line_start)};
}

bool OpenCells::is_reached_by(const Row& row) const {
  return std::ranges::any_of(kOutputs,
                             [&](Array output) { return !reached_by(output, row).empty(); });
}

void OpenCells::close(Array output, Cell& cell, int64_t lane, uint64_t bits) const {
  const Matrices& array = plan_[output];
  write_element(array.data, array.dtype,
                cell.line_start + (cell.column + lane) * array.column_stride, bits);
  cell.open_lanes &= ~(1 << lane);
}

void OpenCells::settle(cpu::FunctionRef<std::optional<uint64_t>(Array, int64_t, int64_t)> round) {
  for (const Array output : kOutputs) {
    std::vector<Cell>& list = cells_[output];
    for (int64_t position = 0; position < std::ssize(list); ++position) {
      Cell& cell = list[position];
      for (int64_t lane = 0; lane < kCellWidth; ++lane) {
        const auto bits = cell.is_open(lane) ? round(output, position, lane) : std::nullopt;
        if (bits) close(output, cell, lane, *bits);
      }
    }
    std::erase_if(list, [](const Cell& cell) { return cell.open_lanes == 0; });
  }
}

}  // namespace halfulp::attention
