#include "ops/interpolate/tiers.h"

#include <algorithm>
#include <span>
#include <vector>

#include "core/element.h"
#include "cpu/float_mode.h"
#include "cpu/settle.h"

namespace halfulp::cpu {
namespace {

constexpr int64_t kSlack = InterpolateKernels::kSlack;

template <class Number>
Number exactly(int64_t integer) {
  const auto nearest = static_cast<double>(integer);
  const auto rest = static_cast<double>(integer - static_cast<int64_t>(nearest));
  return rest == 0 ? Number(nearest) : Number(nearest) + Number(rest);
}

// The terms of one result along one axis.
struct Terms {
  std::span<const Tap> taps;
  int64_t stride;  // Among the tile's sources.
};

// `weights` has one for each tap of each axis in turn.
template <class Number>
Number nested_sum(std::span<const Terms> axes, const Number* weights, const void* sources,
                  DType dtype, int64_t offset) {
  const std::span<const Tap> taps = axes[0].taps;
  const auto term = [&](const Tap& tap) {
    const int64_t at = offset + tap.source * axes[0].stride;
    if (axes.size() == 1) return Number(read_element(sources, dtype, at));
    return nested_sum(axes.subspan(1), weights + taps.size(), sources, dtype, at);
  };
  if (taps.empty()) return 0;
  Number sum = weights[0] * term(taps[0]);
  for (size_t i = 1; i < taps.size(); ++i) sum += weights[i] * term(taps[i]);
  return sum;
}

}  // namespace

void ResizeTiers::compute(const ResizedTile& tile) {
  int64_t count = tile.planes * tile.lanes;
  for (const Band* band : tile.bands) count *= band->results().size();
  if (simd_ == nullptr) {
    for (int64_t i = 0; i < count; ++i) settle_result(tile, i);
    return;
  }
  TileSums sums{};
  const auto is_exact = [&](bool is_bounded) {
    const WatchedRounding rounding(Direction::kUp);
    sums = add_up(tile, is_bounded);
    return rounding.was_exact();
  };
  if (!expects_exact_ || !is_exact(false)) {
    count_slow_path(SlowPath::kProductBounds, count);
    expects_exact_ = is_exact(true) && weighting_.is_exact();
  }
  auto* undecided = sums.negated != nullptr ? undecided_.reserve<int64_t>(count + kSlack) : nullptr;
  const int64_t listed = simd_->round(sums, count, weighting_.divisor, tile.results, undecided);
  for (const int64_t index : std::span(undecided, listed)) settle_result(tile, index);
}

TileSums ResizeTiers::add_up(const ResizedTile& tile, bool is_bounded) {
  std::array<int64_t, kMostResizedAxes> lengths{};
  int64_t count = tile.planes * tile.lanes;
  for (int i = 0; i < kMostResizedAxes; ++i) count *= lengths[i] = tile.bands[i]->source_count();
  TileSums sums = next_buffer(count, is_bounded);
  simd_->widen(tile.sources, count, weighting_.error, sums);

  const auto resize_axis = [&](int axis) {
    const Band& band = *tile.bands[axis];
    if (band.is_identity()) return;
    int64_t outer = tile.planes;
    int64_t inner = tile.lanes;
    for (int i = 0; i < kMostResizedAxes; ++i) {
      if (i != axis) (i < axis ? outer : inner) *= lengths[i];
    }
    sums = apply(band, outer, inner, sums);
    lengths[axis] = band.results().size();
  };
  // Inner axes cost the most for each element, so they go where the array is smallest.
  const auto shrinks = [&](int axis) {
    return tile.bands[axis]->source_count() > tile.bands[axis]->results().size();
  };
  for (int axis = 0; axis < kMostResizedAxes; ++axis) {
    if (shrinks(axis)) resize_axis(axis);
  }
  for (int axis = kMostResizedAxes - 1; axis >= 0; --axis) {
    if (!shrinks(axis)) resize_axis(axis);
  }
  return sums;
}

// Vectors run along the inner axis. If that would leave most of them empty, the outer axis is moved
// inside for the time being.
TileSums ResizeTiers::apply(const Band& band, int64_t outer, int64_t inner, TileSums from) {
  const auto combined = [&](TileSums sums, int64_t slices, int64_t row) {
    const TileSums to = next_buffer(slices * band.results().size() * row, sums.negated != nullptr);
    simd_->combine(band, slices, row, sums, to);
    return to;
  };
  if (2 * inner > simd_->vector_doubles || outer <= 2) return combined(from, outer, inner);
  const int64_t padded = round_up(outer, simd_->vector_doubles);
  const int64_t before = band.source_count() * inner;
  const int64_t after = band.results().size() * inner;
  const TileSums sums =
      combined(transposed(from, before, outer, before, padded), 1, inner * padded);
  return transposed(sums, padded, after, outer, after);
}

TileSums ResizeTiers::transposed(TileSums from, int64_t from_stride, int64_t rows, int64_t columns,
                                 int64_t to_stride) {
  const TileSums to =
      next_buffer(round_up(columns, simd_->vector_doubles) * to_stride, from.negated != nullptr);
  simd_->transpose(from.upper, from_stride, rows, columns, to.upper, to_stride);
  if (from.negated == nullptr) return to;
  simd_->transpose(from.negated, from_stride, rows, columns, to.negated, to_stride);
  return to;
}

// The slack is cleared, so that no leftover there can raise the processor's flag.
TileSums ResizeTiers::next_buffer(int64_t count, bool is_bounded) {
  const int64_t room = round_up(count + kSlack, kCacheLine / sizeof(double));
  current_ = 1 - current_;
  auto* upper = buffers_[current_].reserve<double>(is_bounded ? 2 * room : room);
  std::fill_n(upper + count, kSlack, 0);
  if (is_bounded) std::fill_n(upper + room + count, kSlack, 0);
  return {upper, is_bounded ? upper + room : nullptr};
}

void ResizeTiers::settle_result(const ResizedTile& tile, int64_t index) const {
  std::array<Terms, kMostResizedAxes> terms{};
  std::array<int64_t, kMostResizedAxes> results{};
  const int first = kMostResizedAxes - plan_.rank;
  int64_t rest = index / tile.lanes;
  int64_t stride = tile.lanes;
  size_t tap_count = 0;
  for (int i = kMostResizedAxes - 1; i >= first; --i) {
    const Band& band = *tile.bands[i];
    const int64_t row = rest % band.results().size();
    rest /= band.results().size();
    results[i] = band.results().begin + row;
    terms[i] = {band.taps(row), stride};
    stride *= band.source_count();
    tap_count += terms[i].taps.size();
  }
  const int64_t corner = rest * stride + index % tile.lanes;

  const auto formula = [&]<class Number>(Tier<Number>) {
    std::vector<Number> weights;
    weights.reserve(tap_count);
    Number divisor = weighting_.divisor;
    for (int i = first; i < kMostResizedAxes; ++i) {
      if (weighting_.is_exact()) {
        for (const Tap& tap : terms[i].taps) weights.emplace_back(tap.weight);
        continue;
      }
      const ResizedAxis& axis = plan_.axes[i];
      for (const Tap& tap : terms[i].taps) {
        const int64_t source = tile.bands[i]->source(tap.source);
        const Position at = axis.position(is_transposed_ ? source : results[i]);
        weights.push_back(axis.weight(at, is_transposed_ ? results[i] : source,
                                      exactly<Number>(at.past),
                                      exactly<Number>(axis.denominator - at.past)));
      }
      for (int k = 0; k < axis.degree(); ++k) divisor *= exactly<Number>(axis.denominator);
    }
    const auto axes = std::span<const Terms>(terms).subspan(first);
    return nested_sum(axes, weights.data(), tile.sources, dtype_, corner) / divisor;
  };
  write_element(tile.results, dtype_, index, settle(dtype_, Zeros::kPositive, formula));
}

}  // namespace halfulp::cpu
