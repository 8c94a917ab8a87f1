#pragma once

#include <algorithm>
#include <cmath>

#include "ops/softmax/simd_elements.h"

// The losses, and the terms of the gradient of their weights.
HALFULP_BEGIN_SIMD
namespace scores {

// What a row's loss needs of the softmax: log p = (x - top) - log Z. For nll_loss, all are zero.
struct Normalizers {
  double* top;
  double* log_total;
  double* doubt;  // The error of log Z. It covers the far elements too.

  Normalizers(const Work& work, Block& block, const Factors& factors)
      : top(block.per_row()), log_total(block.per_row()), doubt(block.per_row()) {
    const auto is_ignored = [](double index) { return index == kIgnored; };
    const bool has_terms = !factors.has_ignored_rows ||
                           !std::all_of(factors.index, factors.index + block.size(), is_ignored);
    if (!work.job.loss->takes_logits || !has_terms) return;
    BlockSums sums(work, block, factors, false);
    double rough_error = 0;
    if (work.is_rough) {
      rough_error = sums.sum_roughly();
    } else {
      sums.sum_exponentials();
    }
    const double far =
        work.is_rough ? static_cast<double>(work.rows.length()) * 0x1p-124 : 0x1p-800;
    for_rows(block, [&](SomeRows rows) {
      const Choice lacks_terms = hn::Eq(rows[factors.index], all(kIgnored));
      const Doubles log = hn::IfThenZeroElse(lacks_terms, sums.log_total(rows));
      rows.set(top, hn::IfThenZeroElse(lacks_terms, rows[sums.top]));
      rows.set(log_total, log);
      // log Z moves by the relative error of rest times rest / Z, which is below both 1 and log Z.
      const Doubles of_floats = hn::MulAdd(hn::Min(log, all(1)), all(rough_error), all(far));
      rows.set(doubt, hn::MulAdd(log, rows[sums.error], of_floats));
    });
  }
};

// A row's loss is sum(g (x - top)) - G log Z. The first term is the whole part.
inline void find_one_hot_losses(const Work& work, Block& block, const Factors& factors,
                                const Normalizers& normalizers, const Parts<double*>& losses) {
  const double* picked = pick_targets(work, block, factors);
  for_rows(block, [&](SomeRows rows) {
    const Doubles g = rows[factors.peak];
    const Difference below(rows[picked], rows[normalizers.top]);
    const Doubles whole = g * below.nearest;
    const Doubles small = g * (hn::IfThenElseZero(is_finite(below.nearest), below.rest) -
                               rows[normalizers.log_total]);
    const Doubles rounded = hn::IfThenZeroElse(is_short(below.nearest), hn::Abs(whole));
    rows.set(losses.whole, whole);
    rows.set(losses.small, small);
    rows.set(losses.doubt, hn::MulAdd(rounded + hn::Abs(small), all(3 * kUnit),
                                      hn::Abs(g) * rows[normalizers.doubt]));
  });
}

inline void find_dense_losses(const Work& work, Block& block, const Factors& factors,
                              const Normalizers& normalizers, const Parts<double*>& losses) {
  double* whole_size = block.per_row();
  const SizedSums sums{block.per_row(), block.per_row()};
  const auto into = reduce::sum_into;
  const bool was_exact =
      block.pass(Direction::kUp, {kX, factors.values, factors.weights},
                 {into(losses.whole), into(whole_size), into(sums.sum), into(sums.size)},
                 [&](const Tile& tile) {
                   const auto product = [](Doubles g, Doubles below) HALFULP_INLINE {
                     return hn::IfThenZeroElse(hn::Eq(g, all(0)), g * below);
                   };
                   for (Strip strip(tile); strip.next();) {
                     Stream x = strip[kX];
                     DoubleLanes top = strip.per_row(normalizers.top);
                     std::array<DoubleLanes, 4> totals;
                     totals.fill(double_lanes(0));
                     for (int64_t i = 0; i < strip.steps(); ++i) {
                       factors.prefetch(strip, i);
                       DoubleLanes g = factors.at(strip, i);
                       DoubleLanes term = each(product, g, x.doubles(i) - top);
                       totals[0] += term;
                       totals[1] += absolute(term);
                       totals[2] += g;
                       totals[3] += absolute(g);
                     }
                     unrolled<4>([&](int k) HALFULP_INLINE { strip.add(k, totals[k]); });
                   }
                 });
  // Each rounding was upward, by up to 2 u.
  const auto roundings = static_cast<double>(work.rows.additions() + 4);
  const Doubles error = all(factors.error + (was_exact ? 0 : roundings * 2.01 * kUnit));
  for_rows(block, [&](SomeRows rows) {
    const Doubles log = rows[normalizers.log_total];
    rows.set(losses.small, hn::Neg(rows[sums.sum]) * log);
    const Doubles size = hn::MulAdd(rows[sums.size], log, rows[whole_size]);
    rows.set(losses.doubt, hn::MulAdd(size, error, rows[sums.size] * rows[normalizers.doubt]));
  });
}

inline void compute_losses(const Work& work, Block& block, LossSum& total) {
  const Job& job = work.job;
  const Factors factors = factors_of_loss(work, block);
  const Normalizers normalizers(work, block, factors);
  const Parts<double*> losses{block.per_row(), block.per_row(), block.per_row()};
  (job.loss->is_one_hot() ? find_one_hot_losses : find_dense_losses)(work, block, factors,
                                                                     normalizers, losses);
  // If log Z is NaN, so is the loss. Any other NaN, and a factor that is infinite, need plain code.
  for_rows(block, [&](SomeRows rows) {
    const Doubles whole = rows[losses.whole];
    rows.set(losses.doubt, hn::IfThenElseZero(is_finite(whole), rows[losses.doubt]));
    const Choice is_ordinary = hn::AndNot(hn::IsNaN(whole), is_finite(rows[losses.small]));
    rows.leave_open(hn::Not(hn::Or(is_ordinary, hn::IsNaN(rows[normalizers.log_total]))));
  });

  if (job.loss->options.reduction == LossReduction::kNone) {
    double* lower = block.per_row();
    double* upper = block.per_row();
    for_rows(block, [&](SomeRows rows) {
      const Bounds bounds =
          bounds_of(rows[losses.whole], rows[losses.small], rows[losses.doubt], all(1));
      rows.set(lower, bounds.lower);
      rows.set(upper, bounds.upper);
    });
    block.write(kOut, lower, upper);
    return block.for_each_open([&](const reduce::Row& row) { settle_row(job, row); });
  }

  double small = 0;
  double size = 0;
  double doubt = 0;
  for (int64_t i = 0; i < block.size(); ++i) {
    if (block.is_open(i)) {
      total.small += loss_of_row(job, block.row(i));
      continue;
    }
    total.whole.add(losses.whole[i]);
    small += losses.small[i];
    size += std::abs(losses.small[i]);
    doubt += losses.doubt[i];
  }
  const double additions = static_cast<double>(block.size()) * kUnit;
  total.small += Ball::around(small, 1.01 * (doubt + additions * size));
}

inline double add_class_terms(const Work& work, Block& block) {
  const Factors factors = factors_of_loss(work, block);
  const Normalizers normalizers(work, block, factors);
  double error = 0;
  for (int64_t i = 0; i < block.size(); ++i) {
    const double log = normalizers.log_total[i];
    if (std::isnan(log) || block.is_open(i)) return kInfinity;
    // The caller allows for the error of a log Z that is next to nothing.
    if (log > 0x1p-720) error = std::max(error, normalizers.doubt[i] / log);
  }
  block.pass({kX, factors.values, kSums, kSizes}, {}, [&](const Tile& tile) {
    const auto product = [](Doubles g, Doubles log_p) HALFULP_INLINE {
      return hn::IfThenZeroElse(hn::Eq(g, all(0)), g * log_p);
    };
    for (Strip strip(tile); strip.next();) {
      DoubleLanes top = strip.per_row(normalizers.top);
      DoubleLanes log = strip.per_row(normalizers.log_total);
      for (int64_t i = 0; i < strip.steps(); ++i) {
        DoubleLanes term = each(product, factors.at(strip, i), (strip[kX].doubles(i) - top) - log);
        strip.add(strip[kSums], i, term);
        strip.add(strip[kSizes], i, absolute(term));
      }
    }
  });
  return error + factors.error;
}

}  // namespace scores
HALFULP_END_SIMD
