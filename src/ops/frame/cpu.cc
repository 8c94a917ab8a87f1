#include <algorithm>
#include <vector>

#include "core/dtype.h"
#include "core/loop.h"
#include "cpu/copy.h"
#include "cpu/parallel.h"
#include "cpu/run_summer.h"
#include "numeric/exact_sum.h"
#include "ops/frame/kernels.h"

namespace halfulp::cpu {
namespace {

// Over the axes that x and y have in common. The operands are x, y, and one for the caller.
Loop<3> other_axes(const FramePlan& plan, const ConstView& x, const ConstView& y) {
  Loop<3> loop;
  for (int a = 0; a < x.shape.size(); ++a) {
    if (a == plan.axis || x.shape[a] == 1) continue;
    loop.push_back({x.shape[a], {x.strides[a], y.strides[plan.in_y(a)], 0}});
  }
  return loop;
}

// Seen as hops of `hop` phases each, the element at (hop h, phase p) is the sum over j of tap
// p + j * hop of frame h - j. The range of j changes only in the first and last few hops, and at
// one phase, so the gradient is a few boxes of like sums.
class OverlapAdd {
 public:
  OverlapAdd(const SumKernels& kernels, const FramePlan& plan, const ConstView& dy, const View& dx)
      : kernels_(kernels), plan_(plan), dy_(dy), dx_(dx) {}

  void run(Range hops, int64_t phases) const {
    enum Role : uint8_t { kOther, kHop, kPhase };
    const int64_t stride = dx_.strides[plan_.axis];
    Loop<3> all = other_axes(plan_, dx_, dy_);
    all.push_back({hops.size(), {plan_.hop * stride, dy_.strides[plan_.frame_axis], kHop}});
    all.push_back({phases, {stride, dy_.strides[plan_.tap_axis], kPhase}});
    all.sort_by(0);
    const auto without_roles = [&] {
      CopyLoop loop;
      for (int a = 0; a < all.rank(); ++a)
        loop.push_back({all[a].length, {all[a].stride[0], all[a].stride[1]}});
      return loop;
    };
    all.push_back(all.take(lane_axis(kernels_, without_roles())));
    std::array<int, 3> axis_of{};
    for (int a = 0; a < all.rank(); ++a) axis_of[all[a].stride[2]] = a;

    sum_in_tiles(
        kernels_, without_roles(),
        static_cast<std::byte*>(dx_.data) + hops.begin * plan_.hop * stride * kernels_.width,
        ceil_div(plan_.frame_length, plan_.hop), false,
        [&](Prefetcher& prefetcher, const SumTile& tile) {
          prefetch_terms(prefetcher, tile, hops.begin, axis_of[kHop], axis_of[kPhase]);
        },
        [&](RunSummer& summer, const SumTile& tile, void* to) {
          fill(summer, tile, to, hops.begin, axis_of[kHop], axis_of[kPhase]);
        });
  }

 private:
  // The frames that start in the tile, at the taps of its phases.
  void prefetch_terms(Prefetcher& prefetcher, const SumTile& tile, int64_t first_hop, int hop_axis,
                      int phase_axis) const {
    CopyLoop box = tile.loop;
    const int64_t phases = box[phase_axis].length;
    box[hop_axis].length =
        std::min(box[hop_axis].length, plan_.frames - first_hop - tile.begin[hop_axis]);
    if (box[hop_axis].length <= 0) return;
    const int64_t first = tile.offsets[1] + first_hop * box[hop_axis].stride[1];
    for (int64_t tap = 0; tap + tile.begin[phase_axis] < plan_.frame_length; tap += plan_.hop) {
      box[phase_axis].length = std::min(phases, plan_.frame_length - tap - tile.begin[phase_axis]);
      const int64_t bytes = (first + tap * box[phase_axis].stride[1]) * kernels_.width;
      prefetcher.add(box, 1, static_cast<const std::byte*>(dy_.data) + bytes, kernels_.width);
    }
  }

  void fill(RunSummer& summer, const SumTile& tile, void* to, int64_t first_hop, int hop_axis,
            int phase_axis) const {
    const auto range_of = [&](int axis, int64_t start) {
      return Range{start + tile.begin[axis], start + tile.begin[axis] + tile.loop[axis].length};
    };
    const Range hops = range_of(hop_axis, first_hop);
    const Range phases = range_of(phase_axis, 0);
    const int64_t frame_stride = tile.loop[hop_axis].stride[1];
    const int64_t tap_stride = tile.loop[phase_axis].stride[1];
    const int64_t split = plan_.frame_length % plan_.hop;
    std::vector<RunSummer::Term> terms;
    CopyLoop box = tile.loop;
    for (const Range part :
         {intersect(phases, {0, split}), intersect(phases, {split, plan_.hop})}) {
      const int64_t depth = ceil_div(plan_.frame_length - part.begin, plan_.hop);
      const Range steady{depth - 1, plan_.frames};
      for (int64_t hop = hops.begin; hop < hops.end && !part.empty(); hop += box[hop_axis].length) {
        box[hop_axis].length = steady.contains(hop) ? std::min(steady.end, hops.end) - hop : 1;
        box[phase_axis].length = part.size();
        CopyLoop::Offsets at{0, tile.offsets[1] + first_hop * frame_stride};
        box.advance(at, hop_axis, hop - hops.begin);
        box.advance(at, phase_axis, part.begin - phases.begin);
        terms.clear();
        const Range steps = intersect({hop - plan_.frames + 1, hop + 1}, {0, depth});
        for (int64_t j = steps.begin; j < steps.end; ++j) {
          terms.push_back({at[1] + j * (plan_.hop * tap_stride - frame_stride)});
        }
        summer.sum(box, dy_.data, terms, to, at[0]);
      }
    }
  }

  const SumKernels& kernels_;
  const FramePlan& plan_;
  const ConstView& dy_;
  const View& dx_;
};

template <class F>
void plain_backward(const FramePlan& plan, const ConstView& dy, const View& dx) {
  Loop<3> loop = other_axes(plan, dx, dy);
  loop.push_back({dx.shape[plan.axis], {dx.strides[plan.axis], 0, 1}});
  loop.sort_by(0);
  const int64_t cost = kScalarCost * ceil_div(plan.frame_length, plan.hop);
  parallel_for(loop.size(), cost, [&](int64_t begin, int64_t end) {
    loop.for_each(begin, end, [&](const Loop<3>::Offsets& at) {
      const auto* terms = static_cast<const BitsOf<F>*>(dy.data) + at[1];
      const Range frames = plan.frames_at(at[2]);
      Sum<F> sum;
      for (int64_t frame = frames.begin; frame < frames.end; ++frame) {
        const int64_t tap = at[2] - frame * plan.hop;
        sum.add(terms[frame * dy.strides[plan.frame_axis] + tap * dy.strides[plan.tap_axis]]);
      }
      static_cast<BitsOf<F>*>(dx.data)[at[0]] = sum.round();
    });
  });
}

}  // namespace

// The frames are a strided view of x, so this is one copy.
void frame(const FramePlan& plan, const ConstView& x, const View& y, const Context& /*context*/) {
  Dims strides = y.strides;
  for (int a = 0; a < x.shape.size(); ++a) strides[plan.in_y(a)] = x.strides[a];
  strides[plan.frame_axis] = plan.hop * x.strides[plan.axis];
  strides[plan.tap_axis] = x.strides[plan.axis];
  parallel_copy(CopyLoop(y.shape, {y.strides, strides}), y.data, x.data, size_of(x.dtype));
}

void frame_backward(const FramePlan& plan, const ConstView& dy, const View& dx,
                    const Context& /*context*/) {
  const SumKernels* kernels = sum_kernels(dx.dtype);
  if (kernels == nullptr || ceil_div(plan.frame_length, plan.hop) > RunSummer::kMostTerms) {
    return with_format(dx.dtype, [&]<class F>(F) { plain_backward<F>(plan, dy, dx); });
  }
  const int64_t length = dx.shape[plan.axis];
  const int64_t whole_hops = length / plan.hop;
  const OverlapAdd add(*kernels, plan, dy, dx);
  add.run({0, whole_hops}, plan.hop);
  add.run({whole_hops, whole_hops + 1}, length % plan.hop);
}

}  // namespace halfulp::cpu
