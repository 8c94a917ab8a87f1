#pragma once

#include "cpu/simd/functions.h"
#include "ops/reduce/simd_sums.h"

// The sum of a row's exponentials, its logarithm, and each element's share of it.
HALFULP_BEGIN_SIMD
namespace reductions {

inline constexpr double kUnit = 0x1p-53;
// e^-400 is below 2^-576. So all the terms from there down move a sum of at least 1 by less than
// the rule for near ties ignores, and times any float32 each of them rounds to zero.
inline constexpr double kLeastExponent = -400;

// x - maximum errs by kUnit times its size, which becomes a relative error of its exponential.
inline void exponentials(const Tile& tile, const Exponentials& rows) {
  const auto exponential = [](Doubles x) HALFULP_INLINE {
    return hn::IfThenElseZero(hn::Gt(x, same(kLeastExponent)), exp_of<0, false>(x));
  };
  const DoubleLanes to_grid = double_lanes(rows.grid * 0x1p52);
  for (Strip strip(tile); strip.next();) {
    const Stream x = strip[kX];
    const DoubleLanes maximum = strip.per_row(rows.maximum);
    DoubleLanes whole = double_lanes(0);
    DoubleLanes rest = double_lanes(0);
    DoubleLanes exposure = double_lanes(0);
    for (int64_t i = 0; i < strip.steps(); ++i) {
      const DoubleLanes exponent = larger(x.doubles(i) - maximum, double_lanes(kLeastExponent));
      const DoubleLanes term = each(exponential, exponent);
      const DoubleLanes on_grid = (term + to_grid) - to_grid;
      whole += on_grid;
      rest += term - on_grid;
      exposure = multiply_add(term, absolute(exponent), exposure);
    }
    strip.add(0, whole);
    strip.add(1, rest);
    strip.add(2, exposure);
  }
}

// The sum of the exponentials but for that of one maximum, which is exactly 1.
struct OtherTerms {
  Doubles sum;
  Doubles error;

  // Each term of `rest` is no larger than the grid, nor than the term that it is part of. Without
  // any exposure, every term is 0 or 1.
  HWY_INLINE OtherTerms(const Exponentials& rows, double count, double additions, int64_t row)
      : sum(hn::Add(hn::Sub(at(rows.whole, row), same(1)), at(rows.rest, row))) {
    const Doubles exposure = at(rows.exposure, row);
    const Doubles rests = hn::Min(sum, same(count * rows.grid));
    const Doubles units = hn::MulAdd(rests, same(additions), hn::Add(exposure, sum));
    const Doubles total = hn::MulAdd(sum, same(kExpError<double>), hn::Mul(units, same(kUnit)));
    error = hn::IfThenElseZero(hn::Gt(exposure, same(0)), hn::Mul(total, same(1.01)));
  }
};

// log(1 + z) = log(w) + (z - (w - 1)) / w to within 2 kUnit of itself, where w is 1 + z rounded.
inline void logarithms(const Exponentials& rows, double count, double additions, Bounds to,
                       int64_t size) {
  for (int64_t row = 0; row < size; row += kDoubles) {
    const OtherTerms others(rows, count, additions, row);
    const Doubles all = hn::Add(others.sum, same(1));
    const Doubles inverse = hn::Div(same(1), all);
    const Doubles logarithm =
        hn::MulAdd(hn::Sub(others.sum, hn::Sub(all, same(1))), inverse, log_of(all));
    const Doubles maximum = at(rows.maximum, row);
    const Doubles value = hn::Add(maximum, logarithm);
    const Doubles error =
        hn::MulAdd(logarithm, same(kLogError + 5 * kUnit),
                   hn::MulAdd(others.error, inverse, hn::Mul(hn::Abs(value), same(3 * kUnit))));
    const auto finish = [&](Doubles end, double* values) HALFULP_INLINE {
      const Doubles number = hn::IfThenElse(is_finite(maximum), end, maximum);
      put(hn::IfThenElse(hn::IsNaN(at(rows.has_nan, row)), same(kNaN), number), values, row);
    };
    finish(hn::Sub(value, error), to.lower);
    finish(hn::Add(value, error), to.upper);
  }
}

// If every term is 0 or 1, the factor is dy over a count, and rounds as that quotient does. Its
// error is then zero, since the shares that do not vanish are the factor itself.
inline void prepare_shares(const Exponentials& rows, double count, double additions,
                           const double* dy, double* factors, double* errors, int64_t size) {
  for (int64_t row = 0; row < size; row += kDoubles) {
    const OtherTerms others(rows, count, additions, row);
    const auto is_ordinary = is_finite(at(rows.maximum, row));
    const Doubles all = hn::IfThenElse(is_ordinary, hn::Add(others.sum, same(1)), same(1));
    const Doubles factor = hn::Div(at(dy, row), all);
    const Doubles error = hn::Add(hn::Div(others.error, all), same(kExpError<double> + 6 * kUnit));
    const auto is_inexact = hn::Or(hn::Gt(others.error, same(0)), hn::Gt(all, same(0x1p28)));
    put(hn::IfThenElse(hn::IsNaN(at(rows.has_nan, row)), same(kNaN), factor), factors, row);
    put(hn::IfThenElseZero(hn::And(is_ordinary, is_inexact), error), errors, row);
  }
}

// A tiny share stays positive, so that an infinite factor makes it infinite. Only that of -inf is
// 0.
inline void shares(const Tile& tile, const double* maxima, const double* factors,
                   const double* errors) {
  const auto clamp = [](Doubles x) HALFULP_INLINE {
    return hn::IfThenElse(hn::Lt(x, same(kLeastExponent)), same(kLeastExponent), x);
  };
  const auto exponential = [](Doubles x, Doubles clamped) HALFULP_INLINE {
    return hn::IfThenZeroElse(hn::Eq(x, same(-kInfinity)), exp_of<0, false>(clamped));
  };
  for (Strip strip(tile); strip.next();) {
    const Stream x = strip[kX];
    const Stream y = strip[kY];
    const DoubleLanes maximum = strip.per_row(maxima);
    const DoubleLanes factor = strip.per_row(factors);
    const DoubleLanes least_error = strip.per_row(errors);
    for (int64_t i = 0; i < strip.steps(); ++i) {
      y.prefetch(i);
      const DoubleLanes difference = x.doubles(i) - maximum;
      const DoubleLanes exponent = each(clamp, difference);
      const DoubleLanes term = each(exponential, difference, exponent);
      const DoubleLanes error =
          term * multiply_add(exponent, double_lanes(-1.01 * kUnit), least_error);
      strip.leave_open(i, y.round(i, (term - error) * factor, (term + error) * factor));
    }
  }
}

}  // namespace reductions
HALFULP_END_SIMD
