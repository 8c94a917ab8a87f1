#pragma once

#include <algorithm>
#include <cstdint>

#include "cpu/scratch.h"
#include "cpu/simd/bounds.h"
#include "cpu/simd/half.h"
#include "cpu/simd/sum.h"
#include "cpu/simd/vector.h"
#include "ops/pool/cpu_sweeps.h"
#include "ops/pool/cpu_tile.h"
#include "ops/pool/element.h"

// Pooling kernels that reduce one axis at a time, so that a large window does not cost its area.
//
// A reduction has a State, an associative combine(earlier, later), lift() from a source, and
// finish() into a result.
HALFULP_BEGIN_SIMD

template <class State>
struct Line {
  State* data;
  int64_t step;

  HWY_INLINE State& operator[](int64_t i) const { return data[i * step]; }
};

// Reduces the sources of each result along a line.
//
// To slide, it keeps the reductions from each source up to a point `middle`, and one that runs on
// from there; a window is one of the first and the second. When a window starts past `middle`, its
// end becomes the new one. Nothing is ever subtracted, so infinities and rounding stay local.
template <class Reduction, class State = typename Reduction::State>
HWY_NOINLINE void reduce_line(const Sweep& sweep, Line<State> in, Line<State> out, State* tails) {
  int64_t result = 0;
  if (!sweep.slides) {
    for (const Progression& sources : sweep.reach) {
      State all = sources.count > 0 ? in[sources.first] : Reduction::nothing();
      for (int64_t i = 1; i < sources.count; ++i) all = Reduction::combine(all, in[sources[i]]);
      out[result++] = all;
    }
    return;
  }
  int64_t middle = 0;
  int64_t next = 0;
  State running = Reduction::nothing();
  for (const Progression& sources : sweep.reach) {
    const int64_t end = sources.first + sources.count;
    if (sources.first >= middle) {
      middle = next = end;
      State tail = tails[end - 1] = in[end - 1];
      for (int64_t i = end - 2; i >= sources.first; --i) {
        tails[i] = tail = Reduction::combine(in[i], tail);
      }
    }
    for (; next < end; ++next) {
      running = next == middle ? in[next] : Reduction::combine(running, in[next]);
    }
    out[result++] =
        next == middle ? tails[sources.first] : Reduction::combine(tails[sources.first], running);
  }
}

template <class Reduction>
HWY_INLINE void sweep_tile(const Reduction& reduction, const PoolTile& tile, const Sweeps& sweeps,
                           Scratch& scratch) {
  using State = typename Reduction::State;
  const Index3 in{tile.sources[0].size(), tile.sources[1].size(), tile.sources[2].size()};
  const Index3 out{tile.results[0].size(), tile.results[1].size(), tile.results[2].size()};
  const int64_t longest = std::max({in[0], in[1], in[2], out[0], out[1]});
  const bool is_flat = in[0] == 1 && out[0] == 1 && sweeps[0].reach[0].count == 1;
  // An odd pitch keeps a column from falling into a few sets of the cache.
  const int64_t pitch = out[2] | 1;
  const int64_t slice = (out[1] * out[2]) | 1;
  State* line = scratch.reserve<State>(2 * longest + in[1] * pitch + (is_flat ? 0 : in[0] * slice));
  State* tails = line + longest;
  State* rows = tails + longest;
  State* slices = rows + in[1] * pitch;

  const auto tags = [&](auto which, const Index3& at) HALFULP_INLINE {
    return Index3{(sweeps[0].*which)[at[0]], (sweeps[1].*which)[at[1]], (sweeps[2].*which)[at[2]]};
  };
  cover_with_vectors(tile.lanes, [&](int64_t lane) {
    const auto finish_along = [&](int axis, Index3 at, Line<State> from) {
      reduce_line<Reduction>(sweeps[axis], from, {line, 1}, tails);
      for (at[axis] = 0; at[axis] < out[axis]; ++at[axis]) {
        store(reduction.finish(line[at[axis]], tags(&Sweep::result_tags, at), at, lane),
              tile.out.data + dot(at, tile.out.stride) + lane);
      }
    };
    for (int64_t d = 0; d < in[0]; ++d) {
      for (int64_t h = 0; h < in[1]; ++h) {
        for (int64_t w = 0; w < in[2]; ++w) {
          line[w] = reduction.lift(tile.in.data + dot({d, h, w}, tile.in.stride) + lane,
                                   tags(&Sweep::source_tags, {d, h, w}));
        }
        reduce_line<Reduction>(sweeps[2], {line, 1}, {rows + h * pitch, 1}, tails);
      }
      for (int64_t w = 0; w < out[2]; ++w) {
        if (is_flat) {
          finish_along(1, {0, 0, w}, {rows + w, pitch});
        } else {
          reduce_line<Reduction>(sweeps[1], {rows + w, pitch}, {slices + d * slice + w, out[2]},
                                 tails);
        }
      }
    }
    for (int64_t i = 0; i < out[1] * out[2] && !is_flat; ++i) {
      finish_along(0, {0, i / out[2], i % out[2]}, {slices + i, slice});
    }
  });
}

HWY_INLINE Index3 result_position(const PoolTile& tile, const Index3& in_tile) {
  return {tile.results[0].begin + in_tile[0], tile.results[1].begin + in_tile[1],
          tile.results[2].begin + in_tile[2]};
}

template <class F>
struct SumReduction {
  using State = Bounds<double>;

  const Gather& gather;
  const PoolTile& tile;
  // Backward, terms are brought to this divisor. Away from the edges they have it already, so
  // their sums stay exact.
  int64_t common_divisor;

  static HWY_INLINE State nothing() { return State::zero(); }

  static HWY_INLINE State combine(State earlier, const State& later) {
    earlier.add(later);
    return earlier;
  }

  HWY_INLINE State lift(const uint16_t* source, const Index3& factors) const {
    State term = State::zero();
    term.add(load_widened<F>(source));
    const int64_t divisor = factors[0] * factors[1] * factors[2];
    if (divisor != common_divisor) {
      term.multiply(static_cast<double>(common_divisor));
      term.divide(static_cast<double>(divisor));
    }
    return term;
  }

  [[nodiscard]] HWY_INLINE Halves finish(State sum, const Index3& factors, const Index3& at,
                                         int64_t first_lane) const {
    sum.divide(static_cast<double>(factors[0] * factors[1] * factors[2]));
    return settle<F>(sum, [&](int lane) { return exactly(at, first_lane + lane); });
  }

  [[nodiscard]] HWY_NOINLINE uint16_t exactly(const Index3& at, int64_t lane) const {
    const Index3 position = result_position(tile, at);
    if (!gather.backward) return average_at<F>(gather.plan, tile.in.shifted(lane), position);
    if (!share_a_divisor(gather.plan, readers_of(gather.plan, position))) {
      count_slow_path(SlowPath::kRationalSum);
    }
    return average_gradient_at<F>(gather.plan, tile.in.shifted(lane), position);
  }
};

template <class F>
void sum_by_sweeps(const Gather& gather, const PoolTile& tile, const Sweeps& sweeps,
                   Scratch& scratch) {
  int64_t common_divisor = 1;
  for (const PoolAxis& axis : gather.plan.axes) {
    if (gather.backward) common_divisor *= axis.largest_divisor();
  }
  sweep_tile(SumReduction<F>{gather, tile, common_divisor}, tile, sweeps, scratch);
}

// Turns bits into integers in the order of the numbers, with -0 as -1 just below +0, and back.
HWY_INLINE Keys flip_negatives(Keys x) {
  return hn::Xor(x, as_signed(hn::ShiftRight<1>(as_bits(hn::ShiftRight<15>(x)))));
}

template <class F>
struct MaxReduction {
  using State = Keys;

  static HWY_INLINE State nothing() { return hn::Set(kI16, INT16_MIN); }
  static HWY_INLINE State combine(State earlier, State later) { return hn::Max(earlier, later); }

  static HWY_INLINE State lift(const uint16_t* source, const Index3& /*tags*/) {
    return flip_negatives(as_signed(with_canonical_nan<F>(load(source))));
  }

  static HWY_INLINE Halves finish(State most, const Index3& /*tags*/, const Index3& /*at*/,
                                  int64_t /*lane*/) {
    return as_bits(flip_negatives(most));
  }
};

template <class F>
struct WinnerReduction {
  struct State {
    Keys most;
    Halves code;
  };

  const PoolTile& tile;

  static HWY_INLINE Halves code_of(const Index3& tags) {
    return splat(static_cast<uint16_t>(tags[0] + tags[1] + tags[2]));
  }

  static HWY_INLINE State nothing() { return {MaxReduction<F>::nothing(), hn::Zero(kU16)}; }

  static HWY_INLINE State combine(const State& earlier, const State& later) {
    // +0 raises the value above -0, but does not win.
    const Keys to_beat = hn::IfThenZeroElse(hn::Eq(earlier.most, hn::Set(kI16, -1)), earlier.most);
    return {hn::Max(earlier.most, later.most),
            hn::IfThenElse(greater(later.most, to_beat), later.code, earlier.code)};
  }

  static HWY_INLINE State lift(const uint16_t* source, const Index3& tags) {
    return {MaxReduction<F>::lift(source, tags), code_of(tags)};
  }

  [[nodiscard]] HWY_INLINE Halves finish(const State& best, const Index3& tags, const Index3& at,
                                         int64_t lane) const {
    store(hn::Sub(best.code, code_of(tags)),
          tile.winners.data + dot(at, tile.winners.stride) + lane);
    return MaxReduction<F>::finish(best.most, tags, at, lane);
  }
};

template <class F>
void max_by_sweeps(const Gather& /*gather*/, const PoolTile& tile, const Sweeps& sweeps,
                   Scratch& scratch) {
  if (tile.winners.data == nullptr) return sweep_tile(MaxReduction<F>{}, tile, sweeps, scratch);
  sweep_tile(WinnerReduction<F>{tile}, tile, sweeps, scratch);
}

HALFULP_END_SIMD
