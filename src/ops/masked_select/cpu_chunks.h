#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <utility>
#include <vector>

#include "core/layout.h"
#include "core/loop.h"
#include "cpu/copy.h"
#include "cpu/parallel.h"
#include "cpu/scratch.h"
#include "numeric/integer.h"
#include "ops/masked_select/simd.h"

namespace halfulp::cpu {

inline int64_t plain_count(const uint8_t* mask, int64_t count) {
  return count - std::count(mask, mask + count, 0);
}

// The broadcast shape in row-major order, cut into chunks whose selected elements are counted, so
// that each thread knows where its own go.
class MaskChunks {
 public:
  // Elements of x along the last axis, or several rows of them if it is short, with their mask.
  struct Run {
    int64_t offset;  // In x.
    int64_t count;
    const uint8_t* mask;  // Contiguous, or one byte for all if the mask is uniform().
  };

  MaskChunks(const Dims& shape, const ConstView& x, const ConstView& mask,
             decltype(&plain_count) count)
      : loop_(shape, {broadcast_strides(x.shape, x.strides, shape),
                      broadcast_strides(mask.shape, mask.strides, shape)}),
        mask_(static_cast<const uint8_t*>(mask.data)) {
    loop_.merge();
    const int64_t row = loop_[loop_.rank() - 1].length;
    if (loop_.rank() > 1 && row > 0 && row < kShortestRow) short_row_ = loop_.pop_back();
    // Whole rows, and whole words of a mask of bits.
    const int64_t least = kLongestRun / (64 * short_row_.length) * 64;
    chunk_ = std::max(least, round_up(loop_.size() / kMostChunks, least));
    starts_.resize(ceil_div(loop_.size(), chunk_) + 1);
    parallel_for(
        std::ssize(starts_) - 1, chunk_ * short_row_.length, [&](int64_t begin, int64_t end) {
          for (int64_t chunk = begin; chunk < end; ++chunk) {
            int64_t selected = 0;
            for_each_run({chunk, chunk + 1}, [&](const Run& run) {
              selected += !uniform() ? count(run.mask, run.count) : *run.mask != 0 ? run.count : 0;
            });
            starts_[chunk + 1] = selected;
          }
        });
    std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
  }

  [[nodiscard]] int64_t selected() const { return starts_.back(); }
  [[nodiscard]] bool uniform() const {
    return short_row_.length == 1 && along().stride[kMask] == 0;
  }

  [[nodiscard]] int64_t x_step() const { return along().stride[kX]; }  // In a uniform run.

  // Whether x has a run's elements side by side.
  [[nodiscard]] bool is_contiguous() const { return is_contiguous(kX); }

  // Copies a run's elements, from x to where they are side by side, or back.
  template <class T>
  void pack(const T* from, int64_t count, T* to, size_t operand = kX) const {
    if (short_row_.length == 1) return copy_line(to, 1, from, along().stride[operand], count);
    copy(packing_of(operand, count), to, from, sizeof(T));
  }
  template <class T>
  void unpack(const T* from, int64_t count, T* to) const {
    if (short_row_.length == 1) return copy_line(to, along().stride[kX], from, 1, count);
    copy(reversed(packing_of(kX, count)), to, from, sizeof(T));
  }

  // Calls visit(chunks, their elements, the places of their selected ones) on each thread.
  template <class Visit>
  void share(const Visit& visit) const {
    parallel_for(std::ssize(starts_) - 1, chunk_ * short_row_.length,
                 [&](int64_t begin, int64_t end) {
                   const Range steps = steps_of({begin, end});
                   visit(Range{begin, end},
                         Range{steps.begin * short_row_.length, steps.end * short_row_.length},
                         Range{starts_[begin], starts_[end]});
                 });
  }

  template <class Visit>
  void for_each_run(Range chunks, const Visit& visit) const {
    const Range steps = steps_of(chunks);
    const int64_t most = kLongestRun / short_row_.length;
    Scratch scratch;
    loop_.for_each_run(steps.begin, steps.end, [&](Loop<2>::Offsets at, int64_t left) {
      if (uniform()) return visit(Run{at[kX], left, mask_ + at[kMask]});
      for (; left > 0; left -= most, loop_.advance(at, loop_.rank() - 1, most)) {
        Run run{at[kX], std::min(most, left) * short_row_.length, mask_ + at[kMask]};
        if (!is_contiguous(kMask)) {
          auto* packed = scratch.reserve<uint8_t>(run.count);
          pack(std::exchange(run.mask, packed), run.count, packed, kMask);
        }
        visit(run);
      }
    });
  }

 private:
  static constexpr size_t kX = 0;
  static constexpr size_t kMask = 1;
  static constexpr int64_t kShortestRow = 32;
  static constexpr int64_t kLongestRun = 1 << 14;
  static constexpr int64_t kMostChunks = 1024;

  [[nodiscard]] const Loop<2>::Axis& along() const { return loop_[loop_.rank() - 1]; }

  [[nodiscard]] bool is_contiguous(size_t operand) const {
    return short_row_.stride[operand] == 1 && along().stride[operand] == short_row_.length;
  }

  [[nodiscard]] CopyLoop packing_of(size_t operand, int64_t count) const {
    CopyLoop loop;
    loop.push_back({count / short_row_.length, {short_row_.length, along().stride[operand]}});
    loop.push_back({short_row_.length, {1, short_row_.stride[operand]}});
    return loop;
  }

  [[nodiscard]] Range steps_of(Range chunks) const {
    const auto end = std::min<Int128>(Int128{chunks.end} * chunk_, loop_.size());
    return {chunks.begin * chunk_, static_cast<int64_t>(end)};
  }

  Loop<2> loop_;                        // Each of its steps is one short row,
  Loop<2>::Axis short_row_{1, {1, 1}};  // which is one element if the last axis is long.
  const uint8_t* mask_;
  int64_t chunk_ = 0;  // In steps.
  std::vector<int64_t> starts_;
};

}  // namespace halfulp::cpu
