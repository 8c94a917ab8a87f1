#include "ops/pool/cpu/tiles/task.h"

#include <algorithm>

#include "core/dtype.h"
#include "core/layout.h"
#include "cpu/streaming.h"
#include "ops/pool/cpu/places.h"

namespace halfulp::cpu {
namespace {

void* data_of(const View* view) { return view != nullptr ? view->data : nullptr; }

// Such kernels must not stream their results past the caches. The stencils of a maximum of halves
// keep partial results there, and those of an average's gradient copy the results that repeat.
bool reads_its_results(const Gather& gather, PoolMethod method, DType dtype) {
  if (method == PoolMethod::kSweeps) return false;
  if (gather.kind == PoolKind::kMax) return !gather.backward && is_half(dtype);
  return gather.backward && std::ranges::any_of(gather.plan.axes, [](const PoolAxis& axis) {
           return axis.adaptive || axis.stride > 2;
         });
}

}  // namespace

TileTask::TileTask(const TileLayout& layout)
    : gather(layout.call.gather),
      lanes(layout.lanes),
      method(layout.method),
      dtype(layout.call.in.dtype),
      // Nothing writes through an operand that is at the source.
      data{static_cast<std::byte*>(const_cast<void*>(layout.call.in.data)),
           static_cast<std::byte*>(data_of(layout.call.out)),
           static_cast<std::byte*>(data_of(layout.call.winners))},
      indices(static_cast<int64_t*>(data_of(layout.call.indices))),
      spatial(layout.spatial) {
  if (indices != nullptr)
    index_of_winner = offset_of_each_winner(gather.plan, gather.plan.index_radix());
  // Prefetching from the L3 cache pays only where a vector is a whole line.
  prefetches = layout.elements * width(kIn) > (lanes >= 32 ? 1 << 22 : 3 << 23);
  // Forward, winners must have the strides of the results, which a buffer would change.
  is_large = (gather.backward || !has_winners()) &&
             is_worth_streaming(width(kOut) * element_count(layout.call.out->shape));
}

bool TileTask::is_usable_in_place(const PoolJob& job, Operand k) const {
  return data[k] != nullptr && job.has_adjacent_lanes(k, lanes);
}

Streaming TileTask::streaming(const PoolJob& job) const {
  if (!is_large) return Streaming::kNone;
  const bool in_place = is_usable_in_place(job, kOut);
  Loop<1> tile;
  for (int a = 0; a < 3; ++a) tile.push_back({job.block[a], {spatial[a][kOut]}});
  if (in_place) tile.push_back({job.lane_block, {1}});
  tile.merge();
  const Loop<1>::Axis run = tile.pop_back();
  if (run.stride[0] != 1 || width(kOut) * run.length < kShortestStream) return Streaming::kNone;
  if (!in_place) {  // A transposition streams only where each vector is a whole line.
    const bool has_lines =
        2 * lanes == kCacheLine && job.lane_block >= lanes && job.lane.stride[kOut] % lanes == 0;
    return has_lines ? Streaming::kFromBuffer : Streaming::kNone;
  }
  PoolLoop all;
  all.push_back(job.outer);
  all.push_back(job.group);
  for (int a = 0; a < 3; ++a) all.push_back({gather[a].result_count(), spatial[a]});
  all.push_back(job.lane);
  // The sweeps write a vector of planes at a time, which must then fill its lines.
  const bool fills_lines = method != PoolMethod::kSweeps || width(kOut) * lanes % kCacheLine == 0;
  const bool has_lines = fills_lines && 2 * job.lane_block % kCacheLine == 0 &&
                         is_in_whole_lines(all, kOut, data[kOut]);
  return has_lines && !reads_its_results(gather, method, dtype) ? Streaming::kInPlace
                                                                : Streaming::kFromBuffer;
}

}  // namespace halfulp::cpu
