#pragma once

#include <array>

#include "cpu/reduce/strip.h"
#include "ops/norm/cpu/simd.h"

// The passes that add up rows and columns. A product of two floats is exact in a double.
HALFULP_BEGIN_SIMD
namespace norms {

using namespace halfulp::norm;
using reduce::Tile;

HWY_INLINE DoubleLanes per_row_or_zero(const Strip& strip, const double* values) {
  return values == nullptr ? double_lanes(0) : strip.per_row(values);
}

// dy times the weight, which is widened only once if it does not vary along the strip.
class WeightedGradient {
 public:
  HWY_INLINE explicit WeightedGradient(const Strip& strip)
      : dy_(strip[kDy]),
        weight_(strip[kWeight]),
        same_(weight_.data != nullptr && weight_.stride == 0 ? weight_.doubles(0)
                                                             : double_lanes(1)) {}

  HWY_INLINE void prefetch(int64_t step) const { dy_.prefetch(step); }
  HWY_INLINE DoubleLanes operator[](int64_t step) const {
    DoubleLanes g = dy_.doubles(step);
    if (weight_.stride != 0) {
      g = g * weight_.doubles(step);
    } else if (weight_.data != nullptr) {
      g = g * same_;
    }
    return {g[0], g[1], g[2], g[3]};
  }

 private:
  Stream dy_;
  Stream weight_;
  DoubleLanes same_;
};

inline void sum(const Tile& tile, const RowSums& sums) {
  const double* shifts = sums.shift;
  for (Strip strip(tile); strip.next();) {
    const Stream x = strip[kX];
    DoubleLanes d_sum = double_lanes(0);
    DoubleLanes dd_sum = d_sum;
    for (int64_t i = 0; i < strip.steps(); ++i) {
      x.prefetch(i);
      DoubleLanes d = x.doubles(i);
      if (HWY_UNLIKELY(shifts != nullptr)) d = d - strip.per_row(shifts);
      d_sum += d;
      dd_sum = multiply_add(d, d, dd_sum);
    }
    strip.add(0, d_sum);
    strip.add(1, dd_sum);
  }
}

inline void sum_with_gradient(const Tile& tile, const RowSums& sums) {
  const double* shifts = sums.shift;
  const double* gradient_shifts = sums.gradient_shift;
  for (Strip strip(tile); strip.next();) {
    const Stream x = strip[kX];
    const WeightedGradient g(strip);
    std::array<DoubleLanes, 5> totals;
    unrolled<5>([&](int k) HALFULP_INLINE { totals[k] = double_lanes(0); });
    for (int64_t i = 0; i < strip.steps(); ++i) {
      x.prefetch(i);
      g.prefetch(i);
      DoubleLanes h = g[i];
      if (HWY_UNLIKELY(gradient_shifts != nullptr)) h = h - strip.per_row(gradient_shifts);
      totals[2] += h;
      totals[4] = multiply_add(h, h, totals[4]);
      DoubleLanes d = x.doubles(i);
      if (HWY_UNLIKELY(shifts != nullptr)) d = d - strip.per_row(shifts);
      totals[0] += d;
      totals[1] = multiply_add(d, d, totals[1]);
      totals[3] = multiply_add(h, d, totals[3]);
    }
    unrolled<5>([&](int k) HALFULP_INLINE { strip.add(k, totals[k]); });
  }
}

// x - shift as a head of 26 bits, so that a product of two heads is exact, and a rounded tail.
struct Split {
  HWY_INLINE Split(Doubles x, Doubles shift) {
    whole = hn::Sub(x, shift);
    head = hn::And(whole, hn::BitCast(kF64, hn::Set(kU64, ~uint64_t{0} << 27)));
    // Knuth's TwoSum gives what the subtraction has rounded away.
    const Doubles shift_part = hn::Sub(x, whole);
    const Doubles x_part = hn::Add(whole, shift_part);
    tail = hn::Add(hn::Sub(whole, head), hn::Add(hn::Sub(x, x_part), hn::Sub(shift_part, shift)));
  }

  Doubles whole, head, tail;
};

// Adding and subtracting `anchor`, which is four times the sum of the terms' sizes, rounds a term
// to a multiple of half the anchor's ulp. Those multiples add up exactly in any order, and each
// leaves an exact remainder (Rump, Ogita and Oishi, Accurate floating-point summation, 2008).
struct SplitSum {
  HWY_INLINE void add(Doubles term, Doubles anchor) {
    const Doubles multiple = hn::Sub(hn::Add(term, anchor), anchor);
    high = hn::Add(high, multiple);
    add_small(hn::Sub(term, multiple));
  }

  HWY_INLINE void add_small(Doubles term) {
    low = hn::Add(low, term);
    low_size = hn::Add(low_size, hn::Abs(term));
  }

  Doubles high, low, low_size;
};

inline void refine(const Tile& tile, const RowSums& sums, bool is_gradient,
                   const double* first_size, const double* second_size) {
  const bool are_floats = sums.shift == nullptr && sums.gradient_shift == nullptr &&
                          tile.operands[kWeight].data == nullptr;
  for (Strip strip(tile); strip.next();) {
    const Stream x = strip[kX];
    const WeightedGradient gradient(strip);
    const DoubleLanes first_anchor = strip.per_row(first_size) * double_lanes(4);
    const DoubleLanes second_anchor = strip.per_row(second_size) * double_lanes(4);
    const Doubles zero = hn::Zero(kF64);
    std::array<std::array<SplitSum, 4>, 2> totals;
    unrolled<8>([&](int k) HALFULP_INLINE { totals[k / 4][k % 4] = {zero, zero, zero}; });
    for (int64_t i = 0; are_floats && i < strip.steps(); ++i) {
      const DoubleLanes d = x.doubles(i);
      const DoubleLanes f = is_gradient ? gradient[i] : d;
      unrolled<4>([&](int k) HALFULP_INLINE {
        totals[0][k].add(f[k], first_anchor[k]);
        totals[1][k].add(hn::Mul(f[k], d[k]), second_anchor[k]);
      });
    }
    for (int64_t i = 0; !are_floats && i < strip.steps(); ++i) {
      const DoubleLanes values = x.doubles(i);
      const DoubleLanes g = is_gradient ? gradient[i] : values;
      const DoubleLanes shift = per_row_or_zero(strip, sums.shift);
      const DoubleLanes gradient_shift = per_row_or_zero(strip, sums.gradient_shift);
      unrolled<4>([&](int k) HALFULP_INLINE {
        const Split d(values[k], shift[k]);
        const Split f = is_gradient ? Split(g[k], gradient_shift[k]) : d;
        totals[0][k].add(f.head, first_anchor[k]);
        totals[0][k].add_small(f.tail);
        totals[1][k].add(hn::Mul(f.head, d.head), second_anchor[k]);
        totals[1][k].add_small(hn::Mul(f.head, d.tail));
        totals[1][k].add_small(hn::Mul(f.tail, d.whole));
      });
    }
    unrolled<2>([&](int j) HALFULP_INLINE {
      const std::array<SplitSum, 4>& it = totals[j];
      strip.add(3 * j, {it[0].high, it[1].high, it[2].high, it[3].high});
      strip.add(3 * j + 1, {it[0].low, it[1].low, it[2].low, it[3].low});
      strip.add(3 * j + 2, {it[0].low_size, it[1].low_size, it[2].low_size, it[3].low_size});
    });
  }
}

inline void sum_columns(const Tile& tile) {
  for (Strip strip(tile); strip.next();) {
    const Stream x = strip[kX];
    const Stream dy = strip[kDy];
    const Stream shift = strip[kLineShift];
    const Stream slope = strip[kLineSlope];
    const Stream offset = strip[kLineOffset];
    std::array<DoubleLanes, 4> totals;
    unrolled<4>([&](int k) HALFULP_INLINE { totals[k] = double_lanes(0); });
    for (int64_t i = 0; i < strip.steps(); ++i) {
      x.prefetch(i);
      dy.prefetch(i);
      DoubleLanes d = x.doubles(i);
      if (HWY_UNLIKELY(shift.data != nullptr)) d = d - shift.float64s(i);
      const DoubleLanes g = dy.doubles(i);
      const DoubleLanes term = g * multiply_add(d, slope.float64s(i), offset.float64s(i));
      totals[0] += g;
      totals[1] = multiply_add(g, g, totals[1]);
      totals[2] += term;
      totals[3] = multiply_add(term, term, totals[3]);
    }
    unrolled<4>([&](int k) HALFULP_INLINE { strip.add(k, totals[k]); });
  }
}

inline void sum_dy(const Tile& tile) {
  for (Strip strip(tile); strip.next();) {
    const Stream dy = strip[kDy];
    DoubleLanes total = double_lanes(0);
    DoubleLanes size = total;
    for (int64_t i = 0; i < strip.steps(); ++i) {
      dy.prefetch(i);
      const DoubleLanes g = dy.doubles(i);
      total += g;
      size += absolute(g);
    }
    strip.add(0, total);
    strip.add(1, size);
  }
}

}  // namespace norms
HALFULP_END_SIMD
