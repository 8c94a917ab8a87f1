// Recasts an update for the first tier of the half dtypes.

#include <cmath>

#include "cpu/update/problem.h"
#include "numeric/ball.h"

namespace halfulp::cpu::updates {
namespace {

float float_above(double x) {
  const auto nearest = static_cast<float>(x);
  return nearest < x ? std::nextafter(nearest, INFINITY) : nearest;
}

// The bounds must be normal floats of one sign, or the same zero.
bool set_factor(HalfPlan& plan, const Ball& factor) {
  const double size = std::abs(factor.nearest());
  if (!factor.is_zero() && !(size >= 0x1p-100 && size <= 0x1p100)) return false;
  plan.factor = factor.nearest();
  plan.is_factor_exact = factor.is_double();
  plan.factor_upper = float_above(plan.is_factor_exact ? plan.factor : factor.upper());
  plan.factor_lower = -float_above(-(plan.is_factor_exact ? plan.factor : factor.lower()));
  return true;
}

}  // namespace

std::optional<HalfPlan> plan_halves(const Problem& problem) {
  const DType dtype = problem.result.dtype;
  if (!is_half(dtype) || problem.zeros != Zeros::kSigned) return std::nullopt;
  const Sources& sources = problem.sources;
  const auto is_number = [&](Slot slot) { return sources[slot].data == nullptr; };
  const bool is_simple = problem.term == Term::kSingle || problem.term == Term::kDifference;

  HalfPlan plan{.term = static_cast<HalfTerm>(problem.term), .slots = {kAddend, kA, kB, kC}};
  Ball factor = is_number(kScale) ? sources[kScale].number : 1;
  if (is_simple && is_number(kA) && is_number(kB)) {
    // The term is the factor. Slot c holds 1 in these terms.
    factor = scaled_term<Ball>(problem.term, factor.nearest(), sources[kA].number,
                               sources[kB].number, 1);
    plan.term = HalfTerm::kSingle;
    plan.slots = {kAddend, is_number(kScale) ? kC : kScale, kC, kC};
  } else if (!is_number(kScale)) {
    if (!is_simple) return std::nullopt;
    const bool is_single = problem.term == Term::kSingle;
    plan.term = is_single ? HalfTerm::kProduct : HalfTerm::kWeightedDifference;
    plan.slots[is_single ? 2 : 3] = kScale;
  }
  for (size_t k = 0; k < plan.slots.size(); ++k) {
    const Source& source = sources[plan.slots[k]];
    const bool fits =
        source.data != nullptr ? source.dtype == dtype : with_half(dtype, [&]<class F>(F) {
          plan.numbers[k] = from_double<F>(source.number);
          return to_double<F>(plan.numbers[k]) == source.number;
        });
    if (!fits) return std::nullopt;
  }
  return set_factor(plan, factor) ? std::optional(plan) : std::nullopt;
}

}  // namespace halfulp::cpu::updates
