#include <algorithm>
#include <utility>
#include <vector>

#include "core/dtype.h"
#include "core/layout.h"
#include "cpu/copy.h"
#include "cpu/parallel.h"
#include "cpu/scratch.h"
#include "ops/pad/kernels.h"
#include "ops/pad/walk.h"

namespace halfulp::cpu {
namespace {

constexpr int64_t kLongestPart = 1 << 14;  // Longer rows are shared among threads.
constexpr int64_t kShortestStretch = 8;    // Shorter ones are not worth a loop of their own.

// The innermost padded axis, with the contiguous elements that each of its positions holds.
struct Row {
  PadAxis axis;
  int64_t block = 1;
  int64_t from_stride = 0;
};

// Takes the row's axes off the loop.
Row take_row(PadWalk& walk) {
  const Loop<2>::Axis last = walk.loop.pop_back();
  const int rank = walk.loop.rank();
  if (walk.axes[rank].is_padded() || rank == 0 || last.stride[1] != 1 ||
      last.length > kLongestPart) {
    return {walk.axes[rank], 1, last.stride[1]};
  }
  return {walk.axes[rank - 1], last.length, walk.loop.pop_back().stride[1]};
}

// How to make a part of a row, worked out once for all the rows.
template <class T>
class RowRecipe {
 public:
  RowRecipe(const Row& row, Range part, T constant) : constant_(constant) {
    const bool is_contiguous = row.from_stride == row.block;
    for (int64_t output = part.begin; output < part.end;) {
      const Progression read = row.axis.stretch(output);
      const bool is_constant = read.first == PadAxis::kConstant;
      const bool is_one_run = is_constant || row.block == 1 || (read.step == 1 && is_contiguous);
      const int64_t count = is_one_run ? std::min(read.count, part.end - output) : 1;
      const int64_t step = row.block > 1 ? 1 : read.step * row.from_stride;
      add(output * row.block, {read.first * row.from_stride, count * row.block, step}, is_constant);
      output += count;
    }
  }

  void apply(const T* from, T* to) const {
    for (const auto& [at, read] : runs_)
      copy_line(to + at, 1, from + read.first, read.step, read.count);
    for (const auto& [at, source] : elements_) to[at] = from[source];
    for (const Range fill : fills_) std::fill(to + fill.begin, to + fill.end, constant_);
    for (const int64_t at : constants_) to[at] = constant_;
  }

 private:
  void add(int64_t at, const Progression& read, bool is_constant) {
    if (read.count >= kShortestStretch) {
      return is_constant ? fills_.push_back({at, at + read.count}) : runs_.push_back({at, read});
    }
    for (int64_t i = 0; i < read.count; ++i) {
      is_constant ? constants_.push_back(at + i) : elements_.push_back({at + i, read[i]});
    }
  }

  T constant_;
  std::vector<std::pair<int64_t, Progression>> runs_;
  std::vector<std::pair<int64_t, int64_t>> elements_;
  std::vector<Range> fills_;
  std::vector<int64_t> constants_;
};

// Calls visit(its number, its row of x or null for the constant) for some rows.
template <class T, class Visit>
void for_each_row(const PadWalk& walk, const T* x, Range rows, const Visit& visit) {
  const int last = walk.loop.rank() - 1;
  const auto moved = [&](const T* from, int axis, int64_t output) -> const T* {
    const int64_t position = walk.axes[axis].stretch(output).first;
    if (from == nullptr || position == PadAxis::kConstant) return nullptr;
    return from + position * walk.loop[axis].stride[1];
  };
  for (int64_t row = rows.begin; row < rows.end;) {
    const T* from = x;
    int64_t rest = row / walk.loop[last].length;
    for (int axis = last - 1; axis >= 0; rest /= walk.loop[axis--].length) {
      from = moved(from, axis, rest % walk.loop[axis].length);
    }
    for (int64_t i = row % walk.loop[last].length; i < walk.loop[last].length && row < rows.end;
         ++i) {
      visit(row++, moved(from, last, i));
    }
  }
}

template <class T>
void pad_rows(PadWalk walk, const T* x, T constant, T* y) {
  const Row row = take_row(walk);
  if (walk.loop.rank() == 0) {
    walk.loop.push_back({1, {}});
    walk.axes[0] = {};
  }
  const int64_t rows = walk.loop.size();
  const int64_t outputs = row.axis.outputs;
  const int64_t parts = std::min(ceil_div(outputs * row.block, kLongestPart), outputs);
  const int64_t part_length = ceil_div(outputs, parts);
  // Between short rows there is too much else to do for the processor to keep its prefetching up.
  constexpr int64_t kAhead = 4096;
  const int64_t short_row = outputs * row.block * sizeof(T) < kAhead / 2 ? outputs * row.block : 0;

  parallel_for(rows * parts, part_length * row.block, [&](int64_t begin, int64_t end) {
    for (int64_t index = begin / rows; index * rows < end; ++index) {
      const Range part = intersect({index * part_length, (index + 1) * part_length}, {0, outputs});
      if (part.empty()) break;
      const RowRecipe<T> recipe(row, part, constant);
      const Range mine = intersect({begin - index * rows, end - index * rows}, {0, rows});
      for_each_row(walk, x, mine, [&](int64_t number, const T* from) {
        T* to = y + number * outputs * row.block;
        for (int64_t i = 0; i < short_row; i += kCacheLine / sizeof(T)) {
          __builtin_prefetch(to + i + kAhead / sizeof(T));
          if (from != nullptr) __builtin_prefetch(from + i + kAhead / sizeof(T));
        }
        if (from != nullptr) return recipe.apply(from, to);
        std::fill(to + part.begin * row.block, to + part.end * row.block, constant);
      });
    }
  });
}

}  // namespace

void pad(const PadPlan& plan, const ConstView& x, uint64_t constant, const View& y,
         const Context& /*context*/) {
  with_width(size_of(x.dtype), [&]<class T>(T) {
    pad_rows(PadWalk(plan, y, x),
             element_count(x.shape) > 0 ? static_cast<const T*>(x.data) : nullptr,
             static_cast<T>(constant), static_cast<T*>(y.data));
  });
}

}  // namespace halfulp::cpu
