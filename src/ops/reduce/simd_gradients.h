#pragma once

#include "ops/reduce/simd_sums.h"

// The gradients of the variance, the deviation and the norms.
HALFULP_BEGIN_SIMD
namespace reductions {

// A number of 28 bits times a float32, or times one of its ties, is exact in a double.
inline constexpr double kLongestExactCount = 0x1p28;
HWY_INLINE auto has_at_most_28_bits(Doubles x) {
  const auto low_bits = hn::And(hn::BitCast(kU64, x), hn::Set(kU64, (uint64_t{1} << 25) - 1));
  return hn::RebindMask(kF64, hn::Eq(low_bits, hn::Zero(kU64)));
}

// Whether sum is a + b with nothing rounded away. One of the two differences is always exact.
HWY_INLINE auto is_exact_sum(Doubles sum, Doubles a, Doubles b) {
  return hn::And(hn::Eq(hn::Sub(sum, a), b), hn::Eq(hn::Sub(sum, b), a));
}

// Each of the two terms meets at most five roundings on its way to an end, which 2^-50 covers.
inline void prepare_centered(const Centered& rows, int64_t size) {
  const double product_error = rows.count <= kLongestExactCount ? 0 : 0x1p-52;
  const Doubles count_if_short = same(rows.count <= 0x1p25 ? rows.count : kNaN);
  for (int64_t row = 0; row < size; row += kDoubles) {
    const Doubles low = at(rows.divisor.lower, row);
    const Doubles high = at(rows.divisor.upper, row);
    Doubles factor = hn::Div(at(rows.dy, row), high);
    if (rows.is_zero_without_divisor) factor = hn::IfThenZeroElse(hn::Eq(high, same(0)), factor);
    const Doubles relative =
        hn::IfThenElseZero(hn::Lt(low, high), hn::Div(hn::Sub(high, low), low));

    const Doubles sum = at(rows.sum.upper, row);
    const Doubles width = hn::IfThenElseZero(
        is_finite(sum),
        hn::MulAdd(hn::Abs(sum), same(product_error), hn::Sub(sum, at(rows.sum.lower, row))));
    const Doubles scale = hn::Mul(hn::Abs(factor), hn::Add(relative, same(2)));
    const Doubles dmean = at(rows.dmean, row);
    const Doubles offset = hn::Div(dmean, same(rows.count));
    const Doubles absolute =
        hn::Add(hn::IfThenElseZero(hn::Gt(width, same(0)), hn::Mul(width, scale)),
                hn::IfThenElseZero(is_finite(offset), hn::Mul(hn::Abs(offset), same(0x1p-50))));

    const Doubles part = hn::Div(high, same(rows.count));
    const auto divides =
        hn::And(has_at_most_28_bits(part), hn::Eq(hn::Mul(part, count_if_short), high));
    const auto is_short =
        hn::And(hn::And(hn::Eq(hn::Add(width, relative), same(0)), hn::Gt(high, same(0))),
                has_at_most_28_bits(high));
    put(factor, rows.factor, row);
    put(offset, rows.offset, row);
    put(hn::IfThenElse(hn::Or(divides, hn::Eq(dmean, same(0))), hn::Mul(dmean, part), same(kNaN)),
        rows.short_offset, row);
    put(hn::MulAdd(relative, same(1.01), same(0x1p-50)), rows.relative, row);
    put(hn::IfThenElse(is_finite(relative), absolute, same(kInfinity)), rows.absolute, row);
    put(hn::IfThenElse(is_short, high, same(kNaN)), rows.short_divisor, row);
  }
}

// Settles the lanes of a step that are infinite, or whose numerator p and divisor d are exact, as
// they are at most ties. The double nearest to p / d then rounds as p / d does: for a tie t, d t is
// a double, so any other p is more than 2^-53 of it away, and so is p / d from t.
HWY_NOINLINE inline uint64_t center_exactly(const Strip& strip, int64_t step,
                                            const Centered& rows) {
  const DoubleLanes scaled = strip[kX].doubles(step) * double_lanes(rows.count);
  const DoubleLanes sum = strip.per_row(rows.sum.upper);
  const DoubleLanes centered = scaled - sum;
  const DoubleLanes term = centered * strip.per_row(rows.factor);
  DoubleLanes value = term + strip.per_row(rows.offset);
  DoubleLanes error =
      multiply_add(absolute(term), strip.per_row(rows.relative), strip.per_row(rows.absolute));
  const DoubleLanes product = centered * strip.per_row(rows.dy);
  const DoubleLanes addend = strip.per_row(rows.short_offset);
  const DoubleLanes numerator = product + addend;
  const DoubleLanes quotient = numerator / strip.per_row(rows.short_divisor);
  unrolled<4>([&](int i) HALFULP_INLINE {
    const auto are_sums_exact = hn::And(is_exact_sum(centered[i], scaled[i], hn::Neg(sum[i])),
                                        is_exact_sum(numerator[i], product[i], addend[i]));
    const auto is_exact =
        hn::And(hn::And(are_sums_exact, has_at_most_28_bits(centered[i])), is_finite(quotient[i]));
    error[i] = hn::IfThenElseZero(hn::AndNot(is_exact, is_finite(value[i])), error[i]);
    value[i] = hn::IfThenElse(is_exact, quotient[i], value[i]);
  });
  return strip[kY].round(step, value - error, value + error);
}

// An infinite term makes one end NaN, so that it too goes to center_exactly.
inline void centered(const Tile& tile, const Centered& rows) {
  const DoubleLanes count = double_lanes(rows.count);
  for (Strip strip(tile); strip.next();) {
    const Stream x = strip[kX];
    const Stream y = strip[kY];
    const DoubleLanes negated_sum = double_lanes(0) - strip.per_row(rows.sum.upper);
    const DoubleLanes factor = strip.per_row(rows.factor);
    const DoubleLanes offset = strip.per_row(rows.offset);
    const DoubleLanes relative = strip.per_row(rows.relative);
    const DoubleLanes least_error = strip.per_row(rows.absolute);
    for (int64_t i = 0; i < strip.steps(); ++i) {
      y.prefetch(i);
      const DoubleLanes term = multiply_add(x.doubles(i), count, negated_sum) * factor;
      const DoubleLanes value = term + offset;
      const DoubleLanes error = multiply_add(absolute(term), relative, least_error);
      if (HWY_LIKELY(y.round(i, value - error, value + error) == 0)) continue;
      strip.leave_open(i, center_exactly(Strip(strip), i, rows));
    }
  }
}

inline void signs(const Tile& tile, const double* least, const double* values) {
  const auto choose = [](Floats x, Floats threshold, Floats value) HALFULP_INLINE {
    const Floats sign = hn::CopySignToAbs(hn::Set(kF32, 1), x);
    const auto counts = hn::And(hn::Ge(hn::Abs(x), threshold), hn::Ne(x, hn::Zero(kF32)));
    return hn::Mul(hn::IfThenElseZero(counts, sign), value);
  };
  for (Strip strip(tile); strip.next();) {
    const Stream x = strip[kX];
    const Stream y = strip[kY];
    const FloatLanes threshold = to_floats(strip.per_row(least));
    const DoubleLanes wide = strip.per_row(values);
    const FloatLanes value =
        y.dtype == DType::kFloat32 ? to_floats_for<Float32>(wide) : to_floats_for<Float16>(wide);
    for_each_step(strip, x, [&](int64_t i) HALFULP_INLINE {
      const FloatLanes result = each(choose, x.floats(i), threshold, value);
      strip.leave_open(i, y.round(i, result, result));
    });
  }
}

}  // namespace reductions
HALFULP_END_SIMD
