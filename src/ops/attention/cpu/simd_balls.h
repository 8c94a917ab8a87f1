#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <numbers>
#include <span>

#include "ops/attention/cpu/simd_rows.h"

// The loops of the second tier, which loops.h describes. They compute with vectors of balls. As in
// Ball, the radius stays negligible while the arithmetic is exact, and a tiny term beside an exact
// one keeps its relative accuracy. A radius may fall short by its own roundings, for which the
// caller doubles it. Anything that is not finite makes its ball so. Below, u is 2^-53.
HALFULP_BEGIN_SIMD
namespace for_attention {

// This covers the underflows of a product, and keeps radii out of the slow subnormal range.
inline constexpr double kUnderflows = 0x1p-900;

struct Pair {
  Doubles high;
  Doubles low;
};

// These three are exact. The second needs |a| >= |b|.
HWY_INLINE Pair two_sum(Doubles a, Doubles b) {
  const Doubles sum = a + b;
  const Doubles b_part = sum - a;
  return {sum, (a - (sum - b_part)) + (b - b_part)};
}

HWY_INLINE Pair fast_two_sum(Doubles a, Doubles b) {
  const Doubles sum = a + b;
  return {sum, b - (sum - a)};
}

HWY_INLINE Pair two_product(Doubles a, Doubles b) {
  const Doubles product = a * b;
#if HWY_NATIVE_FMA
  return {product, hn::MulSub(a, b, product)};
#else
  // Dekker's product, of halves of 26 bits.
  const auto split = [](Doubles x) HALFULP_INLINE {
    const Doubles spread = x * all(0x1p27 + 1);
    const Doubles high = spread - (spread - x);
    return Pair{high, x - high};
  };
  const Pair x = split(a);
  const Pair y = split(b);
  return {product, ((x.high * y.high - product) + x.high * y.low + x.low * y.high) + x.low * y.low};
#endif
}

struct Balls {
  Doubles high;
  Doubles low;
  Doubles radius;
};

HWY_INLINE Balls balls_of(PlainBall x) { return {all(x.high), all(x.low), all(x.radius)}; }
HWY_INLINE Balls negated(PlainBall x) { return balls_of({-x.high, -x.low, x.radius}); }

HWY_INLINE Balls load_balls(const BallArray& from, int64_t i) {
  return {hn::LoadU(kF64, from.high + i), hn::LoadU(kF64, from.low + i),
          hn::LoadU(kF64, from.radius + i)};
}

HWY_INLINE void store_balls(const Balls& x, const BallArray& to, int64_t i) {
  hn::StoreU(x.high, kF64, to.high + i);
  hn::StoreU(x.low, kF64, to.low + i);
  hn::StoreU(x.radius, kF64, to.radius + i);
}

HWY_INLINE BallArray array_of(CellSums& sums) {
  return {sums.high.data(), sums.low.data(), sums.radius.data()};
}

HWY_INLINE Balls zero_where(hn::Mask<hn::ScalableTag<double>> mask, const Balls& x) {
  return {hn::IfThenZeroElse(mask, x.high), hn::IfThenZeroElse(mask, x.low),
          hn::IfThenZeroElse(mask, x.radius)};
}

HWY_INLINE Balls plus(const Balls& a, const Balls& b) {
  const Pair highs = two_sum(a.high, b.high);
  const Doubles lows = a.low + b.low;
  const Doubles low = lows + highs.low;
  return {highs.high, low,
          hn::MulAdd(all(kUnit), hn::Abs(lows) + hn::Abs(low), a.radius + b.radius)};
}

HWY_INLINE Balls times(const Balls& a, const Balls& b) {
  const Pair highs = two_product(a.high, b.high);
  const Doubles first = a.high * b.low;
  const Doubles second = a.low * b.high;
  const Doubles low = highs.low + (first + second);
  const Doubles rounded =
      hn::MulAdd(all(2 * kUnit), hn::Abs(first) + hn::Abs(second) + hn::Abs(low), all(kUnderflows));
  // The product of the lows is left out, so it counts with the radii.
  const Doubles a_rest = hn::Abs(a.low) + a.radius;
  const Doubles b_rest = hn::Abs(b.low) + b.radius;
  const Doubles inherited =
      hn::MulAdd(a.radius, hn::Abs(b.high), hn::MulAdd(b.radius, hn::Abs(a.high), rounded));
  return {highs.high, low, hn::MulAdd(a_rest, b_rest, inherited)};
}

// e^x = 2^(k / 256) e^z, where |z| < 2^-9.4 and |k| < 2^18. The two parts of ln 2 / 256 and the
// second's product put an error of 2^-73 in z. The series leaves out 2^-72 of e^z - 1 - z, whose
// roundings, with those of the low part of the product, come to less than 2^-69. If |x| < 2^-18,
// then k is 0, and only the last additions round by as much as u |x|.
HWY_INLINE Balls exp_of_balls(const Balls& x, const PowersOfTwo& powers) {
  constexpr double kSteps = PowersOfTwo::kCount;
  constexpr double kShift = 1.5 * 0x1p52 + Float64::kBias * kSteps;
  const Pair sum = two_sum(x.high, x.low);
  const auto is_tiny =
      hn::Lt(sum.high + hn::Abs(sum.low) + x.radius + x.radius, all(kLeastExponent));
  const auto is_known = hn::And(hn::Lt(sum.high, all(1)), hn::Lt(x.radius, all(0x1p-12)));
  const Doubles high = hn::Max(sum.high, all(kLeastExponent - 1));

  const Doubles shifted = hn::MulAdd(high, all(kSteps * std::numbers::log2e), all(kShift));
  const Doubles k = shifted - all(kShift);
  const Pair z = two_sum(hn::NegMulAdd(k, all(0x1.62e42feep-1 / kSteps), high),
                         hn::NegMulAdd(k, all(0x1.a39ef35793c76p-33 / kSteps), sum.low));
  Doubles series = all(1.0 / 720);
  for (const double factorial : {120, 24, 6, 2})
    series = hn::MulAdd(series, z.high, all(1 / factorial));
  const Doubles tail = hn::MulAdd(z.high * z.high, series, z.low);

  constexpr hn::RebindToSigned<decltype(kF64)> kIndices;
  const auto index =
      hn::And(hn::BitCast(kIndices, shifted), hn::Set(kIndices, PowersOfTwo::kCount - 1));
  const Doubles power = hn::GatherIndex(kF64, powers.nearest.data(), index);
  const Doubles power_low = hn::GatherIndex(kF64, powers.after_nearest.data(), index);
  const Pair product = two_product(power, z.high);
  const Pair leading = fast_two_sum(power, product.high);
  const Pair result =
      fast_two_sum(leading.high,
                   hn::MulAdd(power, tail, hn::MulAdd(power_low, z.high, power_low + product.low)) +
                       leading.low);
  const Doubles scale = hn::BitCast(
      kF64, hn::ShiftLeft<52>(hn::ShiftRight<PowersOfTwo::kBits>(hn::BitCast(kU64, shifted))));

  const Doubles value = result.high * scale;
  const Doubles relative =
      hn::MulAdd(all(1.01), x.radius, hn::Min(all(0x1p-68), all(0x1p-50) * hn::Abs(high)));
  const Doubles radius = hn::IfThenElse(is_known, relative * value, all(kInfinity));
  return {hn::IfThenZeroElse(is_tiny, value), hn::IfThenZeroElse(is_tiny, result.low * scale),
          hn::IfThenElse(is_tiny, all(0x1p-807), radius)};
}

// This stands for the least magnitude of a line of zeros.
inline constexpr double kHuge = 0x1p200;

// The least magnitude that is not zero, in each lane of some vectors.
HWY_INLINE Doubles least_in_lanes(const double* vectors, int64_t count) {
  Doubles least = all(kHuge);
  for (int64_t i = 0; i < count; ++i) {
    const Doubles x = hn::Load(kF64, vectors + i * kWidth);
    least = hn::Min(least, hn::IfThenElse(hn::Eq(x, all(0)), all(kHuge), hn::Abs(x)));
  }
  return least;
}

inline double least_of_line(const double* line, int64_t count) {
  return hn::GetLane(hn::MinOfLanes(kF64, least_in_lanes(line, ceil_div(count, kWidth))));
}

// Each sum starts from C, four times a bound on all its partial sums. So it stays within a factor
// of two of C, where the difference of two values is exact, and that gives each addition's rounding
// error. There are n of those, each under 2 u C, so adding them up errs by less than 2 n^2 u^2 C.
// It is exact if 2 n u C is at most 2^53 times a unit that divides every product.
inline void precise_dots(const PreciseDots& shared_job) {
  constexpr int kRows = 4;
  const PreciseDots job = shared_job;
  const double growth = 2 * static_cast<double>(job.terms) * kUnit;
  for (int64_t line = 0; line < job.lines; line += kWidth) {
    const double* panel = job.panels + line * job.terms;
    const Doubles least = least_in_lanes(panel, job.terms);
    const Doubles norms = hn::Sqrt(hn::LoadU(kF64, job.squares + line)) * all(4);

    for (int64_t first = 0; first < job.row_count; first += kRows) {
      const double* rows = job.rows + first * job.row_stride;
      const auto start = [&](int i)
                             HALFULP_INLINE { return norms * all(job.row_norms[first + i]); };
      std::array<Doubles, kRows> highs;
      std::array<Doubles, kRows> lows;
      unrolled<kRows>([&](int i) HALFULP_INLINE { highs[i] = start(i); });
      clear(lows);
      for (int64_t term = 0; term < job.terms; ++term) {
        const Doubles b = in_register(hn::Load(kF64, panel + term * kWidth));
        unrolled<kRows>([&](int i) HALFULP_INLINE {
          const Doubles a = all(rows[i * job.row_stride + term]);
          const Doubles next = hn::MulAdd(a, b, highs[i]);
          lows[i] = lows[i] + hn::MulAdd(a, b, highs[i] - next);
          highs[i] = next;
        });
      }
      unrolled<kRows>([&](int i) HALFULP_INLINE {
        const Pair dot = two_sum(highs[i] - start(i), lows[i]);
        const Doubles most = start(i) * all(growth);
        const auto is_exact =
            hn::Le(most, least * all(0x1p53 * job.unit * job.row_units[first + i]));
        store_balls({dot.high, dot.low, hn::IfThenZeroElse(is_exact, most * all(growth))}, job.dots,
                    (first + i) * job.stride + line);
      });
    }
  }
}

inline CellSums precise_weights(const PreciseRow& shared_row, PlainBall top_dot, double scale,
                                const double* mask, double top_mask, const PowersOfTwo& powers) {
  const PreciseRow row = shared_row;
  // The exponents come first, since the loop of exponentials has few registers to spare.
  for (int64_t i = 0; i < row.count; i += kWidth) {
    const Balls dots = plus(load_balls(row.weights, i), negated(top_dot));
    const Pair scaled = two_product(dots.high, all(scale));
    const Doubles cross = dots.low * all(scale);
    const Doubles low = scaled.low + cross;
    Balls x{
        scaled.high, low,
        hn::MulAdd(all(kUnit), hn::Abs(cross) + hn::Abs(low), dots.radius * hn::Abs(all(scale)))};
    if (mask != nullptr) {
      const Pair added = two_sum(hn::Load(kF64, mask + i), all(-top_mask));
      x = plus(x, {added.high, added.low, all(0)});
    }
    store_balls(x, row.weights, i);
  }
  Balls total = balls_of({0, 0, 0});
  for (int64_t i = 0; i < row.count; i += kWidth) {
    const Balls weight = zero_where(is_hidden(hn::Load(kF64, row.scores + i)),
                                    exp_of_balls(load_balls(row.weights, i), powers));
    store_balls(weight, row.weights, i);
    total = plus(total, weight);
  }
  CellSums sums;
  store_balls(total, array_of(sums), 0);
  return sums;
}

inline CellSums center_gradients(const PreciseRow& shared_row, PlainBall top) {
  const PreciseRow row = shared_row;
  Balls total = balls_of({0, 0, 0});
  for (int64_t i = 0; i < row.count; i += kWidth) {
    const Balls centered = zero_where(is_hidden(hn::Load(kF64, row.scores + i)),
                                      plus(load_balls(row.gradients, i), negated(top)));
    store_balls(centered, row.gradients, i);
    total = plus(total, times(load_balls(row.weights, i), centered));
  }
  CellSums sums;
  store_balls(total, array_of(sums), 0);
  return sums;
}

inline void precise_gradients(const PreciseRow& shared_row, PlainBall total, PlainBall moment) {
  const PreciseRow row = shared_row;
  for (int64_t i = 0; i < row.count; i += kWidth) {
    const Balls spread =
        plus(times(balls_of(total), load_balls(row.gradients, i)), negated(moment));
    store_balls(zero_where(is_hidden(hn::Load(kF64, row.scores + i)),
                           times(load_balls(row.weights, i), spread)),
                row.gradients, i);
  }
}

inline void scale_balls(BallArray balls, int64_t count, PlainBall factor) {
  for (int64_t i = 0; i < count; i += kWidth) {
    const Balls x = load_balls(balls, i);
    const auto is_zero = hn::Eq(hn::Abs(x.high) + hn::Abs(x.low) + x.radius, all(0));
    store_balls(zero_where(is_zero, times(x, balls_of(factor))), balls, i);
  }
}

template <bool kIsCentered>
HWY_INLINE void add_weighted_vector(const ListedWeights& weights, int64_t column, Doubles center,
                                    const BallArray& sums) {
  Balls total = load_balls(sums, 0);
  // Each step rounds the parts of `small`, what it adds to the low part, and that part. The second
  // is at most the low parts before and after, so 4 u times this sum covers them all.
  Doubles rounded = all(0);
  const Doubles first_low = hn::Abs(total.low);
  for (const ListedWeights::Term& term : std::span(weights.terms.data(), weights.count)) {
    const Balls weight = balls_of(term.weight);
    Pair x{hn::Load(kF64, term.line + column), all(0)};
    if constexpr (kIsCentered) {
      x = two_sum(x.high, hn::Neg(center));
    }
    const Pair product = two_product(weight.high, x.high);
    Doubles small = hn::MulAdd(weight.low, x.high, product.low);
    if constexpr (kIsCentered) {
      const Doubles rest = weight.high * x.low;
      rounded = rounded + hn::Abs(rest);
      small = small + rest;
    }
    const Pair sum = two_sum(total.high, product.high);
    total.high = sum.high;
    total.low = total.low + (small + sum.low);
    rounded = rounded + (hn::Abs(small) + hn::Abs(total.low));
    total.radius = hn::MulAdd(weight.radius, hn::Abs(x.high), total.radius);
  }
  total.radius = hn::MulAdd(all(4 * kUnit), rounded + first_low,
                            total.radius + all(weights.left_out + kUnderflows));
  store_balls(total, sums, 0);
}

inline void add_weighted(const ListedWeights& weights, int64_t column, uint8_t lanes,
                         const double* center, CellSums& sums) {
  for (int64_t lane = 0; lane < kCellWidth; lane += kWidth) {
    if ((lanes >> lane) % (1 << kWidth) == 0) continue;
    if (center == nullptr) {
      add_weighted_vector<false>(weights, column + lane, all(0), array_of(sums) + lane);
    } else {
      add_weighted_vector<true>(weights, column + lane, hn::LoadU(kF64, center + lane),
                                array_of(sums) + lane);
    }
  }
}

inline void add_weighted_doubles(const ListedWeights& weights, int64_t column, const double* center,
                                 double* sums) {
  for (int64_t lane = 0; lane < kCellWidth; lane += kWidth) {
    const Doubles middle = center == nullptr ? all(0) : hn::LoadU(kF64, center + lane);
    const auto add = [&](int64_t j, Doubles total) HALFULP_INLINE {
      const ListedWeights::Term& term = weights.terms[j];
      return hn::MulAdd(all(term.weight.high), hn::Load(kF64, term.line + column + lane) - middle,
                        total);
    };
    Doubles even = all(0);
    Doubles odd = weights.count % 2 == 0 ? all(0) : add(weights.count - 1, all(0));
    for (int64_t j = 0; j + 1 < weights.count; j += 2) {
      even = add(j, even);
      odd = add(j + 1, odd);
    }
    add_to(sums + lane, even + odd);
  }
}

}  // namespace for_attention
HALFULP_END_SIMD
