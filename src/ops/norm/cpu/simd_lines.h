#pragma once

#include <cstdint>
#include <limits>

#include "cpu/simd/half.h"
#include "ops/norm/cpu/simd.h"
#include "ops/norm/cpu/simd_estimate.h"

// The arithmetic between the passes: from the sums of each row to its line or its own results.
// Each lane holds one row.
HALFULP_BEGIN_SIMD
namespace norms {

using namespace halfulp::norm;

inline constexpr int64_t kRowsAtOnce = kLanes / 4;

HWY_INLINE Doubles load_or(const double* values, int64_t row, double if_absent = 0) {
  return values == nullptr ? all(if_absent) : hn::LoadU(kF64, values + row);
}

HWY_INLINE Doubles nearest_float(Doubles x) {
  return hn::PromoteTo(kF64, hn::DemoteTo(kHalfF32, x));
}

// `size` bounds the sum of the terms' sizes.
HWY_INLINE Estimate estimate_of(const RowSum& sum, const RowSums& sums, int64_t row, Doubles size) {
  const Estimate first{load_or(sum.rounded, row),
                       times(size, sums.is_exact ? 0 : sums.relative_error)};
  if (sum.high == nullptr) return first;
  const Estimate low{load_or(sum.low, row),
                     times(load_or(sum.low_size, row), 3 * sums.relative_error)};
  const Doubles high = load_or(sum.high, row);
  const Estimate refined = Estimate{high} + low;
  const DoubleMask is_refined = is_finite(size);
  const Doubles error = hn::IfThenElse(is_zero(low.value), low.error, refined.error);
  return {hn::IfThenElse(is_refined, refined.value, first.value),
          hn::IfThenElse(is_refined, error, first.error)};
}

// The sums of products are bounded by Cauchy's inequality, and the others too, as products with 1.
HWY_INLINE Doubles root_of_product(Doubles a, Doubles b) {
  return hn::Mul(hn::Sqrt(a), hn::Sqrt(b));
}

struct RowMoments {
  HWY_INLINE RowMoments(const RowData& data, int64_t row, double length) {
    const Plan& plan = data.plan;
    const RowSums& sums = data.sums;
    shift = load_or(plan.is_frozen ? data.mean : sums.shift, row);
    center = shift;
    squares = load_or(sums.dd.rounded, row);
    if (plan.is_frozen) {
      variance = {load_or(data.variance, row)};
    } else {
      variance = estimate_of(sums.dd, sums, row, squares) * quotient(1, plan.divisor);
    }
    if (plan.is_centered && !plan.is_frozen) {
      const Estimate total = estimate_of(sums.d, sums, row, hn::Sqrt(times(squares, length)));
      shifted_mean = total * quotient(1, length);
      variance = variance - shifted_mean * shifted_mean;
      // The center is a step from the shift, if that sum is exact and a float. One of these two
      // differences is exact (Dekker), so it would show a rounding.
      Doubles step = nearest_float(shifted_mean.value);
      const Doubles moved = nearest_float(hn::Add(shift, step));
      step = hn::IfThenElseZero(
          hn::And(hn::Eq(hn::Sub(moved, shift), step), hn::Eq(hn::Sub(moved, step), shift)), step);
      // A float times a short length is exact. So if the sum is too, an x that equals the mean
      // gives an exact zero.
      Estimate steps{times(step, length)};
      if (length > 0x1p29) steps = after_rounding(steps.value, steps.error);
      center = hn::Add(shift, step);
      centered_mean = (total - steps) * quotient(1, length);
    }
    const Estimate spread = variance + Estimate{all(plan.eps)};
    scale = inverse_root(spread);
    is_nan = hn::IsNaN(spread.value);
    // In this range, no coefficient overflows.
    is_known =
        hn::And(hn::And(hn::Gt(spread.value, all(0x1p-400)), hn::Lt(spread.value, all(0x1p400))),
                hn::Le(spread.error, times(spread.value, 0x1p-12)));
  }

  Doubles shift;
  Doubles squares;                         // Those of x - shift.
  Doubles center;                          // A float near the mean.
  Estimate shifted_mean{hn::Zero(kF64)};   // The mean, less the shift.
  Estimate centered_mean{hn::Zero(kF64)};  // The mean, less the center.
  Estimate variance{hn::Zero(kF64)};
  Estimate scale{hn::Zero(kF64)};  // 1 / sqrt(variance + eps).
  // Either the scale is certainly NaN, or its estimate holds, or neither.
  DoubleMask is_nan;
  DoubleMask is_known;
};

struct GradientMoments {
  HWY_INLINE GradientMoments(const RowData& data, int64_t row, double length, const RowMoments& x) {
    const RowSums& sums = data.sums;
    shift = load_or(sums.gradient_shift, row);
    squares = load_or(sums.hh, row);
    total = estimate_of(sums.h, sums, row, hn::Sqrt(times(squares, length)));
    // A shift of g changes nothing here, since the deviations from a mean add up to zero.
    products = estimate_of(sums.hd, sums, row, root_of_product(squares, x.squares));
    if (data.plan.is_centered && !data.plan.is_frozen) products = products - x.shifted_mean * total;
  }

  Doubles shift;
  Doubles squares;  // Those of g - shift, which are zero just if every g equals the shift.
  Estimate total{hn::Zero(kF64)};     // The sum of g - shift.
  Estimate products{hn::Zero(kF64)};  // The sum of g (x - mean).
};

// Calls visit(row, moments) for each vector of rows.
template <class Visit>
HWY_INLINE void for_each_moments(const RowData& data, const Visit& visit) {
  const auto length = static_cast<double>(data.plan.row_length());
  for (int64_t row = 0; row < data.rows; row += kRowsAtOnce) {
    visit(row, length, RowMoments(data, row, length));
  }
}

// Stores the coefficients of a vector of rows, with bounds that cover the roundings of their terms.
class LineWriter {
 public:
  HWY_INLINE LineWriter(const RowData& data, const Lines& lines, int64_t row)
      : dtype_(data.dtype), wide_(lines.doubles), quick_(lines.floats), row_(row) {}

  HWY_INLINE void center(Doubles x) const { store(x, x, wide_.center, quick_.center); }
  HWY_INLINE void gradient_center(Doubles x) const {
    store(x, x, wide_.gradient_center, quick_.gradient_center);
  }

  // `roundings` counts those of a term in floats, where a multiply and add has one, but not the
  // last.
  HWY_INLINE void slope(const Estimate& x, int roundings) const {
    store(x.value, x.value, wide_.slope, quick_.slope);
    store(in_doubles(x), in_floats(x, roundings), wide_.slope_error, quick_.slope_error);
  }
  HWY_INLINE void gain(const Estimate& x, int roundings) const {
    store(x.value, x.value, wide_.gain, quick_.gain);
    store(in_doubles(x), in_floats(x, roundings), wide_.gain_error, quick_.gain_error);
  }
  // In float16, the least error also covers the underflows, which nothing watches for there.
  HWY_INLINE void offset(const Estimate& x, int roundings, Doubles more_in_floats) const {
    const Doubles more = hn::Add(more_in_floats, all(dtype_ == DType::kFloat16 ? kLeastError : 0));
    store(x.value, x.value, wide_.offset, quick_.offset);
    store(in_doubles(x), in_floats({x.value, hn::Add(x.error, more)}, roundings),
          wide_.offset_error, quick_.offset_error);
  }

 private:
  // A bound that is not zero is at least this, so that it is a normal float.
  static constexpr double kLeastError = 0x1p-100;

  // A term is rounded in its difference, its product, two more operations, and the result's bounds.
  static HWY_INLINE Doubles in_doubles(const Estimate& x) {
    return times(hn::MulAdd(hn::Abs(x.value), all(5 * kDoubleRounding), x.error), kSlack);
  }

  [[nodiscard]] HWY_INLINE Doubles in_floats(const Estimate& x, int roundings) const {
    const double relative = (roundings + (HWY_NATIVE_FMA ? 0 : 2)) * 0x1p-24;
    const Doubles narrowing = hn::Abs(hn::Sub(x.value, nearest_float(x.value)));
    const Doubles error = hn::MulAdd(hn::Abs(x.value), all(relative), hn::Add(x.error, narrowing));
    const DoubleMask is_tiny = hn::AndNot(is_zero(error), hn::Lt(error, all(kLeastError)));
    return times(hn::IfThenElse(is_tiny, all(kLeastError), error),
                 kSlack * (dtype_ == DType::kFloat16 ? kMargins<Float16> : kMargins<BFloat16>));
  }

  HWY_INLINE void store(Doubles wide, Doubles quick, double* wide_to, float* quick_to) const {
    hn::StoreU(wide, kF64, wide_to + row_);
    hn::StoreU(hn::DemoteTo(kHalfF32, quick), kHalfF32, quick_to + row_);
  }

  DType dtype_;
  const Line<double*>& wide_;
  const Line<float*>& quick_;
  int64_t row_;
};

// Returns whether any of the rows is open. Those past the end are padding.
HWY_INLINE bool mark_open(DoubleMask is_settled, const RowData& data, int64_t row,
                          double* is_open) {
  hn::StoreU(hn::IfThenZeroElse(is_settled, all(1)), kF64, is_open + row);
  return !hn::AllFalse(kF64, hn::AndNot(is_settled, hn::FirstN(kF64, data.rows - row)));
}

inline bool forward_lines(const RowData& data, const Lines& lines) {
  // The value is rounded before a weight that is not part of the line.
  const int for_weight = data.plan.has_one_weight_per_row() ? 0 : 1;
  bool is_any_open = false;
  for_each_moments(data, [&](int64_t row, double /*length*/, const RowMoments& x) HALFULP_INLINE {
    const Doubles weight = load_or(data.weight, row, 1);
    const Doubles bias = load_or(data.bias, row);
    const Estimate slope = x.scale * Estimate{weight};
    const Estimate offset = Estimate{bias} - x.centered_mean * slope;
    const LineWriter write(data, lines, row);
    write.center(x.center);
    write.slope(slope, 1 + for_weight);
    write.offset(offset, for_weight, hn::Zero(kF64));
    const DoubleMask is_nan = hn::Or(x.is_nan, hn::Or(hn::IsNaN(weight), hn::IsNaN(bias)));
    const DoubleMask is_known = hn::And(x.is_known, hn::And(is_finite(weight), is_finite(bias)));
    is_any_open |= mark_open(hn::Or(is_nan, is_known), data, row, lines.is_open);
  });
  return is_any_open;
}

// dx = scale (g - mean(g) - (x - mean) scale^2 products / divisor).
inline bool backward_lines(const RowData& data, const Lines& lines) {
  bool is_any_open = false;
  for_each_moments(data, [&](int64_t row, double length, const RowMoments& x) HALFULP_INLINE {
    const GradientMoments g(data, row, length, x);
    const Doubles weight = load_or(data.weight, row, 1);
    // A constant g gives zeros. Multiplying by zero keeps a NaN.
    const Doubles factor = hn::Mul(weight, hn::IfThenZeroElse(is_zero(g.squares), all(1)));
    const Estimate gain = x.scale * Estimate{factor};
    const Estimate slope =
        -(g.products * x.scale * x.scale * quotient(1, data.plan.divisor) * gain);
    Doubles center = hn::Zero(kF64);
    Estimate offset{hn::Zero(kF64)};
    if (data.plan.is_centered) {
      const Estimate shifted_mean = g.total * quotient(1, length);
      center = nearest_float(hn::Add(g.shift, shifted_mean.value));
      center = hn::IfThenElseZero(is_finite(center), center);
      const Estimate centered_mean = Estimate{g.shift} - Estimate{center} + shifted_mean;
      offset = -(centered_mean * gain + x.centered_mean * slope);
    }
    // In floats, h may underflow, which matters only in float16. Without a fused multiply and add,
    // g is rounded before it is centered, and is at most |h| + |center| in size.
    const Doubles in_h = hn::MulAdd(hn::Abs(center), all(HWY_NATIVE_FMA ? 0 : 0x1p-24),
                                    all(data.dtype == DType::kFloat16 ? 0x1p-149 : 0));
    const LineWriter write(data, lines, row);
    write.center(x.center);
    write.gradient_center(center);
    write.gain(gain, 1);
    write.slope(slope, 2);
    write.offset(offset, 1, hn::Mul(in_h, hn::Abs(gain.value)));
    const DoubleMask is_nan = hn::Or(x.is_nan, hn::Or(hn::IsNaN(weight), hn::IsNaN(g.squares)));
    const DoubleMask is_known =
        hn::And(x.is_known, hn::And(is_finite(weight), is_finite(g.squares)));
    is_any_open |= mark_open(hn::Or(is_nan, is_known), data, row, lines.is_open);
  });
  return is_any_open;
}

// A result that is neither certainly NaN, nor known and finite, gets bounds that round apart.
HWY_INLINE void store_bounds(const Estimate& x, DoubleMask is_known, DoubleMask is_nan,
                             Bounds bounds, int64_t row) {
  const Doubles widened =
      hn::MulAdd(hn::Abs(x.value), all(2 * kDoubleRounding), times(x.error, kSlack));
  const DoubleMask is_bounded = hn::And(is_known, is_finite(widened));
  const Doubles error =
      hn::IfThenElse(is_bounded, hn::IfThenZeroElse(is_zero(x.error), widened), all(kInfinity));
  const Doubles value = hn::IfThenElse(is_nan, all(std::numeric_limits<double>::quiet_NaN()),
                                       hn::IfThenElseZero(is_bounded, x.value));
  hn::StoreU(hn::Sub(value, error), kF64, bounds.lower + row);
  hn::StoreU(hn::Add(value, error), kF64, bounds.upper + row);
}

// Where x has an infinity, the arithmetic on the values is that of the definition.
inline void bound_running(const RowData& data, Bounds mean, Bounds variance) {
  const Estimate momentum{all(data.plan.momentum)};
  const Estimate rest = Estimate{all(1)} - momentum;
  for_each_moments(data, [&](int64_t row, double length, const RowMoments& x) HALFULP_INLINE {
    const auto update = [&](const double* old, const Estimate& current, Bounds to) HALFULP_INLINE {
      const Doubles before = load_or(old, row);
      const Estimate next = rest * Estimate{before} + momentum * current;
      store_bounds(next, is_finite(x.squares), hn::Or(hn::IsNaN(before), hn::IsNaN(current.value)),
                   to, row);
    };
    update(data.mean, Estimate{x.shift} + x.shifted_mean, mean);
    update(data.variance, x.variance * quotient(length, length - 1), variance);
  });
}

inline void bound_gradients(const RowData& data, Bounds weight, Bounds bias) {
  for_each_moments(data, [&](int64_t row, double length, const RowMoments& x) HALFULP_INLINE {
    const GradientMoments g(data, row, length, x);
    const DoubleMask has_nan = hn::IsNaN(g.squares);
    store_bounds(g.products * x.scale, x.is_known,
                 hn::Or(has_nan, hn::Or(x.is_nan, hn::IsNaN(x.squares))), weight, row);
    store_bounds(Estimate{g.shift} * Estimate{all(length)} + g.total, is_finite(g.squares), has_nan,
                 bias, row);
  });
}

inline void bound_statistics(const RowData& data, Bounds mean, Bounds scale) {
  for_each_moments(data, [&](int64_t row, double /*length*/, const RowMoments& x) HALFULP_INLINE {
    // An exact mean stays so, since ties are common in a mean.
    Estimate whole = Estimate{x.center} + x.centered_mean;
    whole.error =
        hn::IfThenElse(is_zero(x.centered_mean.value), x.centered_mean.error, whole.error);
    store_bounds(whole, is_finite(x.squares), hn::IsNaN(x.shifted_mean.value), mean, row);
    store_bounds(x.scale, x.is_known, x.is_nan, scale, row);
  });
}

// The product of x - shift and the slope is at most |normalized x| + |offset| in size. It is
// rounded twice, and the normalized x twice more, up to its product with dy.
inline void column_line(const RowData& data, const ColumnLine& line) {
  const bool has_one_weight = data.plan.has_one_weight_per_row();
  for_each_moments(data, [&](int64_t row, double /*length*/, const RowMoments& x) HALFULP_INLINE {
    // A row that lies in one column adds nothing to it if dy is constant there.
    const DoubleMask is_constant = is_zero(has_one_weight ? load_or(data.sums.hh, row) : all(1));
    const DoubleMask is_idle = hn::And(is_constant, x.is_known);
    const Estimate slope = zero_where(is_idle, x.scale);
    const Estimate offset = -(x.shifted_mean * slope);
    const Doubles relative =
        hn::Add(hn::Div(x.scale.error, x.scale.value), all(4 * kDoubleRounding));
    const Doubles error = hn::MulAdd(relative, hn::Abs(offset.value), offset.error);
    const auto known = [&](Doubles bound) HALFULP_INLINE {
      return hn::IfThenZeroElse(x.is_nan, hn::IfThenElse(x.is_known, bound, all(kInfinity)));
    };
    // A NaN reaches the columns only from the rows that certainly have one.
    const DoubleMask is_used = hn::Or(x.is_known, x.is_nan);
    hn::StoreU(hn::IfThenElseZero(is_used, slope.value), kF64, line.slope + row);
    hn::StoreU(hn::IfThenElseZero(is_used, offset.value), kF64, line.offset + row);
    hn::StoreU(known(relative), kF64, line.relative_error + row);
    hn::StoreU(known(error), kF64, line.error + row);
  });
}

inline void bound_columns(const ColumnSums& sums, int64_t columns, Bounds weight, Bounds bias) {
  for (int64_t i = 0; i < columns; i += kRowsAtOnce) {
    const Doubles dy_size = hn::Sqrt(times(load_or(sums.dy_squares, i), sums.length));
    const Doubles t_size = hn::Sqrt(times(load_or(sums.t_squares, i), sums.length));
    const Estimate total{load_or(sums.t, i),
                         hn::Add(times(t_size, sums.relative_error + sums.line_relative_error),
                                 times(dy_size, sums.line_error))};
    // An infinite dy times an estimate of zero would make a false NaN.
    const DoubleMask is_known = is_finite(dy_size);
    const DoubleMask has_nan = hn::IsNaN(dy_size);
    store_bounds(total, is_known, hn::Or(has_nan, hn::And(is_known, hn::IsNaN(total.value))),
                 weight, i);
    store_bounds({load_or(sums.dy, i), times(dy_size, sums.relative_error)}, is_known, has_nan,
                 bias, i);
  }
}

}  // namespace norms
HALFULP_END_SIMD
