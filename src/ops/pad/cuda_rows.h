#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <optional>
#include <vector>

#include "cuda/chunks.h"
#include "ops/pad/plan.h"

// The geometry of the quick kernels: 32-bit positions and strides, and borders that fold only once.
namespace halfulp::cuda {

// The outputs from `begin` to `end` read position origin + step * output.
struct Stretch {
  int begin = 0;
  int end = 0;
  int origin = PadAxis::kConstant;
  int step = 0;

  [[nodiscard]] __device__ int source(int output) const { return origin + step * output; }

  // The outputs that read a position: the first, and how many.
  [[nodiscard]] __device__ Array<int, 2> readers(int position) const {
    if (step == 0) return {begin, position == origin ? end - begin : 0};
    const int output = (position - origin) * step;
    return {output, output >= begin && output < end ? 1 : 0};
  }
};

struct FoldedAxis {
  static constexpr int kStretches = 3;

  Divider results{};
  int result_stride = 0;
  int source_stride = 0;
  Array<Stretch, kStretches> stretches{};
  // The positions in this range have one reader, which is `before` further on.
  int quiet_begin = 0;
  int quiet_end = 0;
  int before = 0;

  // The position that an output reads, or PadAxis::kConstant.
  [[nodiscard]] __device__ int source(int output) const {
    const auto pick = [&](int Stretch::*field) {
      return output < stretches[0].end   ? stretches[0].*field
             : output < stretches[1].end ? stretches[1].*field
                                         : stretches[2].*field;
    };
    return pick(&Stretch::origin) + pick(&Stretch::step) * output;
  }
};

// A result's rows, for a source that is x or dy.
struct PadRows {
  RowChunks chunks;
  int rank = 0;
  Array<FoldedAxis, kMaxRank - 1> outer{};
  FoldedAxis row{};
};

namespace detail {

inline constexpr int64_t kLongestFoldedAxis = 1 << 29;

struct StridedPadAxis {
  PadAxis axis;
  int64_t results;
  int64_t result_stride;
  int64_t source_stride;
};

// In the result's order, with the axes that are not padded merged where they can be.
inline std::vector<StridedPadAxis> merged_axes(const PadPlan& plan, const ConstView& source,
                                               const View& result) {
  std::vector<StridedPadAxis> axes;
  for (int a = 0; a < result.shape.size(); ++a) {
    if (result.shape[a] == 1 && !plan.axes[a].is_padded()) continue;
    axes.push_back({plan.axes[a], result.shape[a], result.shape[a] == 1 ? 0 : result.strides[a],
                    source.shape[a] == 1 ? 0 : source.strides[a]});
  }
  if (axes.empty()) return {{{}, 1, 0, 0}};
  std::sort(axes.begin(), axes.end(),
            [](const auto& a, const auto& b) { return a.result_stride > b.result_stride; });
  for (size_t i = axes.size() - 1; i > 0; --i) {
    StridedPadAxis& outer = axes[i - 1];
    const StridedPadAxis inner = axes[i];
    const int64_t length = outer.results * inner.results;
    if (!outer.axis.is_padded() && !inner.axis.is_padded() && length <= kLongestFoldedAxis &&
        outer.source_stride == inner.results * inner.source_stride) {
      outer = {{length, length}, length, inner.result_stride, inner.source_stride};
      axes.erase(axes.begin() + static_cast<int64_t>(i));
    }
  }
  return axes;
}

inline std::optional<FoldedAxis> fold(const StridedPadAxis& strided) {
  const PadAxis& axis = strided.axis;
  if (std::max(axis.length, axis.outputs) > kLongestFoldedAxis) return std::nullopt;
  if (std::max(strided.result_stride, std::abs(strided.source_stride)) > INT32_MAX) {
    return std::nullopt;
  }
  FoldedAxis folded{Divider(strided.results), static_cast<int>(strided.result_stride),
                    static_cast<int>(strided.source_stride)};
  int output = 0;
  for (Stretch& stretch : folded.stretches) {
    stretch.begin = stretch.end = output;
    if (output == axis.outputs) continue;
    const Progression sources = axis.stretch(output);
    stretch.step = static_cast<int>(sources.step);
    stretch.origin = static_cast<int>(sources.first - sources.step * output);
    stretch.end = output = static_cast<int>(std::min(output + sources.count, axis.outputs));
  }
  if (output < axis.outputs) return std::nullopt;

  const int64_t after = axis.outputs - axis.length - axis.before;
  const int64_t border = axis.mode == PadMode::kConstant ? 0
                         : axis.mode == PadMode::kReplicate
                             ? 1
                             : std::max({axis.before, after, int64_t{0}}) + 1;
  const Range quiet =
      intersect({border, axis.length - border}, {-axis.before, axis.length + after});
  folded.quiet_begin = static_cast<int>(quiet.begin);
  folded.quiet_end = static_cast<int>(quiet.end);
  folded.before = static_cast<int>(axis.before);
  return folded;
}

}  // namespace detail

template <class T>
std::optional<PadRows> pad_rows(const PadPlan& plan, const ConstView& source, const View& result) {
  std::vector<detail::StridedPadAxis> axes = detail::merged_axes(plan, source, result);
  Loop<1> lengths;
  for (const auto& axis : axes) lengths.push_back({axis.results, {axis.result_stride}});
  const int row_axis = lengths.row_axis(kLanes / 2);
  const auto row = lengths.take(row_axis);
  PadRows rows{{lengths.size(), row.length, aligning(lengths, row, static_cast<T*>(result.data))}};
  for (int a = 0; a < std::ssize(axes); ++a) {
    const std::optional<FoldedAxis> folded = detail::fold(axes[a]);
    if (!folded) return std::nullopt;
    (a == row_axis ? rows.row : rows.outer[rows.rank++]) = *folded;
  }
  return rows.chunks.fits_int() ? std::optional(rows) : std::nullopt;
}

}  // namespace halfulp::cuda
