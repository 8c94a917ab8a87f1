#pragma once

#include <array>

#include "ops/norm/cpu/simd.h"
#include "ops/norm/cpu/simd_sweeps.h"

// The passes that add up rows and columns. F is the format of x and dy. A product of two floats is
// exact in a double.
HALFULP_BEGIN_SIMD
namespace norms {

using namespace halfulp::norm;
using reduce::Tile;

// dy times the weight, less the gradient's shift, with one rounding.
template <class F>
class ShiftedGradient {
 public:
  HWY_INLINE ShiftedGradient(const Strip& strip, const Sweep& sweep, const double* shifts)
      : sweep_(sweep),
        dy_(strip[kDy]),
        weight_(strip[kWeight]),
        same_(weight_.data == nullptr ? pair_of(1) : sweep.at(weight_, 0)),
        negated_shift_(pair_of(0) - sweep.per_row(shifts)) {}

  HWY_INLINE Pair operator[](int64_t step) const {
    sweep_.prefetch<F>(dy_, step);
    Pair weight = same_;
    if (weight_.stride != 0) {
      weight = HWY_LIKELY(weight_.dtype == dy_.dtype) ? sweep_.at<F>(weight_, step)
                                                      : sweep_.at(weight_, step);
    }
    return multiply_add(sweep_.at<F>(dy_, step), weight, negated_shift_);
  }

 private:
  const Sweep& sweep_;
  Stream dy_;
  Stream weight_;
  Pair same_;
  Pair negated_shift_;
};

template <class F, bool kHasLinearSums>
void sum_of_x(const Tile& tile, const RowSums& sums) {
  const double* shifts = sums.shift;
  for (Strip strip(tile); strip.next();) {
    const Stream x = strip[kX];
    DoubleLanes d_sum = double_lanes(0);
    DoubleLanes dd_sum = d_sum;
    const auto add = [&](const DoubleLanes& d) HALFULP_INLINE {
      if (kHasLinearSums) d_sum += d;
      dd_sum = multiply_add(d, d, dd_sum);
    };
    for (int64_t i = 0; i < strip.steps(); ++i) {
      x.prefetch(i);
      DoubleLanes d = x.doubles<F>(i);
      if (HWY_UNLIKELY(shifts != nullptr)) d = d - strip.per_row(shifts);
      add(d);
    }
    if (shifts == nullptr) {
      strip.take_end_of_row(x, [&](const FloatLanes& end) HALFULP_INLINE { add(to_doubles(end)); });
    }
    strip.add(0, dd_sum);
    if (kHasLinearSums) strip.add(1, d_sum);
  }
}

template <class F>
void sum(const Tile& tile, const RowSums& sums) {
  (sums.has_linear_sums ? sum_of_x<F, true> : sum_of_x<F, false>)(tile, sums);
}

template <class F, int kSums>
void sum_of_x_and_gradient(const Tile& tile, const RowSums& sums) {
  for (Strip strip(tile); strip.next();) {
    const Stream x = strip[kX];
    in_two_sweeps<kSums>(strip, [&](const Sweep& sweep, auto& totals) HALFULP_INLINE {
      const ShiftedGradient<F> gradient(strip, sweep, sums.gradient_shift);
      const Pair shift = sweep.per_row(sums.shift);
      const bool is_shifted = sums.shift != nullptr;
      for (int64_t i = 0; i < strip.steps(); ++i) {
        sweep.prefetch<F>(x, i);
        const Pair h = gradient[i];
        Pair d = sweep.at<F>(x, i);
        if (HWY_UNLIKELY(is_shifted)) d = d - shift;
        totals[0] = multiply_add(d, d, totals[0]);
        totals[1] = multiply_add(h, d, totals[1]);
        totals[2] = multiply_add(h, h, totals[2]);
        if constexpr (kSums > 3) {
          totals[3] += d;
          totals[4] += h;
        }
      }
    });
  }
}

template <class F>
void sum_with_gradient(const Tile& tile, const RowSums& sums) {
  (sums.has_linear_sums ? sum_of_x_and_gradient<F, 5> : sum_of_x_and_gradient<F, 3>)(tile, sums);
}

// x - shift as a head of 26 bits, so that a product of two heads is exact, and a rounded tail.
struct Split {
  HWY_INLINE Split(const Pair& x, const Pair& shift) : whole(x - shift) {
    const Doubles kept = hn::BitCast(kF64, hn::Set(kU64, ~uint64_t{0} << 27));
    head = {hn::And(whole[0], kept), hn::And(whole[1], kept)};
    // Knuth's TwoSum gives what the subtraction has rounded away.
    const Pair shift_part = x - whole;
    const Pair x_part = whole + shift_part;
    tail = (whole - head) + ((x - x_part) + (shift_part - shift));
  }

  Pair whole, head, tail;
};

// Adding and subtracting `anchor`, which is four times the sum of the terms' sizes, rounds a term
// to a multiple of half the anchor's ulp. Those multiples add up exactly in any order, and each
// leaves an exact remainder (Rump, Ogita and Oishi, Accurate floating-point summation, 2008).
struct SplitSum {
  HWY_INLINE void add(const Pair& term) {
    const Pair multiple = (term + anchor) - anchor;
    high += multiple;
    add_small(term - multiple);
  }

  // Unless the product is exact, it must be fused. Its remainder is then rounded once.
  HWY_INLINE void add_product(const Pair& a, const Pair& b) {
    const Pair negated_multiple = anchor - multiply_add(a, b, anchor);
    high = high - negated_multiple;
    add_small(multiply_add(a, b, negated_multiple));
  }

  HWY_INLINE void add_small(const Pair& term) {
    low += term;
    low_size += absolute(term);
  }

  Pair anchor;
  Pair& high;
  Pair& low;
  Pair& low_size;
};

inline void refine(const Tile& tile, const RowSums& sums, bool is_gradient,
                   const double* first_size, const double* second_size) {
  const bool needs_splits = sums.shift != nullptr || sums.gradient_shift != nullptr ||
                            (!HWY_NATIVE_FMA && tile.operands[kWeight].data != nullptr);
  for (Strip strip(tile); strip.next();) {
    const Stream x = strip[kX];
    const Stream dy = strip[kDy];
    const Stream weight = strip[kWeight];
    in_two_sweeps<6>(strip, [&](const Sweep& sweep, std::array<Pair, 6>& totals) HALFULP_INLINE {
      SplitSum first{sweep.per_row(first_size) * pair_of(4), totals[0], totals[1], totals[2]};
      SplitSum second{sweep.per_row(second_size) * pair_of(4), totals[3], totals[4], totals[5]};
      for (int64_t i = 0; i < strip.steps(); ++i) {
        const Pair values = sweep.at(x, i);
        Pair terms = values;
        if (is_gradient) terms = sweep.at(dy, i);
        if (weight.data != nullptr) terms = terms * sweep.at(weight, i);
        if (HWY_LIKELY(!needs_splits)) {
          first.add(terms);
          second.add_product(terms, values);
          continue;
        }
        const Split d(values, sweep.per_row(sums.shift));
        const Split f(terms, sweep.per_row(is_gradient ? sums.gradient_shift : sums.shift));
        first.add(f.head);
        first.add_small(f.tail);
        second.add_product(f.head, d.head);
        second.add_small(f.head * d.tail);
        second.add_small(f.tail * d.whole);
      }
    });
  }
}

template <class F>
void sum_columns(const Tile& tile) {
  for (Strip strip(tile); strip.next();) {
    const Stream x = strip[kX];
    const Stream dy = strip[kDy];
    const Stream shift = strip[kLineShift];
    const Stream slope = strip[kLineSlope];
    const Stream offset = strip[kLineOffset];
    in_two_sweeps<4>(strip, [&](const Sweep& sweep, std::array<Pair, 4>& totals) HALFULP_INLINE {
      for (int64_t i = 0; i < strip.steps(); ++i) {
        sweep.prefetch<F>(x, i);
        sweep.prefetch<F>(dy, i);
        Pair d = sweep.at<F>(x, i);
        if (HWY_UNLIKELY(shift.data != nullptr)) d = d - sweep.at<Float64>(shift, i);
        const Pair g = sweep.at<F>(dy, i);
        const Pair term =
            g * multiply_add(d, sweep.at<Float64>(slope, i), sweep.at<Float64>(offset, i));
        totals[0] += g;
        totals[1] = multiply_add(g, g, totals[1]);
        totals[2] += term;
        totals[3] = multiply_add(term, term, totals[3]);
      }
    });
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
