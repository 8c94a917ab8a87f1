#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "core/loop.h"
#include "cpu/scratch.h"
#include "numeric/integer.h"

namespace halfulp::cpu {

// Brings the next tile into the cache, a few lines for each vector of this one. The processor's own
// prefetching falls behind once a kernel does more than a few instructions a line.
class Prefetcher {
  static constexpr int64_t kBurst = 8;  // Lines.
  static constexpr int64_t kUnit = 256;
  static constexpr int64_t kShortestRun = 512;  // Elements.

  struct Span {
    const std::byte* begin;
    const std::byte* end;
  };

 public:
  // Small enough for a kernel to keep in registers.
  class Cursor {
   public:
    [[gnu::always_inline]] void advance(int64_t vectors) {
      for (debt_ += vectors * rate_; debt_ >= kUnit; debt_ -= kUnit) {
        for (int64_t i = 0; i < kBurst; ++i) __builtin_prefetch(next_ + i * kCacheLine, 0, 2);
        next_ += kBurst * kCacheLine;
        if (next_ < span_->end) continue;
        next_ = (++span_)->begin;
        if (next_ == nullptr) debt_ = rate_ = 0;
      }
    }

   private:
    friend Prefetcher;

    const std::byte* next_ = nullptr;
    const Span* span_ = nullptr;
    int64_t rate_ = 0;  // Bursts for each vector, in units of 1 / kUnit, as is the debt.
    int64_t debt_ = 0;
  };

  void clear() {
    spans_.clear();
    bursts_ = 0;
  }

  // Adds one operand of a box of halves, if it has long contiguous runs.
  template <size_t kOperands>
  void add(Loop<kOperands> box, size_t operand, const uint16_t* corner) {
    Loop<1> own;
    for (int a = 0; a < box.rank(); ++a) own.push_back({box[a].length, {box[a].stride[operand]}});
    own.sort_by(0);
    own.merge();
    const Loop<1>::Axis run = own.pop_back();
    if (run.stride[0] != 1 || run.length < kShortestRun) return;
    own.for_each([&](const Loop<1>::Offsets& at) {
      const auto* begin = reinterpret_cast<const std::byte*>(corner + at[0]);
      spans_.push_back({begin, begin + 2 * run.length});
      bursts_ += ceil_div(2 * run.length, kBurst * kCacheLine);
    });
  }

  // Spreads what was added over so many vectors.
  Cursor start(int64_t vectors) {
    Cursor cursor;
    if (spans_.empty()) return cursor;
    spans_.push_back({nullptr, nullptr});
    cursor.span_ = spans_.data();
    cursor.next_ = spans_[0].begin;
    cursor.rate_ = ceil_div(bursts_ * kUnit, vectors);
    return cursor;
  }

 private:
  std::vector<Span> spans_;
  int64_t bursts_ = 0;
};

}  // namespace halfulp::cpu
