#include "cpu/product/matrix.h"

#include <algorithm>
#include <cstring>
#include <optional>

#include "core/dtype.h"
#include "cpu/copy.h"

namespace halfulp::cpu {
namespace {

using Side = Matrix::Side;

Side::Offsets project(const Point& point, size_t factor, bool has_coordinates) {
  Side::Offsets projected{point[factor]};
  for (size_t i = 0; has_coordinates && i < Contraction::kCoordinates; ++i) {
    projected[1 + i] = point[Contraction::kFirstCoordinate + i];
  }
  return projected;
}

// More axes can merge once the other arrays are left out.
Side project(const Axes& axes, size_t factor, bool has_coordinates) {
  Side side;
  for (int i = 0; i < axes.rank(); ++i) {
    side.push_back({axes[i].length, project(axes[i].stride, factor, has_coordinates)});
  }
  side.merge();
  return side;
}

const Side::Axis& innermost(const Side& side) { return side[side.rank() - 1]; }

// About the cycles that 1000 elements take when they are read in runs along this side.
int64_t cost_along(const Side& side) {
  const Side::Axis& run = innermost(side);
  const int64_t stride = run.stride[0];
  const int64_t copying = stride == 1 ? 0 : stride == 0 ? 100 : stride == 2 ? 400 : 1000;
  return copying + 12000 / run.length;
}

// The offset of a range's first point, if the whole range lies in one run of the innermost axis.
std::optional<int64_t> offset_of_run(const Side& side, Range range) {
  if (side.rank() == 1) return range.begin * side[0].stride[0];
  if (range.begin % innermost(side).length + range.size() > innermost(side).length) return {};
  return side.at(range.begin)[0];
}

template <size_t kBytes>
void copy_in_pieces(std::byte* to, const std::byte* from, size_t bytes) {
  for (size_t done = 0; done + kBytes < bytes; done += kBytes) {
    std::memcpy(to + done, from + done, kBytes);
    asm("");  // Or the loop becomes a call, which takes longer than a short run does.
  }
  std::memcpy(to + bytes - kBytes, from + bytes - kBytes, kBytes);
}

template <class T>
[[gnu::always_inline]] inline void copy_run(T* __restrict to, const T* from, int64_t stride,
                                            int64_t count) {
  const size_t bytes = count * sizeof(T);
  auto* to_bytes = reinterpret_cast<std::byte*>(to);
  const auto* from_bytes = reinterpret_cast<const std::byte*>(from);
  if (stride == 1 && bytes >= 32) {
    copy_in_pieces<32>(to_bytes, from_bytes, bytes);
  } else if (stride == 1 && bytes >= 8) {
    copy_in_pieces<8>(to_bytes, from_bytes, bytes);
  } else if (stride == 2) {
    for (int64_t i = 0; i < count; ++i) to[i] = from[2 * i];
  } else if (stride == 0) {
    std::fill_n(to, count, *from);
  } else {
#pragma GCC unroll 4
    for (int64_t i = 0; i < count; ++i) to[i] = from[i * stride];
  }
}

template <class T>
void copy_rectangle(const CopyLoop::Axis& rows, const CopyLoop::Axis& columns, T* to,
                    const T* from) {
  // Below this, planning a vector copy takes longer than it saves.
  constexpr int64_t kWorthPlanning = 128;
  if (rows.length * columns.length >= kWorthPlanning) {
    CopyLoop loop;
    loop.push_back(rows);
    loop.push_back(columns);
    return copy(loop, to, from, sizeof(T));
  }
  const auto& [outer, inner] =
      rows.length < columns.length ? std::tie(rows, columns) : std::tie(columns, rows);
  for (int64_t i = 0; i < outer.length; ++i, to += outer.stride[0], from += outer.stride[1]) {
    for (int64_t j = 0; j < inner.length; ++j) to[j * inner.stride[0]] = from[j * inner.stride[1]];
  }
}

// Copies between a block of one array and a buffer, a rectangle of runs at a time.
template <bool kToBuffer>
void copy_block(const Block& block, size_t array, int width, void* to, const void* from,
                int64_t stride) {
  const auto runs_of = [&](const Axes& axes) {
    Loop<1> runs;
    for (int i = 0; i < axes.rank(); ++i) runs.push_back({axes[i].length, {axes[i].stride[array]}});
    runs.merge();
    return runs;
  };
  const auto ordered = [](int64_t in_array, int64_t in_buffer) {
    return kToBuffer ? CopyLoop::Offsets{in_buffer, in_array}
                     : CopyLoop::Offsets{in_array, in_buffer};
  };
  const Loop<1> rows = runs_of(block.row_axes);
  const Loop<1> columns = runs_of(block.column_axes);
  const CopyLoop::Offsets row_step = ordered(rows[rows.rank() - 1].stride[0], stride);
  const CopyLoop::Offsets column_step = ordered(columns[columns.rank() - 1].stride[0], 1);
  with_width(width, [&]<class T>(T) {
    int64_t row = 0;
    rows.for_each_run(block.rows.begin, block.rows.end, [&](auto first_row, int64_t height) {
      int64_t place = row * stride;
      columns.for_each_run(block.columns.begin, block.columns.end, [&](auto first, int64_t count) {
        const CopyLoop::Offsets at = ordered(block.origin[array] + first_row[0] + first[0], place);
        copy_rectangle({height, row_step}, {count, column_step}, static_cast<T*>(to) + at[0],
                       static_cast<const T*>(from) + at[1]);
        place += count;
      });
      row += height;
    });
  });
}

}  // namespace

Matrix::Matrix(const Contraction& product, size_t factor, const Axes& lines, const Axes& terms)
    : data_(product.factors[factor]),
      width_(size_of(product.dtype)),
      factor_(factor),
      has_coordinates_(product.has_coordinates && factor == product.windowed),
      extents_(product.extents),
      lines_(project(lines, factor, has_coordinates_)),
      terms_(project(terms, factor, has_coordinates_)) {
  is_along_terms = cost_along(terms_) <= cost_along(lines_);
}

bool Matrix::is_plain() const {
  return !has_coordinates_ && lines_.rank() == 1 && terms_.rank() == 1 &&
         (is_along_terms ? terms_ : lines_)[0].stride[0] == 1;
}

// Clang 14 instantiates this only if it is defined before the generic lambdas that call it.
template <class T>
void Matrix::gather(const Side::Offsets& origin, const Side& along, Range run_range,
                    const Side& across, Range across_range, T* to, Scratch& scratch) const {
  struct Run {
    Side::Offsets first;
    int64_t count;
  };
  const Side::Axis step = innermost(along);
  Run* const runs = scratch.reserve<Run>(run_range.size() / step.length + 2);
  Run* runs_end = runs;
  along.for_each_run(run_range.begin, run_range.end, [&](Side::Offsets first, int64_t count) {
    for (size_t i = 0; i < first.size(); ++i) first[i] += origin[i];
    *runs_end++ = {first, count};
  });

  const T* const data = static_cast<const T*>(data_);
  const int64_t stride = step.stride[0];
  if (!has_coordinates_) {
    return across.for_each(across_range.begin, across_range.end, [&](const Side::Offsets& at) {
      for (const Run* run = runs; run != runs_end; to += run++->count) {
        copy_run(to, data + at[0] + run->first[0], stride, run->count);
      }
    });
  }

  // At most one coordinate moves along a run. The other two are the same for all its elements.
  const size_t moving = step.stride[1] != 0 ? 1 : step.stride[2] != 0 ? 2 : 3;
  const size_t second = moving % 3 + 1;
  const size_t third = second % 3 + 1;
  const int64_t pace = step.stride[moving];
  const std::array<uint64_t, 3> extents{static_cast<uint64_t>(extents_[moving - 1]),
                                        static_cast<uint64_t>(extents_[second - 1]),
                                        static_cast<uint64_t>(extents_[third - 1])};
  across.for_each(across_range.begin, across_range.end, [&](const Side::Offsets& at) {
    for (const Run* run = runs; run != runs_end; to += run++->count) {
      const auto coordinate = [&](size_t i) {
        return static_cast<uint64_t>(at[i] + run->first[i]);
      };
      const uint64_t start = coordinate(moving);
      if (coordinate(second) >= extents[1] || coordinate(third) >= extents[2] ||
          (pace == 0 && start >= extents[0])) {
        std::fill_n(to, run->count, 0);
        continue;
      }
      int64_t begin = 0;
      int64_t end = run->count;
      while (begin < end && start + begin * pace >= extents[0]) to[begin++] = 0;
      while (begin < end && start + (end - 1) * pace >= extents[0]) to[--end] = 0;
      if (begin == end) continue;
      copy_run(to + begin, data + (at[0] + run->first[0] + begin * stride), stride, end - begin);
    }
  });
}

Strip Matrix::read(const Point& origin, Range lines, Range terms, Scratch& memory) const {
  const Side& along = is_along_terms ? terms_ : lines_;
  const Side& across = is_along_terms ? lines_ : terms_;
  const Range along_range = is_along_terms ? terms : lines;
  const Range across_range = is_along_terms ? lines : terms;
  if (!has_coordinates_ && innermost(along).stride[0] == 1) {
    const std::optional<int64_t> first = offset_of_run(along, along_range);
    const std::optional<int64_t> second = offset_of_run(across, across_range);
    if (first && second) {
      return {static_cast<const std::byte*>(data_) + (origin[factor_] + *first + *second) * width_,
              lines.size(), terms.size(), innermost(across).stride[0], is_along_terms};
    }
  }
  return with_width(width_, [&]<class T>(T) -> Strip {
    T* copy = memory.reserve<T>(lines.size() * terms.size());
    gather(project(origin, factor_, has_coordinates_), along, along_range, across, across_range,
           copy, Workspace::of_this_thread().runs);
    return {copy, lines.size(), terms.size(), along_range.size(), is_along_terms};
  });
}

Strip Matrix::read_lines(const Point& origin, Range lines, Range terms, Scratch& memory) const {
  if (is_along_terms) return read(origin, lines, terms, memory);
  constexpr int64_t kTermsAtOnce = 64;  // This many stay in the cache between the two copies.
  const int64_t stride =
      round_up(terms.size(), 64) + 32;  // An odd number of lines avoids aliasing.
  auto* to = memory.reserve<std::byte>(lines.size() * stride * width_);
  for (int64_t first = terms.begin; first < terms.end; first += kTermsAtOnce) {
    const Strip strip = read(origin, lines, {first, std::min(first + kTermsAtOnce, terms.end)},
                             Workspace::of_this_thread().gathered);
    CopyLoop loop;
    loop.push_back({strip.lines, {stride, 1}});
    loop.push_back({strip.terms, {1, strip.stride}});
    copy(loop, to + (first - terms.begin) * width_, strip.data, width_);
  }
  return {to, lines.size(), terms.size(), stride, true};
}

void Matrix::for_each_strip(const Point& origin, Range lines,
                            FunctionRef<void(const Strip&, int64_t)> visit) const {
  constexpr int64_t kShortestRun = 12;
  const Side::Axis step = innermost(terms_);
  const int64_t line_stride = innermost(lines_).stride[0];
  const std::optional<int64_t> first_line = offset_of_run(lines_, lines);
  if (!first_line || step.length < kShortestRun || (line_stride != 1 && step.stride[0] != 1)) {
    return visit(read(origin, lines, {0, terms_.size()}, Workspace::of_this_thread().gathered), 0);
  }
  const Side::Offsets start = project(origin, factor_, has_coordinates_);
  int64_t term = 0;
  terms_.for_each_run(0, terms_.size(), [&](const Side::Offsets& at, int64_t count) {
    Range inside{0, count};
    for (size_t i = 1; has_coordinates_ && i < at.size(); ++i) {
      const int64_t coordinate = start[i] + at[i];
      const auto is_outside = [&](int64_t k) {
        return !Range{0, extents_[i - 1]}.contains(coordinate + k * step.stride[i]);
      };
      while (!inside.empty() && is_outside(inside.begin)) ++inside.begin;
      while (!inside.empty() && is_outside(inside.end - 1)) --inside.end;
    }
    if (inside.begin > 0) visit({nullptr, lines.size(), inside.begin, 0, false}, term);
    if (!inside.empty()) {
      const int64_t offset = start[0] + *first_line + at[0] + inside.begin * step.stride[0];
      visit({static_cast<const std::byte*>(data_) + offset * width_, lines.size(), inside.size(),
             line_stride == 1 ? step.stride[0] : line_stride, line_stride != 1},
            term + inside.begin);
    }
    if (inside.end < count)
      visit({nullptr, lines.size(), count - inside.end, 0, false}, term + inside.end);
    term += count;
  });
}

void load_addends(const Contraction& product, const Block& block, void* to, int64_t stride) {
  copy_block<true>(block, Contraction::kAddend, size_of(product.dtype), to, product.addend, stride);
}

void store_results(const Contraction& product, const Block& block, const void* from,
                   int64_t stride) {
  copy_block<false>(block, Contraction::kResult, size_of(product.dtype), product.result, from,
                    stride);
}

}  // namespace halfulp::cpu
