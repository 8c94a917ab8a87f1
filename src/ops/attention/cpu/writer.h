#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "cpu/copy.h"
#include "ops/attention/cpu/reader.h"

// Where the first tier's sums go: straight into an output, or first into a total over rows.
namespace halfulp::attention {

// Rounds the lines of outputs, and writes them.
class Writer {
 public:
  Writer(const Plan& plan, OpenCells& open) : plan_(plan), open_(open) {}

  void lay_out(Arena& arena) {
    const int64_t most =
        padded_stride(std::max({plan_.key_width, plan_.value_width, plan_[kDmask].columns}));
    results_ = arena.take<uint32_t>(most);
    open_lanes_ = arena.take<uint8_t>(most / kCellWidth);
  }

  void write(Array output, int64_t head, int64_t line, const EstimatedLine& estimate) {
    const Matrices& to = plan_[output];
    const int64_t start = head + line * to.line_stride;
    if (cpu::attention_loops(to.dtype)->round(estimate, to.columns, results_, open_lanes_)) {
      for (int64_t column = 0; column < to.columns; column += kCellWidth) {
        const uint8_t lanes = open_lanes_[column / kCellWidth];
        if (lanes != 0) open_[output].push_back({start, line, column, lanes});
      }
    }
    const int width = size_of(to.dtype);
    std::byte* destination = static_cast<std::byte*>(to.data) + start * width;
    if (to.column_stride == 1) {
      std::memcpy(destination, results_, to.columns * width);
      return;
    }
    cpu::CopyLoop loop;
    loop.push_back({to.columns, {to.column_stride, 1}});
    cpu::copy(loop, destination, results_, width);
  }

 private:
  const Plan& plan_;
  OpenCells& open_;
  void* results_ = nullptr;
  uint8_t* open_lanes_ = nullptr;
};

// One thread's part of a matrix that is a sum over rows.
struct Total {
  void lay_out(Arena& arena, const Task& task, Array output) {
    const Plan& plan = task.plan;
    lines = task.lines_of(output);
    stride = padded_stride(plan[output].columns);
    // Products write lines in fours.
    value_count = (lines.size() + (is_per_key(output) ? 4 : 0)) * stride;
    error_count = is_per_key(output) ? padded_stride(plan.keys) + kPadding : value_count;
    values = arena.take(value_count);
    errors = arena.take(error_count);
    largest = arena.take(stride);
  }

  void clear() const {
    std::fill_n(values, value_count, 0);
    std::fill_n(errors, error_count, 0);
    std::fill_n(largest, stride, 0);
  }

  void raise_largest(const double* other, int64_t count) const {
    for (int64_t i = 0; i < count; ++i) largest[i] = std::max(largest[i], other[i]);
  }

  void add(const Total& other) const {
    for (int64_t i = 0; i < value_count; ++i) values[i] += other.values[i];
    for (int64_t i = 0; i < error_count; ++i) errors[i] += other.errors[i];
    raise_largest(other.largest, stride);
  }

  void write(const Task& task, Array output, Writer& writer) const {
    const Plan& plan = task.plan;
    const double factor = (output == kDk ? plan.scale : 1) / (1 - plan.rescaled_p());
    const int64_t head = task.first_row_of(0).head[output];
    for (int64_t i = 0; i < lines.size(); ++i) {
      writer.write(
          output, head, lines.begin + i,
          is_per_key(output)
              ? EstimatedLine{values + i * stride, factor, largest, std::abs(factor) * errors[i]}
              : EstimatedLine{values + i * stride, 1, errors + i * stride, 1});
    }
  }

  Range lines;
  double* values = nullptr;
  double* errors = nullptr;  // One for each key in dk and dv, and otherwise one for each element.
  double* largest = nullptr;
  int64_t stride = 0;
  int64_t value_count = 0;
  int64_t error_count = 0;
};

using Totals = std::array<Total, kArrays>;

}  // namespace halfulp::attention
