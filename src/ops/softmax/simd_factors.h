#pragma once

#include <cmath>

#include "ops/softmax/simd.h"
#include "ops/softmax/simd_round.h"

// The factors g of a block's elements.
HALFULP_BEGIN_SIMD
namespace scores {

// Rows from this length on are worth a scalar look-up each, in place of a pass.
inline constexpr int64_t kLongRow = 16;

// dy, or unless it is taken as given, 0 where x is -inf.
HWY_INLINE DoubleLanes read_dy(const Stream& dy, const Stream& x, int64_t step, bool is_given) {
  const auto unmasked = [](Floats own, Floats score) HALFULP_INLINE {
    return hn::IfThenZeroElse(hn::Eq(score, hn::Set(kF32, -std::numeric_limits<float>::infinity())),
                              own);
  };
  FloatLanes values = dy.floats(step);
  if (HWY_UNLIKELY(!is_given)) values = each(unmasked, values, x.floats(step));
  return to_doubles(values);
}

struct Factors {
  enum class Kind : uint8_t {
    kGiven,          // dy
    kUnmasked,       // dy, but 0 where x is -inf
    kIndices,        // `peak` at the row's class, and `floor` elsewhere
    kProbabilities,  // peak * target + floor
  };

  Kind kind = Kind::kGiven;
  // The operands that a pass must list.
  int values = kDy;
  int weights = kNothing;
  // A bound on each factor's relative error, even with directed rounding.
  double error = 0;
  bool has_ignored_rows = false;
  double* index = nullptr;  // It is kIgnored in an ignored row, whose factors are zero.
  double* peak = nullptr;
  double* floor = nullptr;

  [[nodiscard]] HWY_INLINE DoubleLanes at(const Strip& strip, int64_t step) const {
    if (kind <= Kind::kUnmasked) return read_dy(strip[kDy], strip[kX], step, kind == Kind::kGiven);
    const auto choose = [](Doubles own, Doubles target, Doubles hit, Doubles miss) HALFULP_INLINE {
      return hn::IfThenElse(hn::Eq(own, target), hit, miss);
    };
    // A negative probability could cancel the floor, and break the bound. NaN leaves its row open.
    const auto smooth = [](Doubles target, Doubles kept, Doubles spread) HALFULP_INLINE {
      const Choice cancels = hn::AndNot(hn::Eq(spread, all(0)), hn::Lt(target, all(0)));
      return hn::IfThenElse(cancels, all(kNaN), hn::MulAdd(kept, target, spread));
    };
    DoubleLanes shares =
        kind == Kind::kIndices
            ? each(choose, strip.indices(step), strip.per_row(index), strip.per_row(peak),
                   strip.per_row(floor))
            : each(smooth, strip[kTarget].doubles(step), strip.per_row(peak), strip.per_row(floor));
    return weights == kNothing ? shares : shares * strip[kWeight].doubles(step);
  }

  // The first pass to read the factors calls this at each step.
  HWY_INLINE void prefetch(const Strip& strip, int64_t step) const {
    if (values != kNothing) strip[values].prefetch(step);
  }
};

// Reads the classes of a block's rows. A one-hot row's weight goes into its peak.
inline void read_classes(const Job& job, Block& block, bool multiplies_weights, Factors& factors) {
  const int64_t rows = block.size();
  double* index = factors.index;
  bool has_ignored_rows = false;
  with_integers(block.gather(kTarget), job.loss->target.dtype, [&](auto read) {
    const auto classes = static_cast<uint64_t>(job.classes());
    const int64_t ignore_index = job.loss->options.ignore_index;
    for (int64_t i = 0; i < rows; ++i) {
      const int64_t target = read(i);
      const bool is_ignored = static_cast<uint64_t>(target) >= classes || target == ignore_index;
      index[i] = static_cast<double>(is_ignored ? kIgnored : target);
      has_ignored_rows |= is_ignored;
    }
  });
  factors.has_ignored_rows = has_ignored_rows;
  for (int64_t i = 0; multiplies_weights && i < rows; ++i) {
    if (index[i] != kIgnored) factors.peak[i] *= job.weight_of(static_cast<int64_t>(index[i]));
  }
}

// The factors of a loss. A row whose dy or one-hot weight is not finite is left open.
inline Factors factors_of_loss(const Work& work, Block& block) {
  const Job& job = work.job;
  const Loss& loss = *job.loss;
  const bool is_for_target = job.formula == Formula::kTargetGradient;
  const bool reads_target = !loss.has_indices() && !is_for_target;
  const bool has_weights = loss.weight && job.formula != Formula::kWeightGradient;
  const double smoothing = loss.options.label_smoothing;
  Factors factors{.kind = reads_target ? Factors::Kind::kProbabilities : Factors::Kind::kIndices,
                  .values = reads_target ? kTarget : kNothing,
                  .weights = has_weights && !loss.is_one_hot() ? kWeight : kNothing,
                  // The peak takes three roundings here. A pass adds three, each of up to 2 u. A
                  // product of two floats takes none.
                  .error = work.divisor_error + (smoothing != 0 ? 10 * kUnit : 0),
                  .index = block.per_row(),
                  .peak = job.formula == Formula::kLoss ? block.per_row() : block.read(kDy),
                  .floor = block.per_row()};
  if (job.formula == Formula::kLoss) std::fill_n(factors.peak, block.size(), 1);
  if (loss.has_indices()) read_classes(job, block, has_weights && loss.is_one_hot(), factors);

  const double kept = 1 - smoothing;
  const double spread = is_for_target ? kept : smoothing / static_cast<double>(job.classes());
  const double peak = loss.has_indices() ? kept + spread : kept;
  for_rows(block, [&](SomeRows rows) {
    const Choice is_ignored = hn::Eq(rows[factors.index], all(kIgnored));
    const Doubles scale = hn::IfThenZeroElse(is_ignored, hn::Neg(rows[factors.peak]));
    rows.leave_open(hn::Not(is_finite(scale)));
    rows.set(factors.peak, scale * all(peak));
    rows.set(factors.floor, scale * all(spread));
  });
  return factors;
}

// For each row, x at its class, and 0 if it is ignored.
inline double* pick_targets(const Work& work, Block& block, const Factors& factors) {
  double* picked = block.per_row();
  const Job& job = work.job;
  if (job.classes() >= kLongRow || !job.loss->takes_logits) {
    const int64_t stride = job.x.strides[job.axis];
    with_format(job.x.dtype, [&]<class F>(F) {
      const auto* x = static_cast<const BitsOf<F>*>(job.x.data);
      block.for_each_start(kX, [&](int64_t i, int64_t start) {
        const auto index = static_cast<int64_t>(factors.index[i]);
        if (index != kIgnored) picked[i] = to_double<F>(x[start + index * stride]);
      });
    });
    return picked;
  }
  block.pass({kX}, {reduce::sum_into(picked)}, [&](const Tile& tile) {
    const auto pick =
        [](Doubles own, Doubles target, Doubles value, Doubles before)
            HALFULP_INLINE { return hn::IfThenElse(hn::Eq(own, target), value, before); };
    for (Strip strip(tile); strip.next();) {
      Stream x = strip[kX];
      DoubleLanes index = strip.per_row(factors.index);
      DoubleLanes found = double_lanes(0);
      for (int64_t i = 0; i < strip.steps(); ++i) {
        x.prefetch(i);
        found = each(pick, strip.indices(i), index, x.doubles(i), found);
      }
      strip.add(0, found);
    }
  });
  return picked;
}

// The one step of a strip in which one-hot factors may be other than zero. It is kEveryStep if the
// strip has many rows, and may lie outside the strip.
inline constexpr int64_t kEveryStep = INT64_MIN;

HWY_INLINE int64_t step_of_target(const Strip& strip, const Factors& factors) {
  if (strip.is_across()) return kEveryStep;
  const double distance = factors.index[strip.row()] - hn::GetLane(strip.indices(0)[0]);
  return distance < 0 ? -1 : static_cast<int64_t>(distance) / kLanes;
}

}  // namespace scores
HALFULP_END_SIMD
