#include "cpu/run_summer.h"

#include <algorithm>

#include "cpu/parallel.h"
#include "cpu/scratch.h"
#include "numeric/integer.h"

namespace halfulp::cpu {

void RunSummer::sum(CopyLoop box, const uint16_t* from, std::span<const int64_t> offsets,
                    uint16_t* to, size_t mirrored) {
  if (mirrored > 0) {
    const CopyLoop::Axis line = box.pop_back();
    return box.for_each([&](const CopyLoop::Offsets& at) {
      enqueue(from + at[1], offsets, to + at[0], line, mirrored);
    });
  }
  box.merge();
  const CopyLoop::Axis row = box[box.rank() - 1];
  const bool long_rows = row.stride[0] == 1 && row.length >= kernels_.lanes;
  if (long_rows && (row.stride[1] == 1 || offsets.empty())) {
    box.pop_back();
    const auto take_steps = [&] {
      const CopyLoop::Axis axis = box.rank() > 0 ? box.pop_back() : CopyLoop::Axis{1, {}};
      return Steps{axis.length, offsets.empty() ? 0 : axis.stride[1], axis.stride[0]};
    };
    const Steps inner = take_steps();
    const Steps outer = take_steps();
    const Terms terms(offsets);
    box.for_each([&](const CopyLoop::Offsets& at) {
      kernels_.sum_rows(terms, {from + (offsets.empty() ? 0 : at[1]), to + at[0], row.length, inner,
                                outer, &ahead});
    });
  } else if (long_rows && row.stride[1] == 0) {  // A broadcast: each row is one sum.
    box.pop_back();
    const uint16_t* known = nullptr;
    uint16_t value = 0;
    box.for_each([&](const CopyLoop::Offsets& at) {
      if (known != from + at[1]) {
        known = from + at[1];
        enqueue(known, offsets, &value, {1, {}});
        flush();
      }
      std::fill_n(to + at[0], row.length, value);
    });
  } else if (long_rows &&
             offsets.size() == 1) {  // Each is nearly a copy, and can be mended in place.
    copy(box, to, from + offsets[0], 2);
    for (int a = 0; a < box.rank(); ++a) box[a].stride[1] = box[a].stride[0];
    sum(box, to, std::array<int64_t, 1>{}, to);
  } else {
    const CopyLoop::Axis line = box.take(box.row_axis(kernels_.lanes));
    box.for_each(
        [&](const CopyLoop::Offsets& at) { enqueue(from + at[1], offsets, to + at[0], line); });
  }
}

void RunSummer::enqueue(const uint16_t* from, std::span<const int64_t> offsets, uint16_t* to,
                        const CopyLoop::Axis& line, size_t mirrored) {
  while (term_offsets_.size() < offsets.size()) {
    term_offsets_.push_back(std::ssize(terms_));
    terms_.resize(terms_.size() + kQueueLength);
  }
  const auto [to_step, from_step] = line.stride;
  for (int64_t done = 0; done < line.length;) {
    const int64_t count = std::min(line.length - done, kQueueLength - waiting_);
    for (size_t j = 0; j < offsets.size(); ++j) {
      const int64_t step = j + mirrored < offsets.size() ? from_step : -from_step;
      const uint16_t* term = from + offsets[j] + done * step;
      uint16_t* queued = &terms_[j * kQueueLength + waiting_];
      for (int64_t i = 0; i < count; ++i) queued[i] = term[i * step];
    }
    uint16_t** results = &results_[waiting_];
    for (int64_t i = 0; i < count; ++i) results[i] = to + (done + i) * to_step;
    most_terms_ = std::max(most_terms_, offsets.size());
    waiting_ += count;
    done += count;
    if (waiting_ == kQueueLength) flush();
  }
}

void RunSummer::flush() {
  if (waiting_ == 0) return;
  alignas(kCacheLine) std::array<uint16_t, kQueueLength> sums;
  kernels_.sum_rows(Terms(std::span(term_offsets_).first(most_terms_)),
                    {terms_.empty() ? sums.data() : terms_.data(),
                     sums.data(),
                     round_up(waiting_, kernels_.lanes),
                     {1, 0, 0},
                     {1, 0, 0},
                     &ahead});
  for (int64_t i = 0; i < waiting_; ++i) *results_[i] = sums[i];
  std::fill_n(terms_.begin(), most_terms_ * kQueueLength, 0);
  waiting_ = 0;
  most_terms_ = 0;
}

int lane_axis(const SumKernels& kernels, const CopyLoop& loop) {
  const int axis = loop.fastest_axis(1);
  return loop[axis].stride[1] == 1 && loop[axis].length >= kernels.lanes ? axis : loop.rank() - 1;
}

void sum_in_tiles(const SumKernels& kernels, const CopyLoop& loop, uint16_t* result,
                  int64_t terms_each, FunctionRef<void(Prefetcher&, const SumTile&)> prefetch_terms,
                  FunctionRef<void(RunSummer&, const SumTile&, uint16_t*)> fill) {
  constexpr int64_t kTileElements = 3 << 14;
  if (loop.size() == 0) return;
  const Tiling tiles(loop, kTileElements);
  const bool in_place =
      loop.fastest_axis(0) == loop.rank() - 1 || loop[loop.rank() - 1].length == 1;
  parallel_for(tiles.count(), tiles.tile_size() * terms_each, [&](int64_t begin, int64_t end) {
    RunSummer summer(kernels);
    Scratch scratch;
    for (int64_t i = begin; i < end; ++i) {
      summer.ahead.restart();
      if (i + 1 < end) prefetch_terms(summer.ahead, tiles[i + 1]);
      SumTile tile = tiles[i];
      uint16_t* corner = result + tile.offsets[0];
      if (in_place) {
        fill(summer, tile, corner);
        summer.flush();
        continue;
      }
      const CopyLoop to_buffer = packing(tile.loop, 0);
      for (int a = 0; a < loop.rank(); ++a) tile.loop[a].stride[0] = to_buffer[a].stride[0];
      auto* buffer = scratch.reserve<uint16_t>(tiles.tile_size());
      fill(summer, tile, buffer);
      summer.flush();
      copy(reversed(to_buffer), corner, buffer, 2);
    }
  });
}

}  // namespace halfulp::cpu
