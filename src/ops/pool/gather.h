#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <numeric>

#include "numeric/integer.h"
#include "ops/pool/plan.h"

namespace halfulp {

// One axis of a pooling, seen in either direction as results that gather from sources. Forward,
// outputs gather from their windows. Backward, inputs gather from the outputs that read them.
class GatherAxis {
 public:
  // Within `results`, result i + period has the sources of result i, moved on by `shift`, with the
  // same divisors and tap numbers.
  struct Repetition {
    Range results;
    int64_t period;
    int64_t shift;
  };

  HALFULP_PORTABLE GatherAxis(const PoolAxis& axis, bool backward)
      : axis_(&axis), backward_(backward) {}

  [[nodiscard]] HALFULP_PORTABLE int64_t result_count() const {
    return backward_ ? axis_->length : axis_->outputs;
  }
  [[nodiscard]] HALFULP_PORTABLE int64_t source_count() const {
    return backward_ ? axis_->outputs : axis_->length;
  }

  [[nodiscard]] HALFULP_PORTABLE Progression sources(int64_t result) const {
    return backward_ ? axis_->readers(result) : axis_->window(result);
  }

  // The results from this one up to that have the same sources. There may be more.
  [[nodiscard]] int64_t same_sources_until(int64_t result) const {
    if (!backward_ || !axis_->adaptive) return result + 1;
    const Progression readers = sources(result);
    const int64_t next = readers[readers.count];
    const Progression first = axis_->window(readers.first);
    return std::min(first[first.count],
                    next < axis_->outputs ? axis_->window(next).first : axis_->length);
  }

  // No result has more sources.
  [[nodiscard]] int64_t most_sources() const {
    if (!backward_) return axis_->most_taps();
    if (axis_->adaptive) return most_hull(1);
    return std::min(axis_->outputs, ceil_div(most_hull(1), axis_->cover_step));
  }

  // A range, perhaps empty, that holds the sources of these results.
  [[nodiscard]] HALFULP_PORTABLE Range hull(Range results) const {
    const int64_t last = results.end - 1;
    if (axis_->adaptive) return {sources(results.begin).first, sources(last)[sources(last).count]};
    if (backward_) {
      const int64_t end = axis_->spanning(last).end;
      return {portable::min(axis_->spanning(results.begin).begin, end), end};
    }
    const auto start = [&](int64_t output) { return output * axis_->stride - axis_->before; };
    return intersect({start(results.begin), start(last) + axis_->extent()}, {0, axis_->length});
  }

  // No hull of so many results is longer.
  [[nodiscard]] int64_t most_hull(int64_t results) const {
    Int128 size = 0;
    if (axis_->adaptive) {
      size = Int128{results} * source_count() / result_count() + 2;
    } else if (backward_) {
      size = (results + axis_->extent() - 2) / axis_->stride + 1;
    } else {
      size = (results - 1) * axis_->stride + axis_->extent();
    }
    return static_cast<int64_t>(std::min<Int128>(size, source_count()));
  }

  [[nodiscard]] Repetition repetition() const {
    const PoolAxis& a = *axis_;
    if (a.adaptive) {
      const int64_t repeats = std::gcd(a.length, a.outputs);
      return {{0, result_count()}, result_count() / repeats, source_count() / repeats};
    }
    if (a.divided_length != 0) return {{}, 1, 1};
    const Range whole = intersect(  // The windows that are not clipped.
        {ceil_div(a.before, a.stride), floor_div(a.length + a.before - a.extent(), a.stride) + 1},
        {0, a.outputs});
    if (!backward_) return {whole, 1, a.stride};
    if (whole.empty()) return {{}, a.stride, 1};
    const Range only_in_whole{(whole.begin - 1) * a.stride - a.before + a.extent(),
                              whole.end * a.stride - a.before};
    return {intersect(only_in_whole, {0, a.length}), a.stride, 1};
  }

 private:
  const PoolAxis* axis_;
  bool backward_;
};

// A pooling in one direction.
struct Gather {
  const PoolPlan& plan;
  PoolKind kind;
  bool backward;

  GatherAxis operator[](int axis) const { return {plan.axes[axis], backward}; }
};

}  // namespace halfulp
