#include "core/dtype.h"
#include "cuda/bounds.h"
#include "cuda/chunks.h"
#include "numeric/exact_sum.h"
#include "ops/frame/kernels.h"

namespace halfulp::cuda {
namespace {

template <class T>
struct Copy {
  Chunks<2> chunks;
  T* to;
  const T* from;

  __device__ void operator()(int64_t number) const {
    const auto chunk = chunks[number];
    chunks.store(chunk, chunks.load(chunk, 1, from), to);
  }
};

// Position hop * block + phase of dx is tap phase + k * hop of frame block - k, for each k. So the
// backward pass takes dx's axis as two, along both of which dy has a stride.
enum Operand : size_t { kDx, kDy, kBlock, kPhase, kOperands };

template <class F>
struct OverlapAdd {
  Chunks<kOperands> chunks;
  FramePlan plan;
  int64_t length;
  BitsOf<F>* dx;
  const BitsOf<F>* dy;
  int64_t dy_step;  // From one k to the next.
  int64_t most_terms = ceil_div(plan.frame_length, plan.hop);
  int64_t whole_blocks = length / plan.hop;
  int64_t last_phases = length % plan.hop;

  using Chunk = Chunks<kOperands>::Chunk;

  __device__ void operator()(int64_t number) const {
    Chunk chunk = chunks[number];
    chunk.lanes &= within(chunk, kBlock, 0, whole_blocks) | within(chunk, kPhase, 0, last_phases);
    if (chunk.lanes == 0) return;
    const auto exactly = [&](int lane) {
      const auto at = [&](Operand k) { return chunk.at[k] + lane * chunks.step(k); };
      return sum_at(at(kDy), at(kBlock), at(kPhase));
    };
    if constexpr (Half<F>) {
      chunks.store(chunk, bound(chunk).settle(chunk.lanes, exactly), dx);
    } else {
      dx[chunk.at[kDx]] = exactly(0);
    }
  }

  // The lanes whose block or phase, plus a shift, is in [0, limit).
  [[nodiscard]] __device__ Lanes within(const Chunk& chunk, Operand operand, int64_t shift,
                                        int64_t limit) const {
    const int64_t first = chunk.at[operand] + shift;
    if (chunks.step(operand) != 0) return lanes_within(first, limit);
    return first >= 0 && first < limit ? kAllLanes : 0;
  }

  [[nodiscard]] __device__ Rounded bound(const Chunk& chunk) const {
    const int64_t block = chunk.at[kBlock];
    const Range terms = intersect(
        {block - plan.frames + 1, block + (kLanes - 1) * chunks.step(kBlock) + 1}, {0, most_terms});
    Bounds<F> sums;
#pragma unroll 1
    for (int64_t k = terms.begin; k < terms.end; ++k) {
      const Lanes lanes = chunk.lanes & within(chunk, kBlock, -k, plan.frames) &
                          within(chunk, kPhase, k * plan.hop, plan.frame_length);
      sums.add(load(dy + chunk.at[kDy] + k * dy_step, chunks.step(kDy), lanes));
    }
    return sums.round();
  }

  [[gnu::noinline, nodiscard]] __device__ BitsOf<F> sum_at(int64_t dy_offset, int64_t block,
                                                           int64_t phase) const {
    const Range frames = plan.frames_at(block * plan.hop + phase);
    Sum<F> sum;
#pragma unroll 1
    for (int64_t frame = frames.begin; frame < frames.end; ++frame) {
      sum.add(dy[dy_offset + (block - frame) * dy_step]);
    }
    return sum.round();
  }
};

}  // namespace

void frame(const FramePlan& plan, const ConstView& x, const View& y, const Context& context) {
  const Queue queue("frame", x.device, context);
  const Dims x_strides = broadcast_strides(x.shape, x.strides, x.shape);
  Dims strides = y.shape;
  for (int axis = 0; axis < x.shape.size(); ++axis) strides[plan.in_y(axis)] = x_strides[axis];
  strides[plan.frame_axis] = plan.hop * x_strides[plan.axis];
  strides[plan.tap_axis] = x_strides[plan.axis];
  with_width(size_of(x.dtype), [&]<class T>(T) {
    auto* to = static_cast<T*>(y.data);
    const auto chunks = Chunks<2>::for_result({y.shape, {y.strides, strides}}, to);
    queue.for_each(chunks.count(), Copy<T>{chunks, to, static_cast<const T*>(x.data)});
  });
}

void frame_backward(const FramePlan& plan, const ConstView& dy, const View& dx,
                    const Context& context) {
  const Queue queue("frame", dx.device, context);
  const Dims dy_strides = broadcast_strides(dy.shape, dy.strides, dy.shape);
  const int64_t length = dx.shape[plan.axis];
  const int64_t stride = length == 1 ? 0 : dx.strides[plan.axis];
  Loop<kOperands> loop;
  for (int axis = 0; axis < dx.shape.size(); ++axis) {
    if (axis == plan.axis) continue;
    loop.push_back({dx.shape[axis], {dx.strides[axis], dy_strides[plan.in_y(axis)], 0, 0}});
  }
  loop.push_back(
      {ceil_div(length, plan.hop), {plan.hop * stride, dy_strides[plan.frame_axis], 1, 0}});
  loop.push_back({plan.hop, {stride, dy_strides[plan.tap_axis], 0, 1}});
  const int64_t dy_step = plan.hop * dy_strides[plan.tap_axis] - dy_strides[plan.frame_axis];
  with_format(dx.dtype, [&]<class F>(F) {
    auto* result = static_cast<BitsOf<F>*>(dx.data);
    const auto chunks =
        Half<F> ? Chunks<kOperands>::for_result(loop, result) : Chunks<kOperands>::elements(loop);
    queue.for_each(chunks.count(), OverlapAdd<F>{chunks, plan, length, result,
                                                 static_cast<const BitsOf<F>*>(dy.data), dy_step});
  });
}

}  // namespace halfulp::cuda
