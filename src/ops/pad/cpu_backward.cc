#include <algorithm>
#include <array>
#include <span>
#include <vector>

#include "core/dtype.h"
#include "core/layout.h"
#include "cpu/parallel.h"
#include "cpu/run_summer.h"
#include "numeric/exact_sum.h"
#include "ops/pad/cpu_small.h"
#include "ops/pad/kernels.h"
#include "ops/pad/walk.h"

namespace halfulp::cpu {
namespace {

// Wider borders go to the reference kernel, because the list of their pieces would be too large.
constexpr int64_t kWidestListedBorder = 1 << 16;

// No border reads the positions that are at least this far from both ends of the axis.
int64_t border_width(const PadAxis& axis) {
  if (axis.mode == PadMode::kConstant) return 0;
  if (axis.mode == PadMode::kReplicate) return 1;
  return std::max({axis.before, axis.outputs - axis.length - axis.before, int64_t{0}}) + 1;
}

// A range of positions whose sums have the same form. The outputs that read a position are
// position + shift for each shift, and mirror - position for each mirror.
struct Piece {
  Range positions;
  std::vector<int64_t> shifts;
  std::vector<int64_t> mirrors;
};

Range unfolded(const PadAxis& axis) {
  return intersect({-axis.before, axis.outputs - axis.before}, {0, axis.length});
}

std::vector<Piece> pieces_of(const PadAxis& axis) {
  const Range quiet{border_width(axis), axis.length - border_width(axis)};
  std::vector<Piece> pieces;
  Piece next;
  for (int64_t position = 0; position < axis.length; position = pieces.back().positions.end) {
    const auto [straight, mirrored] = axis.readers(position);
    next.shifts.clear();
    next.mirrors.clear();
    for (int64_t i = 0; i < straight.count; ++i) next.shifts.push_back(straight[i] - position);
    for (int64_t i = 0; i < mirrored.count; ++i) next.mirrors.push_back(mirrored[i] + position);
    next.positions = {position, quiet.contains(position) ? quiet.end : position + 1};
    for (const int64_t change : {unfolded(axis).begin, unfolded(axis).end}) {
      if (change > position) next.positions.end = std::min(next.positions.end, change);
    }
    if (!pieces.empty() && pieces.back().shifts == next.shifts &&
        pieces.back().mirrors == next.mirrors) {
      pieces.back().positions.end = next.positions.end;
    } else {
      pieces.push_back(next);
    }
  }
  return pieces;
}

// Cuts a tile into boxes, one piece of each axis, within which all sums have the same form.
class BoxCutter {
 public:
  using Pieces = std::array<std::vector<Piece>, kMaxLoopRank>;

  BoxCutter(const PadWalk& walk, const Pieces& pieces, const SumTile& tile, RunSummer& summer,
            const void* dy, void* dx)
      : walk_(walk),
        pieces_(pieces),
        tile_(tile),
        summer_(summer),
        dy_(dy),
        dx_(dx),
        box_(tile.loop) {}

  // The terms from terms_[first] on are those that the axes before this one have chosen.
  [[gnu::noinline]] void cut(int axis, int64_t to, size_t first = 0) {
    const Range whole{tile_.begin[axis], tile_.begin[axis] + tile_.loop[axis].length};
    const bool is_last = axis == box_.rank() - 1;
    const auto descend = [&](Range positions, std::span<const int64_t> shifts,
                             std::span<const int64_t> mirrors) {
      positions = intersect(positions, whole);
      if (positions.empty()) return;
      const size_t end = terms_.size();
      const int64_t stride = box_[axis].stride[1];
      for (size_t i = first; i < end; ++i) {
        const auto [offset, mirrored] = terms_[i];
        for (const int64_t shift : shifts)
          terms_.push_back({offset + (positions.begin + shift) * stride, mirrored});
        for (const int64_t mirror : mirrors)
          terms_.push_back({offset + (mirror - positions.begin) * stride, mirrored | 1U << axis});
      }
      box_[axis].length = positions.size();
      const int64_t corner = to + (positions.begin - whole.begin) * box_[axis].stride[0];
      if (is_last) {
        summer_.sum(box_, dy_, std::span(terms_).subspan(end), dx_, corner);
      } else {
        cut(axis + 1, corner, end);
      }
      terms_.resize(end);
    };

    // Whole rows make the best vectors, so copy them first and then mend their ends. Where other
    // borders are narrow, doing the same makes fewer boxes.
    const PadAxis& padding = walk_.axes[axis];
    const bool mends =
        is_last || (padding.is_padded() && whole.size() >= 16 * border_width(padding));
    if (mends) descend(unfolded(padding), {&padding.before, 1}, {});
    auto piece =
        std::partition_point(pieces_[axis].begin(), pieces_[axis].end(),
                             [&](const Piece& p) { return p.positions.end <= whole.begin; });
    for (; piece != pieces_[axis].end() && piece->positions.begin < whole.end; ++piece) {
      const bool is_copy =
          piece->shifts.size() == 1 && piece->shifts[0] == padding.before && piece->mirrors.empty();
      if (mends && is_copy) continue;
      const Range all = intersect(piece->positions, whole);
      const int64_t step = has_long_rows_ && !piece->mirrors.empty() ? 1 : all.size();
      for (int64_t begin = all.begin; begin < all.end; begin += step)
        descend({begin, begin + step}, piece->shifts, piece->mirrors);
    }
  }

 private:
  const PadWalk& walk_;
  const Pieces& pieces_;
  const SumTile& tile_;
  RunSummer& summer_;
  const void* dy_;
  void* dx_;  // The corner of the tile.
  CopyLoop box_;
  // With long rows, a mirrored border is quicker summed in place, a position at a time, than
  // packed.
  bool has_long_rows_ =
      !walk_.axes[box_.rank() - 1].is_padded() && box_[box_.rank() - 1].length >= 64;
  std::vector<RunSummer::Term> terms_{{0}};
};

bool has_short_lists(const PadWalk& walk) {
  Int128 terms = 1;
  for (int a = 0; a < walk.loop.rank(); ++a) {
    const PadAxis& axis = walk.axes[a];
    if (border_width(axis) > kWidestListedBorder) return false;
    if (axis.period() != 0) {
      terms *=
          Int128{axis.mode == PadMode::kCircular ? 1 : 2} * ceil_div(axis.outputs, axis.period());
    } else {
      terms *=
          std::max({axis.readers(0)[0].count, axis.readers(axis.length - 1)[0].count, int64_t{1}});
    }
    if (terms > RunSummer::kMostTerms) return false;
  }
  return true;
}

// Prefetches the part of dy that lies over a tile, and the borders of dy that the tile touches.
void prefetch_terms(const PadWalk& walk, const ConstView& dy, const SumTile& tile,
                    Prefetcher& prefetcher) {
  CopyLoop box = tile.loop;
  int64_t offset = 0;
  for (int a = 0; a < box.rank(); ++a) {
    const PadAxis& axis = walk.axes[a];
    const int64_t end = tile.begin[a] + box[a].length;
    const Range outputs = intersect({tile.begin[a] == 0 ? 0 : tile.begin[a] + axis.before,
                                     end == axis.length ? axis.outputs : end + axis.before},
                                    {0, axis.outputs});
    if (outputs.empty()) return;
    box[a].length = outputs.size();
    offset += outputs.begin * box[a].stride[1];
  }
  const int width = size_of(dy.dtype);
  prefetcher.add(box, 1, static_cast<const std::byte*>(dy.data) + offset * width, width);
}

void vector_backward(const SumKernels& kernels, PadWalk walk, const ConstView& dy, const View& dx) {
  const int lanes = lane_axis(kernels, walk.loop);
  std::rotate(&walk.axes[lanes], &walk.axes[lanes] + 1, walk.axes.data() + walk.loop.rank());
  walk.loop.push_back(walk.loop.take(lanes));
  BoxCutter::Pieces pieces;
  for (int a = 0; a < walk.loop.rank(); ++a) pieces[a] = pieces_of(walk.axes[a]);
  sum_in_tiles(
      kernels, walk.loop, dx.data, element_count(dy.shape) / element_count(dx.shape) + 1,
      pieces[walk.loop.rank() - 1].size() == 1,
      [&](Prefetcher& prefetcher, const SumTile& tile) {
        prefetch_terms(walk, dy, tile, prefetcher);
      },
      [&](RunSummer& summer, const SumTile& tile, void* to) {
        BoxCutter(walk, pieces, tile, summer, dy.data, to).cut(0, 0);
      });
}

// Adds the readers in the order of the shape, whatever the layout.
template <class F>
[[gnu::noinline]] void add_readers(const PadPlan& plan, const ConstView& dy,
                                   const int64_t* position, int axis, int64_t offset, Sum<F>& sum) {
  if (axis == dy.shape.size()) return sum.add(static_cast<const BitsOf<F>*>(dy.data)[offset]);
  for (const Progression& readers : plan.axes[axis].readers(position[axis])) {
    for (int64_t i = 0; i < readers.count; ++i) {
      add_readers<F>(plan, dy, position, axis + 1, offset + readers[i] * dy.strides[axis], sum);
    }
  }
}

template <class F>
void sum_readers(const PadPlan& plan, const ConstView& dy, const int64_t* position, void* dx,
                 int64_t offset) {
  Sum<F> sum;
  if (element_count(dy.shape) > 0) add_readers<F>(plan, dy, position, 0, 0, sum);
  static_cast<BitsOf<F>*>(dx)[offset] = sum.round();
}

void reference_backward(const PadPlan& plan, const ConstView& dy, const View& dx) {
  // The operands are the position along each axis, and then dx.
  Loop<kMaxRank + 1> loop;
  for (int a = 0; a < dx.shape.size(); ++a) {
    Loop<kMaxRank + 1>::Axis axis{dx.shape[a], {}};
    axis.stride[a] = 1;
    axis.stride[kMaxRank] = dx.strides[a];
    loop.push_back(axis);
  }
  loop.sort_by(kMaxRank);
  const auto sum = with_format(dx.dtype, []<class F>(F) { return &sum_readers<F>; });
  parallel_for(loop.size(), kScalarCost, [&](int64_t begin, int64_t end) {
    loop.for_each(begin, end,
                  [&](const auto& at) { sum(plan, dy, at.data(), dx.data, at[kMaxRank]); });
  });
}

}  // namespace

void pad_backward(const PadPlan& plan, const ConstView& dy, const View& dx,
                  const Context& /*context*/) {
  const SumKernels* kernels = sum_kernels(dx.dtype);
  if (kernels != nullptr && element_count(dy.shape) > 0) {
    if (is_small_pad(plan) && try_small_pad_backward(plan, dy, dx)) return;
    const PadWalk walk(plan, dx, dy);
    if (has_short_lists(walk)) return vector_backward(*kernels, walk, dy, dx);
  }
  reference_backward(plan, dy, dx);
}

}  // namespace halfulp::cpu
