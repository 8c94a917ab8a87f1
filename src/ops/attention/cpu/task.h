#pragma once

#include <algorithm>
#include <array>
#include <bitset>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "cpu/function_ref.h"
#include "numeric/integer.h"
#include "ops/attention/cpu/loops.h"
#include "ops/attention/plan.h"

// The work is cut into tasks that share no output. A task goes through three tiers, and each
// leaves to the next the elements that its bounds do not settle.
namespace halfulp::attention {

inline constexpr std::array kOutputs{kY, kDq, kDk, kDv, kDmask};
using Outputs = std::bitset<kArrays>;

inline constexpr int64_t kMostBlockRows = 128;

// Whether an output has a line for each key, which is a sum over queries.
constexpr bool is_per_key(Array output) { return output == kDk || output == kDv; }

// Whether an output is made of dS, and not of P.
constexpr bool is_from_score_gradients(Array output) { return output != kY && output != kDv; }

// One query of one head.
struct Row {
  // Where the row starts in an array that has a line for each query.
  [[nodiscard]] int64_t line_in(const Plan& plan, Array array) const {
    return head[array] + query * plan[array].line_stride;
  }
  [[nodiscard]] bool has_keys_of(const Row& other) const {
    return head[kKey] == other.head[kKey] && head[kValue] == other.head[kValue];
  }

  std::array<int64_t, kArrays> head;  // Where the head's matrix starts in each array.
  int64_t query;
  int64_t number;  // Among all the rows of the call, which dropout needs.
  Range keys;      // From the first key that it sees to the last.
};

// The keys that some rows see between them.
Range keys_of(std::span<const Row> rows);

// Some rows of a group of heads, with every row that adds to the outputs which they add to.
struct Task {
  // The row of query 0 in one of the group's heads, without its keys.
  [[nodiscard]] Row first_row_of(int64_t member) const;
  // Calls visit(row) for a range of the rows, which count the task's queries head by head.
  void for_each_row(Range range, cpu::FunctionRef<void(const Row&)> visit) const;

  // Whether several rows add to each line of an output. The task then has some lines of one matrix.
  [[nodiscard]] bool sums_over_rows(Array output) const;
  [[nodiscard]] Range lines_of(Array output) const;

  // The cost of so many rows, as parallel_for counts it.
  [[nodiscard]] int64_t cost_of(int64_t row_count) const;

  // A block is the rows that the first tier takes together. They have the same keys and values.
  [[nodiscard]] int64_t blocks() const { return rows.size() / run * ceil_div(run, block_rows); }
  [[nodiscard]] Range block(int64_t index) const {
    const int64_t in_run = ceil_div(run, block_rows);
    const int64_t start = rows.begin + index / in_run * run;
    const int64_t first = start + index % in_run * block_rows;
    return {first, std::min(first + block_rows, start + run)};
  }

  const Plan& plan;
  Outputs outputs;
  Dims groups;  // How many groups each axis of the batch is cut into.
  int64_t group;
  Range queries;
  Range rows;
  int64_t run;  // No block crosses a multiple of this many rows.
  int64_t block_rows;
};

// kCellWidth adjacent elements in one line of an output, of which some are unsettled.
struct Cell {
  [[nodiscard]] bool is_open(int64_t lane) const { return (open_lanes >> lane & 1) != 0; }

  int64_t line_start;  // The line's offset in the output.
  int64_t line;
  int64_t column;
  uint8_t open_lanes;
};

// The elements of a task that are still unsettled.
class OpenCells {
 public:
  explicit OpenCells(const Plan& plan) : plan_(plan) {}

  std::vector<Cell>& operator[](Array output) { return cells_[output]; }
  const std::vector<Cell>& operator[](Array output) const { return cells_[output]; }
  [[nodiscard]] bool empty() const;
  [[nodiscard]] bool needs_score_gradients() const;

  // Opens every element of a task.
  void open_all(const Task& task);
  // Takes the cells of another list.
  void append(const OpenCells& other);
  // The rest needs this after cells were added.
  void sort();

  // The positions of the cells that a row may add to.
  [[nodiscard]] Range reached_by(Array output, const Row& row) const;
  [[nodiscard]] bool is_reached_by(const Row& row) const;

  // Writes an element.
  void close(Array output, Cell& cell, int64_t lane, uint64_t bits) const;

  // Calls round(output, the cell's position, lane) for each open element. If that gives bits, it
  // closes the element with them. Then it drops the cells that are wholly closed.
  void settle(cpu::FunctionRef<std::optional<uint64_t>(Array, int64_t, int64_t)> round);

 private:
  const Plan& plan_;
  std::array<std::vector<Cell>, kArrays> cells_;
};

// The tiers. The first writes every output, and opens what it is not sure of.
void estimate_in_doubles(const Task& task, const Loops& loops, OpenCells& open);
void refine_in_double_doubles(const Task& task, const Loops& loops, OpenCells& open);
void settle_plainly(const Task& task, OpenCells& open);

}  // namespace halfulp::attention
