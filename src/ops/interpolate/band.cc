#include "ops/interpolate/band.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace halfulp::cpu {
namespace {

// A tie has at most 25 bits. Below this, its product with the divisor is a double whose last bit is
// zero, on which the rounding in simd.cc relies.
constexpr double kMostDivisor = 0x1p27;
// Up to this power of the denominator, no step in a weight's formula rounds.
constexpr double kMostExactWeight = 0x1p50;

double power(double base, int degree) { return degree == 1 ? base : base * base * base; }

double weight_of(const ResizedAxis& axis, double unit, Position at, int64_t pixel) {
  return axis.weight(at, pixel, static_cast<double>(at.past) / unit,
                     static_cast<double>(axis.denominator - at.past) / unit);
}

}  // namespace

Weighting::Weighting(const InterpolatePlan& plan) {
  bool fits = true;
  for (int i = 0; i < kMostResizedAxes; ++i) {
    const ResizedAxis& axis = plan.axes[i];
    const auto denominator = static_cast<double>(axis.denominator);
    units[i] = exact_unit(axis);
    divisor *= power(denominator / units[i], axis.degree());
    fits &= power(denominator, axis.degree()) <= kMostExactWeight;
  }
  if (fits && divisor < kMostDivisor) return;

  // With u = 2^-53, a distance errs by 2 u, and is a linear weight. A cubic tap has three of them
  // and at most five roundings, so it errs by 11 u. At an edge, up to four taps add. Their sizes
  // come to less than twice their sum, which so errs by less than 32 u. The last 2 u cover the
  // products of those errors. 1 + error is a double.
  constexpr double kUnit = 0x1p-53;
  error = (plan.rank * (plan.axes.back().degree() == 1 ? 2 : 32) + 2) * kUnit;
  divisor = 1;
  for (int i = 0; i < kMostResizedAxes; ++i)
    units[i] = static_cast<double>(plan.axes[i].denominator);
}

Band::Band(const ResizedAxis& axis, double unit, bool is_transposed, Range results)
    : results_(results), starts_(results.size() + 1) {
  is_transposed ? list_columns(axis, unit) : list_rows(axis, unit);
  is_identity_ = source_count() == results.size();
  for (int64_t row = 0; is_identity_ && row < results.size(); ++row) {
    is_identity_ = taps(row).size() == 1 && taps(row)[0].source == row && taps(row)[0].weight == 1;
  }
}

void Band::list_rows(const ResizedAxis& axis, double unit) {
  taps_.resize(results_.size() * 2 * axis.reach());
  span_ = {axis.pixels, 0};
  int64_t count = 0;
  for (int64_t row = 0; row < results_.size(); ++row) {
    const Position at = axis.position(results_.begin + row);
    const Range read = axis.pixels_at(at);
    for (int64_t pixel = read.begin; pixel < read.end; ++pixel) {
      taps_[count++] = {pixel, weight_of(axis, unit, at, pixel)};
    }
    starts_[row + 1] = count;
    span_ = {std::min(span_.begin, read.begin), std::max(span_.end, read.end)};
  }
  taps_.resize(count);
  // Picking sources one by one costs about twice as much as copying a range.
  if (span_.size() <= count || span_.size() + 2 * axis.reach() < 2 * count) {
    for (Tap& tap : taps_) tap.source -= span_.begin;
    return;
  }
  listed_.resize(count);
  for (int64_t i = 0; i < count; ++i) listed_[i] = std::exchange(taps_[i].source, i);
}

// This is a counting sort of the outputs' taps by their pixels.
void Band::list_columns(const ResizedAxis& axis, double unit) {
  span_ = axis.readers_of(results_);
  std::vector<Position> positions(span_.size());
  for (int64_t i = 0; i < span_.size(); ++i) positions[i] = axis.position(span_.begin + i);
  const auto each_tap = [&](const auto& visit) {
    for (int64_t source = 0; source < span_.size(); ++source) {
      const Position at = positions[source];
      const Range read = intersect(axis.pixels_at(at), results_);
      for (int64_t pixel = read.begin; pixel < read.end; ++pixel) visit(source, at, pixel);
    }
  };
  each_tap([&](int64_t, Position, int64_t pixel) { ++starts_[pixel - results_.begin + 1]; });
  taps_.resize(std::reduce(starts_.begin(), starts_.end()));
  std::exclusive_scan(starts_.begin(), starts_.end(), starts_.begin(), int64_t{0});
  each_tap([&](int64_t source, Position at, int64_t pixel) {
    taps_[starts_[pixel - results_.begin + 1]++] = {source, weight_of(axis, unit, at, pixel)};
  });
}

}  // namespace halfulp::cpu
