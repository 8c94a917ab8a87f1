#pragma once

#include <array>

#include "ops/softmax/plain.h"
#include "ops/softmax/simd_sums.h"

// The second tier. In float32, one long row in a few has an element that doubles leave open. Its
// sums are then taken again to 2^-59, which is many times quicker than plain code.
HALFULP_BEGIN_SIMD
namespace scores {

// Plain code is the quicker for a shorter row, since it takes only the rows that are open.
inline constexpr int64_t kShortestRefinedRow = 64;

// A sum whose high parts all lie on one grid, so that they add exactly in any order (Rump, Ogita
// and Oishi, 2008). `grid` must be more than twice the sum of the terms' magnitudes.
struct GridSum {
  Doubles high;
  Doubles low;

  HWY_INLINE GridSum() : high(all(0)), low(all(0)) {}

  HWY_INLINE void add(Doubles term, Doubles grid) {
    const Doubles coarse = (grid + term) - grid;
    high += coarse;
    low += term - coarse;
  }
};

// e = high + low, where `high` has at most 26 bits. It is zero at the tops.
struct PreciseExp {
  // |r| < 2^-9.5. Six roundings each err by u |r|, and the series leaves out less than 2^-66. A
  // product of `low` with a factor adds a seventh rounding.
  static constexpr double kError = 0x1p-59;

  Doubles high;
  Doubles low;

  HWY_INLINE PreciseExp(Doubles x, Doubles top, const PowersOfTwo& powers) {
    constexpr double kSize = PowersOfTwo::kCount;
    constexpr double kShift = 0x1.8p52 + Float64::kBias * kSize;
    const Difference exact(x, top);
    const Choice counts =
        hn::And(hn::Lt(exact.nearest, all(0)), hn::Ge(exact.nearest, all(-kQuickExpRange)));
    const Doubles argument = hn::IfThenElseZero(counts, exact.nearest);
    const Doubles shifted = hn::MulAdd(argument, all(std::numbers::log2e * kSize), all(kShift));
    const Doubles k = shifted - all(kShift);
    const Doubles r = hn::NegMulAdd(k, all(0x1.62e42feep-1 / kSize), argument) +
                      hn::NegMulAdd(k, all(0x1.a39ef35793c76p-33 / kSize),
                                    hn::IfThenElseZero(counts, exact.rest));
    Doubles series = all(1.0 / 120);
    for (const double coefficient : {1.0 / 24, 1.0 / 6, 0.5}) {
      series = hn::MulAdd(series, r, all(coefficient));
    }
    const auto bits = hn::BitCast(kU64, shifted);
    const auto j = hn::BitCast(hn::ScalableTag<int64_t>(),
                               hn::And(bits, hn::Set(kU64, PowersOfTwo::kCount - 1)));
    const Doubles first = hn::GatherIndex(kF64, powers.leading.data(), j);
    const Doubles second = hn::GatherIndex(kF64, powers.after_leading.data(), j);
    const Doubles scale = hn::IfThenElseZero(
        counts, hn::BitCast(kF64, hn::ShiftLeft<52>(hn::ShiftRight<PowersOfTwo::kBits>(bits))));
    high = first * scale;
    low = hn::MulAdd(first + second, hn::MulAdd(series, r * r, r), second) * scale;
  }
};

class RefinedSums {
 public:
  RefinedSums(const Work& work, Block& block, const Factors& factors, const BlockSums& sums)
      : work_(work), factors_(factors), sums_(sums) {
    for (Sum& sum : parts_) sum = {block.per_row(), block.per_row(), block.per_row()};
    for_rows(block, [&](SomeRows rows) {
      rows.set(parts_[kRest].grid, rows[sums.rest] * all(kGridOverSize));
      if (!has_factors()) return;
      const Doubles top_size = rows[sums.tops.size];
      const Doubles other_size =
          has_moment()
              ? hn::MulAdd(top_size, rows[sums.rest], rows[sums.moment.size]) / rows[sums.ties]
              : rows[sums.others.size];
      rows.set(parts_[kTops].grid, top_size * all(kGridOverSize));
      rows.set(parts_[kOthers].grid, other_size * all(kGridOverSize));
    });
    const auto into = reduce::sum_into;
    block.pass({kX, factors.values, factors.weights},
               {into(parts_[0].high), into(parts_[0].low), into(parts_[1].high),
                into(parts_[1].low), into(parts_[2].high), into(parts_[2].low)},
               [&](const Tile& tile) { add(tile); });
  }

  [[nodiscard]] RowSums<Ball> of_row(int64_t place) const {
    // The far elements of a row come to less than this, even times a factor.
    constexpr double kFar = 0x1p-700;
    RowSums<Ball> row{sums_.top[place], sums_.ties[place], total(kRest, place, PreciseExp::kError)};
    row.rest += Ball::around(0, kFar * 0x1p-128);
    if (has_moment()) {
      row.top_factors = total(kTops, place, 0);
      const Ball products = total(kOthers, place, PreciseExp::kError) + Ball::around(0, kFar);
      row.moment = products * row.ties - row.top_factors * row.rest;
    } else if (has_factors()) {
      // The factors were multiplied afresh, so a product that was exact then still is.
      row.top_factors = total(kTops, place, sums_.factor_error());
      row.other_factors = total(kOthers, place, sums_.factor_error());
    }
    return row;
  }

 private:
  // The sums of e, of g at the tops, and of g or e g at the other elements.
  enum : int { kRest, kTops, kOthers };
  static constexpr double kGridOverSize = 4;

  struct Sum {
    double* high;
    double* low;
    double* grid;
  };

  [[nodiscard]] bool has_moment() const { return sums_.moment.sum != nullptr; }
  [[nodiscard]] bool has_factors() const { return sums_.tops.sum != nullptr; }

  // An element leaves at most two low parts, each below 2 u times the grid.
  [[nodiscard]] Ball total(int which, int64_t place, double relative_error) const {
    const Sum& sum = parts_[which];
    const double lows = static_cast<double>(work_.rows.length()) * 4 * kUnit;
    const double additions = 2.01 * static_cast<double>(work_.rows.additions());
    const double error = 1.01 * relative_error / kGridOverSize + lows * additions * kUnit;
    return Ball(sum.high[place]) + Ball::around(sum.low[place], error * sum.grid[place]);
  }

  HWY_NOINLINE void add(const Tile& tile) const {
    const PowersOfTwo& powers = powers_of_two();
    for (Strip strip(tile); strip.next();) {
      DoubleLanes top = strip.per_row(sums_.top);
      std::array<DoubleLanes, 3> grids;
      for (int which = 0; which < 3; ++which) grids[which] = strip.per_row(parts_[which].grid);
      GridSum sums[3][4];
      for (int64_t i = 0; i < strip.steps(); ++i) {
        DoubleLanes x = strip[kX].doubles(i);
        DoubleLanes g = has_factors() ? factors_.at(strip, i) : x;
        for (int part = 0; part < 4; ++part) {
          const auto add_to = [&](int which, Doubles term) HALFULP_INLINE {
            sums[which][part].add(term, grids[which][part]);
          };
          const PreciseExp e(x[part], top[part], powers);
          add_to(kRest, e.high);
          add_to(kRest, e.low);
          if (!has_factors()) continue;
          const Choice is_top = hn::Eq(x[part], top[part]);
          add_to(kTops, hn::IfThenElseZero(is_top, g[part]));
          add_to(kOthers, has_moment() ? e.high * g[part] : hn::IfThenZeroElse(is_top, g[part]));
          if (has_moment()) add_to(kOthers, e.low * g[part]);
        }
      }
      for (int which = 0; which < (has_factors() ? 3 : 1); ++which) {
        const auto& [a, b, c, d] = sums[which];
        strip.add(2 * which, DoubleLanes{a.high, b.high, c.high, d.high});
        strip.add(2 * which + 1, DoubleLanes{a.low, b.low, c.low, d.low});
      }
    }
  }

  const Work& work_;
  const Factors& factors_;
  const BlockSums& sums_;
  std::array<Sum, 3> parts_{};
};

// Writes whatever a block's rounding pass has left open.
inline void settle_block(const Work& work, Block& block, const Factors& factors,
                         const BlockSums& sums) {
  if (!block.has_open()) return;
  if (work.rows.length() < kShortestRefinedRow) {
    return block.for_each_open([&](const reduce::Row& row) { settle_row(work.job, row); });
  }
  const RefinedSums refined(work, block, factors, sums);
  block.for_each_open([&](const reduce::Row& row) {
    // The sums mean nothing in a row that is open as a whole, or that has a NaN.
    if (block.is_open(row.place()) || std::isnan(sums.rest[row.place()])) {
      return settle_row(work.job, row);
    }
    settle_row(work.job, row, refined.of_row(row.place()));
  });
}

}  // namespace scores
HALFULP_END_SIMD
