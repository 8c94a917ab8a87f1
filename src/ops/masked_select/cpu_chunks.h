#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>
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

// `count` elements that are `step` apart, side by side.
template <class T>
const T* contiguous(const T* data, int64_t step, int64_t count, Scratch& scratch) {
  if (step == 1 || count == 0) return data;
  T* packed = scratch.reserve<T>(count);
  copy_line(packed, 1, data, step, count);
  return packed;
}

// The broadcast shape in row-major order, cut into chunks whose selected elements are counted, so
// that each thread knows where its own go.
class MaskChunks {
 public:
  // Elements of x along the last axis, with their mask.
  struct Run {
    int64_t offset;  // In x.
    int64_t count;
    const uint8_t* mask;  // Contiguous, or one byte for all if the mask is uniform().
  };

  MaskChunks(const Dims& shape, const ConstView& x, const ConstView& mask,
             decltype(&plain_count) count)
      : loop_(shape, {broadcast_strides(x.shape, x.strides, shape),
                      broadcast_strides(mask.shape, mask.strides, shape)}),
        mask_(static_cast<const uint8_t*>(mask.data)),
        chunk_(std::max(kLongestRun, round_up(loop_.size() / kMostChunks, kLongestRun))) {
    loop_.merge();
    starts_.resize(ceil_div(loop_.size(), chunk_) + 1);
    parallel_for(std::ssize(starts_) - 1, chunk_, [&](int64_t begin, int64_t end) {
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
  [[nodiscard]] int64_t x_step() const { return loop_[loop_.rank() - 1].stride[0]; }
  [[nodiscard]] bool uniform() const { return loop_[loop_.rank() - 1].stride[1] == 0; }

  // Calls visit(chunks, their elements, the places of their selected ones) on each thread.
  template <class Visit>
  void share(const Visit& visit) const {
    parallel_for(std::ssize(starts_) - 1, chunk_, [&](int64_t begin, int64_t end) {
      visit(Range{begin, end}, elements_of({begin, end}), Range{starts_[begin], starts_[end]});
    });
  }

  template <class Visit>
  void for_each_run(Range chunks, const Visit& visit) const {
    const int64_t mask_step = loop_[loop_.rank() - 1].stride[1];
    const Range elements = elements_of(chunks);
    Scratch scratch;
    loop_.for_each_run(
        elements.begin, elements.end, [&](const Loop<2>::Offsets& at, int64_t count) {
          if (uniform()) return visit(Run{at[0], count, mask_ + at[1]});
          for (int64_t done = 0; done < count; done += kLongestRun) {
            const int64_t part = std::min(kLongestRun, count - done);
            visit(Run{at[0] + done * x_step(), part,
                      contiguous(mask_ + at[1] + done * mask_step, mask_step, part, scratch)});
          }
        });
  }

 private:
  static constexpr int64_t kLongestRun = 1 << 14;
  static constexpr int64_t kMostChunks = 1024;

  [[nodiscard]] Range elements_of(Range chunks) const {
    const auto end = std::min<Int128>(Int128{chunks.end} * chunk_, loop_.size());
    return {chunks.begin * chunk_, static_cast<int64_t>(end)};
  }

  Loop<2> loop_;
  const uint8_t* mask_;
  int64_t chunk_;
  std::vector<int64_t> starts_;
};

}  // namespace halfulp::cpu
