#pragma once

#include "ops/softmax/plain.h"
#include "ops/softmax/simd_round.h"

// The squared error and its gradient. They are rational, so ties are common and must be found
// exactly.
HALFULP_BEGIN_SIMD
namespace scores {

inline void round_squared_errors(const Tile& tile, bool has_dy, const Quotients& divide) {
  for (Strip strip(tile); strip.next();) {
    Stream x = strip[kX];
    Stream target = strip[kTarget];
    Stream dy = strip[kDy];
    Stream out = strip[kOut];
    for (int64_t i = 0, steps = strip.steps(); i < steps; ++i) {
      x.prefetch(i);
      target.prefetch(i);
      out.prefetch(i);
      DoubleLanes a = x.doubles(i);
      DoubleLanes b = target.doubles(i);
      DoubleLanes difference = a - b;
      DoubleLanes factor = has_dy ? dy.doubles(i) : difference;
      DoubleLanes value;
      std::array<Choice, 4> is_exact;
      unrolled<4>([&](int k) HALFULP_INLINE {
        const Doubles d = difference[k];
        value[k] = divide(d * factor[k]);
        // One of these two operations is exact, and so shows whether the difference was.
        is_exact[k] = hn::And(is_short(d), hn::And(hn::Eq(a[k] - d, b[k]), hn::Eq(d + b[k], a[k])));
      });
      const Choice are_exact =
          hn::And(hn::And(is_exact[0], is_exact[1]), hn::And(is_exact[2], is_exact[3]));
      if (divide.keeps_exactness() && hn::AllTrue(kF64, are_exact)) {
        (void)out.round(i, value, value);
        continue;
      }
      DoubleLanes error;
      unrolled<4>([&](int k) HALFULP_INLINE { error[k] = divide.error(value[k], is_exact[k]); });
      strip.leave_open(i, out.round(i, value - error, value + error));
    }
  }
}

inline void add_squared_errors(const Tile& tile, bool has_dy) {
  for (Strip strip(tile); strip.next();) {
    Stream x = strip[kX];
    Stream target = strip[kTarget];
    Stream dy = strip[kDy];
    DoubleLanes sum = double_lanes(0);
    DoubleLanes size = sum;
    for (int64_t i = 0, steps = strip.steps(); i < steps; ++i) {
      x.prefetch(i);
      target.prefetch(i);
      DoubleLanes difference = x.doubles(i) - target.doubles(i);
      if (has_dy) {
        DoubleLanes term = difference * dy.doubles(i);
        sum += term;
        size += absolute(term);
      } else {
        sum = multiply_add(difference, difference, sum);
      }
    }
    strip.add(0, sum);
    strip.add(1, has_dy ? size : sum);
  }
}

inline void compute_squared_errors(const SquaredError& problem, const reduce::Rows& all_rows,
                                   Block& block, bool is_summed) {
  const bool has_dy = problem.dy.has_value();
  const Quotients divide(has_dy ? problem.divisor / 2 : problem.divisor, true);
  if (is_summed) {
    double* sums = block.per_row();
    double* sizes = block.per_row();
    const bool was_exact = block.pass(Direction::kUp, {kX, kTarget, kDy},
                                      {reduce::sum_into(sums), reduce::sum_into(sizes)},
                                      [&](const Tile& tile) { add_squared_errors(tile, has_dy); });
    // Each rounding was upward, by up to 2 u. The spare ones are for the division.
    const auto roundings = static_cast<double>(all_rows.additions() + 8);
    const double relative = was_exact && divide.keeps_exactness() ? 0 : roundings * 2.01 * kUnit;
    for_rows(block, [&](SomeRows rows) {
      const Doubles sum = rows[sums];
      const Doubles error = capped(rows[sizes] * all(relative));
      rows.set(sums, divide(sum - error));
      rows.set(sizes, divide(sum + error));
    });
    block.write(kOut, sums, sizes);
  } else {
    block.pass({kX, kTarget, kDy, kOut}, {},
               [&](const Tile& tile) { round_squared_errors(tile, has_dy, divide); });
  }
  block.for_each_open(
      [&](const reduce::Row& row) { settle_squared_error(problem, row, is_summed); });
}

}  // namespace scores
HALFULP_END_SIMD
