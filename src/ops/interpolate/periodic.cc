#include "ops/interpolate/periodic.h"

#include <algorithm>
#include <numeric>

#include "core/dtype.h"
#include "ops/interpolate/layout.h"
#include "ops/interpolate/simd.h"

namespace halfulp::cpu {
namespace {

constexpr size_t kTo = ImageLayout::kTo;
constexpr size_t kFrom = ImageLayout::kFrom;
constexpr int kSpatial = ImageLayout::kSpatial;

// A grid of fewer results takes longer to describe than to compute.
constexpr int64_t kLeastGrid = 256;
// Along one axis, about so many results of a grid share a tile.
constexpr int64_t kTileSide = 16;
// Beyond this, an axis at a time adds far fewer terms.
constexpr int64_t kMostTermsPerOutput = 4;
// The weights and their divisor must be floats.
constexpr int64_t kMostDivisor = 1 << 24;

// After so many results, the weights may repeat.
int64_t period_of(const ResizedAxis& axis, bool is_transposed) {
  const bool has_step = !is_nearest(axis.mode) && axis.step > 0 && axis.step <= INT64_MAX;
  const int64_t pixels = has_step ? static_cast<int64_t>(axis.step) : axis.pixels;
  const int64_t outputs = has_step ? axis.denominator : axis.outputs;
  return (is_transposed ? pixels : outputs) / std::gcd(pixels, outputs);
}

// The sum kernels keep the sign of a result that underflows.
void clear_negative_zeros(Loop<2> box, uint16_t* to) {
  for (int axis = 0; axis < box.rank(); ++axis) box[axis].stride[kFrom] = 0;
  box.merge();
  const InterpolateKernels* simd = interpolate_kernels(DType::kFloat16);
  box.for_each_run(0, box.size(), [&](const Loop<2>::Offsets& at, int64_t count) {
    simd->clear_negative_zeros(to + at[kTo], count);
  });
}

}  // namespace

const SumKernels* PeriodicSummer::kernels_for(const InterpolatePlan& plan, bool is_transposed,
                                              const Loop<2>& loop, DType dtype) {
  const Loop<2>::Axis lanes = loop[ImageLayout::kLanes];
  if (!is_half(dtype) || lanes.stride != Loop<2>::Offsets{1, 1}) return nullptr;
  int64_t terms = 1;
  int64_t divisor = 1;
  int64_t grid = std::min(lanes.length, kLeastGrid);
  for (int i = 0; i < kMostResizedAxes; ++i) {
    const ResizedAxis& axis = plan.axes[i];
    if (axis.degree() != 1 || axis.denominator > kMostDivisor / divisor) return nullptr;
    divisor *= axis.denominator;
    if (axis.denominator > 1 && axis.outputs > axis.pixels) terms *= 2;
    const int64_t side = std::min(loop[kSpatial + i].length, kTileSide);
    grid *= std::max<int64_t>(side / period_of(axis, is_transposed), 1);
  }
  const bool suits = terms <= kMostTermsPerOutput && grid >= kLeastGrid;
  return suits ? sum_kernels(dtype, lanes.length) : nullptr;
}

void PeriodicSummer::sum(const SumKernels& kernels, const Loop<2>& box,
                         const std::array<const Band*, kMostResizedAxes>& bands,
                         const uint16_t* from, uint16_t* to) {
  int64_t divisor = 1;
  for (int i = 0; i < kMostResizedAxes; ++i) {
    find_groups(i, *bands[i]);
    divisor *= plan_.axes[i].denominator;
  }
  const RoundUpward mode;
  const auto sum_grid = [&](const std::array<Group, kMostResizedAxes>& groups) {
    offsets_.assign(1, 0);
    weights_.assign(1, 1);
    Loop<2> grid = box;
    uint16_t* corner = to;
    for (int i = 0; i < kMostResizedAxes; ++i) {
      const auto& [rows, shift] = groups[i];
      const Loop<2>::Offsets stride = box[kSpatial + i].stride;
      add_axis(*bands[i], rows.first, stride[kFrom], exact_unit(plan_.axes[i]));
      grid[kSpatial + i] = {rows.count, {rows.step * stride[kTo], shift * stride[kFrom]}};
      corner += rows.first * stride[kTo];
    }
    const int64_t length = grid.pop_back().length;
    grid.merge();
    const Steps inner = take_steps(grid, kFrom, kTo);
    const Steps outer = take_steps(grid, kFrom, kTo);
    const bool is_weighted = std::ranges::any_of(weights_, [](double it) { return it != 1; });
    const Terms terms(offsets_, divisor, is_weighted ? weights_.data() : nullptr);
    grid.for_each([&](const Loop<2>::Offsets& at) {
      kernels.sum_rows(terms, {from + at[kFrom], corner + at[kTo], length, inner, outer, &ahead_});
    });
  };
  for (const Group& depth : groups_[0]) {
    for (const Group& height : groups_[1]) {
      for (const Group& width : groups_[2]) sum_grid({depth, height, width});
    }
  }
  if (divisor > 1) clear_negative_zeros(box, to);
}

void PeriodicSummer::find_groups(int axis, const Band& band) {
  const int64_t count = band.results().size();
  const int64_t period = std::min(period_of(plan_.axes[axis], is_transposed_), count);
  const int64_t shift = period_of(plan_.axes[axis], !is_transposed_);
  const auto is_shifted = [&](const Tap& earlier, const Tap& later) {
    return later.weight == earlier.weight &&
           band.source(later.source) == band.source(earlier.source) + shift;
  };
  std::vector<Group>& groups = groups_[axis];
  groups.clear();
  for (int64_t phase = 0; phase < period; ++phase) {
    for (int64_t row = phase; row < count; row += period) {
      if (row > phase && std::ranges::equal(band.taps(row - period), band.taps(row), is_shifted)) {
        ++groups.back().rows.count;
        groups.back().shift = band.taps(row).empty() ? 0 : shift;
      } else {
        groups.push_back({{row, 1, period}, 0});
      }
    }
  }
}

// Each term so far becomes one for each of the row's taps.
void PeriodicSummer::add_axis(const Band& band, int64_t row, int64_t stride, double unit) {
  const std::span<const Tap> taps = band.taps(row);
  const size_t before = offsets_.size();
  offsets_.resize(before * taps.size());
  weights_.resize(before * taps.size());
  for (size_t k = offsets_.size(); k-- > 0;) {
    const Tap& tap = taps[k % taps.size()];
    offsets_[k] = offsets_[k / taps.size()] + band.source(tap.source) * stride;
    weights_[k] = weights_[k / taps.size()] * tap.weight * unit;
  }
}

}  // namespace halfulp::cpu
