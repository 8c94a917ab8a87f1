#include "ops/pool/cpu/tiles/runner.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <optional>
#include <vector>

#include "core/dtype.h"
#include "cpu/copy.h"
#include "cpu/float_mode.h"
#include "cpu/parallel.h"
#include "ops/pool/cpu/places.h"
#include "ops/pool/cpu/tiles/jobs.h"
#include "ops/pool/cpu/tiles/stencils.h"
#include "ops/pool/cpu/tiles/sweeper.h"
#include "ops/pool/cpu/tiles/task.h"
#include "ops/pool/cpu/tiles/tile.h"

namespace halfulp::cpu {
namespace {

// One thread's share of the tiles.
class TileRunner {
 public:
  explicit TileRunner(const TileTask& task)
      : task_(task),
        stencils_(task.gather,
                  task.method == PoolMethod::kColumns ? std::optional(task.lanes) : std::nullopt) {
    if (task.method == PoolMethod::kSweeps) {
      sweeper_.emplace(task.gather, task.dtype, task.has_winners());
    } else if (is_half(task.dtype)) {
      mode_.emplace();
    }
    tile_.ahead = &prefetcher_;
    tile_.dtype = task.dtype;
  }

  void run(const PoolJob& job, int64_t index) {
    if (job_ != &job) start(job);
    prefetcher_.restart();
    if (task_.prefetches && index + 1 < job.tile_count()) prefetch(index + 1);
    locate(index);
    tile_.in = open(kIn);
    tile_.out = open(kOut);
    if (task_.has_winners()) tile_.winners = open(kWinners).as<uint16_t>();
    compute();
    close(kOut);
    if (task_.has_winners()) close(kWinners);
    if (task_.indices != nullptr) write_indices();
  }

 private:
  void start(const PoolJob& job) {
    job_ = &job;
    for (const Operand k : {kIn, kOut, kWinners}) in_place_[k] = task_.is_usable_in_place(job, k);
    if (task_.has_winners()) {
      const Operand dual = task_.gather.backward ? kIn : kOut;
      const bool alike = std::ranges::all_of(
          task_.spatial, [&](const auto& stride) { return stride[dual] == stride[kWinners]; });
      in_place_[dual] = in_place_[kWinners] = alike && in_place_[dual] && in_place_[kWinners];
    }
    const int64_t lanes = job.group_block * job.most_lanes();
    const Streaming streaming = task_.streaming(job);
    streams_ = streaming != Streaming::kNone;
    tile_.streams = streaming == Streaming::kInPlace;
    // A buffer that is there only for streaming has no padding between rows, so that the copy out
    // of it has long runs.
    const bool is_packed = in_place_[kOut] && streaming == Streaming::kFromBuffer;
    if (is_packed) in_place_[kOut] = false;
    for (const Operand k : {kIn, kOut, kWinners}) {
      if (k == kWinners && !task_.has_winners()) continue;
      int64_t size = k == kOut && is_packed ? lanes : round_up(lanes, task_.lanes);
      for (int a = 2; a >= 0; --a) {
        planes_[k].stride[a] = in_place_[k] ? task_.spatial[a][k] : size;
        size *= task_.at_source(k) ? task_.gather[a].most_hull(job.block[a]) : job.block[a];
      }
      if (in_place_[k]) continue;
      const int64_t bytes = size * task_.width(k);
      planes_[k].data = buffers_[k].reserve<std::byte>(bytes);
      // Kernels compute the lanes that no plane fills too. Zeros keep those on the fast path.
      const bool has_gaps = job.group_block > 1 || lanes < task_.lanes;
      if (has_gaps && task_.at_source(k)) std::memset(planes_[k].data, 0, bytes);
    }
  }

  void locate(int64_t index) {
    const PoolJob& job = *job_;
    const auto next = [&](int64_t count) { return std::exchange(index, index / count) % count; };
    for (int a = 2; a >= 0; --a) {
      const Range all = job.results[a];
      const int64_t begin = all.begin + next(ceil_div(all.size(), job.block[a])) * job.block[a];
      tile_.results[a] = {begin, std::min(begin + job.block[a], all.end)};
      tile_.sources[a] = task_.gather[a].hull(tile_.results[a]);
    }
    const int64_t lane = next(job.lane_blocks());
    const int64_t group = next(ceil_div(job.group.length, job.group_block)) * job.group_block;
    lanes_ = lane + 1 == job.lane_blocks() ? job.most_lanes() : job.lane_block;
    groups_ = std::min(job.group_block, job.group.length - group);
    tile_.lanes = std::max((groups_ - 1) * job.most_lanes() + lanes_, task_.lanes);
    for (size_t k = 0; k < kOperandCount; ++k) {
      offsets_[k] = index * job.outer.stride[k] + group * job.group.stride[k] +
                    lane * job.lane_block * job.lane.stride[k];
    }
  }

  void prefetch(int64_t index) {
    locate(index);
    for (const Operand k : {kIn, kOut, kWinners}) {
      // Forward, results are written in order, which the processor does best left alone.
      const bool helps = task_.at_source(k) || task_.gather.backward || !in_place_[k];
      if (task_.data[k] != nullptr && helps && !(k == kOut && streams_))
        prefetcher_.add(staging(k), 1, in_array(k), task_.width(k));
    }
  }

  [[nodiscard]] const std::array<Range, 3>& box_of(Operand k) const {
    return task_.at_source(k) ? tile_.sources : tile_.results;
  }

  // Where the tile starts in an array.
  [[nodiscard]] int64_t corner(Operand k) const {
    int64_t offset = offsets_[k];
    for (int a = 0; a < 3; ++a) {
      if (box_of(k)[a].empty()) return 0;
      offset += box_of(k)[a].begin * task_.spatial[a][k];
    }
    return offset;
  }

  [[nodiscard]] std::byte* in_array(Operand k) const {
    return task_.data[k] + corner(k) * task_.width(k);
  }

  // The copy of the tile from an array to its buffer.
  [[nodiscard]] CopyLoop staging(Operand k) const {
    CopyLoop loop;
    for (int a = 0; a < 3; ++a) {
      loop.push_back({box_of(k)[a].size(), {planes_[k].stride[a], task_.spatial[a][k]}});
    }
    loop.push_back({groups_, {job_->most_lanes(), job_->group.stride[k]}});
    loop.push_back({lanes_, {1, job_->lane.stride[k]}});
    return loop;
  }

  const AnyPlane& open(Operand k) {
    for (int a = 0; a < 3; ++a) planes_[k].origin[a] = box_of(k)[a].begin;
    if (in_place_[k]) {
      planes_[k].data = in_array(k);
    } else if (task_.at_source(k)) {
      copy(staging(k), planes_[k].data, in_array(k), task_.width(k), {&prefetcher_});
    }
    return planes_[k];
  }

  void close(Operand k) {
    if (in_place_[k] || task_.at_source(k) || task_.data[k] == nullptr) return;
    copy(reversed(staging(k)), in_array(k), planes_[k].data, task_.width(k),
         {&prefetcher_, streams_});
  }

  void compute() {
    if (sweeper_) return sweeper_->run(tile_);
    const Gather& gather = task_.gather;
    const StencilKernels& simd = *stencil_kernels(task_.dtype);
    const bool is_sum = gather.kind == PoolKind::kAverage;
    const PoolTile tile = tile_.in_halves();
    stencils_.prepare(tile);
    (is_sum ? simd.sum : gather.backward ? simd.max_backward : simd.max)(tile, stencils_, state_);
  }

  void write_indices() {
    const PoolPlan& plan = task_.gather.plan;
    const Plane<uint16_t>& winners = tile_.winners;
    Box results;
    for (int a = 0; a < 3; ++a) results[a] = {tile_.results[a].begin, tile_.results[a].size()};
    first_taps_.clear();
    first_taps_.reserve(results[0].count * results[1].count * results[2].count);
    for_each_in(results, [&](const Index3& at) {
      const Box window = window_of(plan, at);
      first_taps_.push_back(
          dot({window[0].first, window[1].first, window[2].first}, plan.index_radix()));
    });

    // The operands are the indices, the winners, first_taps_ and the lane's own position.
    Loop<4> loop;
    const Index3 in_list{results[1].count * results[2].count, results[2].count, 1};
    for (int a = 0; a < 3; ++a) {
      loop.push_back(
          {results[a].count, {task_.spatial[a][kIndices], winners.stride[a], in_list[a], 0}});
    }
    const auto add_planes = [&](int64_t count, const PoolLoop::Axis& axis, int64_t in_tile) {
      loop.push_back({count, {axis.stride[kIndices], in_tile, 0, axis.stride[kPosition]}});
    };
    add_planes(groups_, job_->group, job_->most_lanes());
    add_planes(lanes_, job_->lane, 1);
    loop.sort_by(0);
    loop.merge();
    const Loop<4>::Axis row = loop.pop_back();
    int64_t* indices = task_.indices + corner(kIndices);
    loop.for_each([&](const Loop<4>::Offsets& at) {
      const int64_t* index_of_winner = task_.index_of_winner.data();
      const uint16_t* winner = winners.data + at[1];
      const int64_t* first_tap = first_taps_.data() + at[2];
      int64_t* index = indices + at[0];
      const int64_t position = offsets_[kPosition] + at[3];
      const auto [length, step] = row;
      if (step == Loop<4>::Offsets{1, 1, 0, 0}) {  // The row runs along channels.
        const int64_t first = position + *first_tap;
        for (int64_t i = 0; i < length; ++i) index[i] = first + index_of_winner[winner[i]];
        return;
      }
      for (int64_t i = 0; i < length; ++i) {
        index[i * step[0]] =
            position + i * step[3] + first_tap[i * step[2]] + index_of_winner[winner[i * step[1]]];
      }
    });
  }

  const TileTask& task_;
  std::optional<RoundUpward> mode_;
  Stencils stencils_;
  std::optional<Sweeper> sweeper_;
  Scratch state_;
  Prefetcher prefetcher_;
  std::vector<int64_t> first_taps_;

  const PoolJob* job_ = nullptr;
  bool streams_ = false;
  std::array<bool, 3> in_place_{};
  std::array<Scratch, 3> buffers_;
  std::array<AnyPlane, 3> planes_;

  PoolTile tile_{};
  PoolLoop::Offsets offsets_{};  // Where the tile's first plane is in each array.
  int64_t groups_ = 0;
  int64_t lanes_ = 0;
};

}  // namespace

void pool_in_tiles(const PoolCall& call, PoolMethod method, const PoolMachine& machine) {
  const TileLayout layout(call, method, machine);
  const TileTask task(layout);
  const std::vector<PoolJob>& jobs = layout.jobs;
  const int64_t cost = layout.cost;
  const int64_t threads = layout.threads;
  // Jobs differ in size, so each run takes a part of each. Runs have several tiles, because a
  // run's first tile is not prefetched.
  const int64_t runs =
      std::min<int64_t>(runs_for(cost), threads * ceil_div(jobs[0].tile_count(), 8 * threads));
  parallel_for(runs, cost, [&](int64_t begin, int64_t end) {
    TileRunner runner(task);
    for (const PoolJob& job : jobs) {
      const int64_t tiles = job.tile_count();
      for (int64_t i = tiles * begin / runs; i < tiles * end / runs; ++i) runner.run(job, i);
    }
  });
}

}  // namespace halfulp::cpu
