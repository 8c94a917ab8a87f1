#include "ops/pool/cpu/tiles/stencils.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/dtype.h"
#include "ops/pool/cpu/separable.h"

namespace halfulp::cpu {

namespace {

// The period after which adaptive windows nearly repeat, chosen to give the fewest runs. Each phase
// of the period starts a run, and another starts whenever either end of the phase's windows drifts
// across a position.
int64_t near_period(const GatherAxis& axis, int64_t results) {
  const double ratio =
      static_cast<double>(axis.source_count()) / static_cast<double>(axis.result_count());
  int64_t best = 1;
  auto fewest_runs = static_cast<double>(results);
  for (int64_t period = 1; static_cast<double>(period) < fewest_runs; ++period) {
    const double shift = ratio * static_cast<double>(period);
    const double drift = std::abs(shift - std::round(shift));
    const double runs = static_cast<double>(period) + 2 * drift * static_cast<double>(results);
    if (runs >= fewest_runs) continue;
    fewest_runs = runs;
    best = period;
  }
  return best;
}

}  // namespace

void Stencils::prepare(const PoolTile& tile) {
  const ColumnLayout layout = column_layout(tile);
  const bool moved = strides_ != tile.in.stride || layout.lanes != layout_.lanes;
  strides_ = tile.in.stride;
  layout_ = layout;
  size_t combinations = 1;
  for (int a = 0; a < 3; ++a) {
    if (axes_[a].results != tile.results[a]) {
      lay_out(a, tile);
      if (a > 0) find_runs(a);
    }
    combinations *= axes_[a].patterns.size();
  }
  if (moved || combinations != stencils_.size()) multiply_patterns();
}

ColumnLayout Stencils::column_layout(const PoolTile& tile) const {
  if (!vector_lanes_) return {};
  // Rows go together while they fit the L1 cache. Lanes are cut only to fit the L2 cache, since
  // sources are slow to read in pieces.
  const int64_t room = gather_.kind == PoolKind::kMax ? 6144 : 3072;
  const int64_t width = std::max<int64_t>(tile.sources[2].size(), 1);
  const int64_t fitting = std::max<int64_t>(8 * room / width / *vector_lanes_, 1);
  const int64_t lanes = *vector_lanes_ * std::min(tile.lanes / *vector_lanes_, fitting);
  return {std::max<int64_t>(room / (width * lanes), 1), width * lanes, lanes};
}

void Stencils::lay_out(int axis, const PoolTile& tile) {
  const Range results = tile.results[axis];
  const GatherAxis::Repetition repetition = gather_[axis].repetition();
  const Range repeating = intersect(results, repetition.results);
  axes_[axis].results = results;
  std::vector<StencilPlace>& places = axes_[axis].places;
  places.resize(results.size());
  int64_t same_until = 0;
  for (int64_t i = 0; i < results.size(); ++i) {
    const int64_t result = results.begin + i;
    StencilPlace& place = places[i];
    if (repeating.contains(result) && repeating.contains(result - repetition.period)) {
      place = places[i - repetition.period];
      place.source += repetition.shift;
    } else if (result < same_until) {
      place = places[i - 1];
    } else {
      place = place_of(axis, result, tile);
      if (gather_.kind == PoolKind::kAverage) same_until = gather_[axis].same_sources_until(result);
    }
    place.repeats = i > 0 && place.source == places[i - 1].source &&
                    place.pattern == places[i - 1].pattern && place.code == places[i - 1].code;
  }
}

StencilPlace Stencils::place_of(int axis, int64_t result, const PoolTile& tile) {
  const PoolAxis& windows = gather_.plan.axes[axis];
  const Progression sources = gather_[axis].sources(result);
  std::vector<int64_t>& tags = candidate_.tags;
  tags.assign(sources.count, 1);
  candidate_.step = sources.count > 1 ? sources.step : 0;
  candidate_.divisor = 1;
  int64_t code = 0;

  if (gather_.kind == PoolKind::kMax) {
    const int64_t radix = gather_.plan.winner_radix()[axis];
    for (int64_t i = 0; i < sources.count; ++i) {
      const int64_t tap = gather_.backward ? windows.tap_number(sources[i], result) : i;
      if (i == 0) code = tap * radix;
      tags[i] = tap * radix - code;
    }
  } else if (gather_.backward) {
    for (int64_t i = 0; i < sources.count; ++i) {
      tags[i] = windows.divisor(sources[i]);
      candidate_.divisor = std::lcm(candidate_.divisor, tags[i]);
    }
    for (int64_t& tag : tags) tag = candidate_.divisor / tag;
  } else {
    candidate_.divisor = windows.divisor(result);
  }

  std::vector<Pattern>& patterns = axes_[axis].patterns;
  const size_t pattern = std::find(patterns.begin(), patterns.end(), candidate_) - patterns.begin();
  if (pattern == patterns.size()) patterns.push_back(candidate_);
  const int64_t first = sources.count > 0 ? sources.first - tile.sources[axis].begin : 0;
  return {first, static_cast<int32_t>(pattern), static_cast<uint16_t>(code), false};
}

void Stencils::find_runs(int axis) {
  const std::vector<StencilPlace>& places = axes_[axis].places;
  std::vector<StencilRun>& runs = axes_[axis].runs;
  const auto add_runs = [&](int64_t begin, int64_t end, int64_t step, bool may_copy) {
    for (int64_t first = begin; first < end; first += runs.back().count * step) {
      StencilPlace start = places[first];
      start.repeats &= may_copy;
      StencilRun run{start, first, 1, step, 0};
      for (int64_t i = first + step; i < end; i += step, ++run.count) {
        if (run.count == 1) run.source_step = places[i].source - start.source;
        if (places[i].pattern != start.pattern || places[i].code != start.code ||
            (start.repeats && !places[i].repeats) || (!start.repeats && run.source_step == 0) ||
            places[i].source != start.source + run.count * run.source_step) {
          break;
        }
      }
      runs.push_back(run);
    }
  };
  const Range results = axes_[axis].results;
  // Each phase of a period makes long runs.
  const auto cover = [&](Range phased, int64_t period) {
    runs.clear();
    add_runs(0, phased.begin, 1, true);
    for (int64_t phase = 0; phase < std::min(period, phased.size()); ++phase) {
      // The first phase cannot copy the result before it, which belongs to the last phase.
      add_runs(phased.begin + phase, phased.end, period, phase > 0 || period == 1);
    }
    add_runs(phased.end, results.size(), 1, true);
  };
  const GatherAxis::Repetition repetition = gather_[axis].repetition();
  Range phased = intersect(results, repetition.results);
  if (phased.size() >= 3 * repetition.period) {
    phased = {phased.begin - results.begin, phased.end - results.begin};
    while (!phased.empty() && places[phased.begin].repeats) ++phased.begin;
    return cover(phased, repetition.period);
  }
  cover({0, results.size()}, 1);
  if (!gather_.plan.axes[axis].adaptive) return;
  std::vector<StencilRun> in_order = runs;
  cover({0, results.size()}, near_period(gather_[axis], results.size()));
  if (runs.size() >= in_order.size()) runs = std::move(in_order);
}

void Stencils::multiply_patterns() {
  size_t stencils = 1;
  size_t terms = 1;
  for (const Axis& axis : axes_) {
    size_t sources = 0;
    for (const Pattern& pattern : axis.patterns) sources += pattern.tags.size();
    stencils *= axis.patterns.size();
    terms *= sources + 1;  // The columns method also has stencils without this axis.
  }
  // Stencils point into the lists, which therefore must not move.
  const auto restart = [](auto& list, size_t capacity) {
    list.clear();
    list.reserve(capacity);
  };
  const bool is_max = gather_.kind == PoolKind::kMax;
  restart(stencils_, stencils);
  restart(offsets_, terms);
  restart(codes_, is_max ? terms : 0);
  restart(weights_, is_max ? 0 : terms);
  of_columns_.clear();
  across_columns_.clear();
  const Pattern unit{.tags = {is_max ? 0 : 1}};
  for (const Pattern& d : axes_[0].patterns) {
    for (const Pattern& h : axes_[1].patterns) {
      for (const Pattern& w : axes_[2].patterns) stencils_.push_back(product(d, h, w, strides_));
      if (goes_by_columns()) of_columns_.push_back(product(d, h, unit, strides_));
    }
  }
  if (!goes_by_columns()) return;
  const int64_t column = layout_.lanes * (is_max ? 1 : ColumnLayout::kSumSize);
  for (const Pattern& w : axes_[2].patterns) {
    across_columns_.push_back(product(unit, unit, w, {0, 0, column}));
  }
}

Stencil Stencils::product(const Pattern& d, const Pattern& h, const Pattern& w,
                          const Index3& strides) {
  const size_t first = offsets_.size();
  const Box all{{{0, std::ssize(d.tags)}, {0, std::ssize(h.tags)}, {0, std::ssize(w.tags)}}};
  const Index3 steps{d.step * strides[0], h.step * strides[1], w.step * strides[2]};
  bool weighted = false;
  for_each_in(all, [&](const Index3& i) {
    offsets_.push_back(dot(i, steps));
    if (gather_.kind == PoolKind::kMax) {
      codes_.push_back(static_cast<uint16_t>(d.tags[i[0]] + h.tags[i[1]] + w.tags[i[2]]));
    } else {
      weights_.push_back(static_cast<double>(d.tags[i[0]] * h.tags[i[1]] * w.tags[i[2]]));
      weighted |= weights_.back() != 1;
    }
  });
  const std::span<const int64_t> offsets(offsets_);
  const Terms terms(offsets.subspan(first), d.divisor * h.divisor * w.divisor,
                    weighted ? &weights_[first] : nullptr);
  return {terms, codes_.empty() ? nullptr : codes_.data() + first};
}

double most_stencil_bytes(const Gather& gather) {
  double stencils = 1;
  double terms = 1;
  for (int a = 0; a < 3; ++a) {
    const PoolAxis& axis = gather.plan.axes[a];
    const int64_t sources = gather[a].most_sources();
    // Forward, each clipped window may have a pattern of its own. Backward, the pattern changes
    // whenever a position near a border gains or loses a reader.
    const int64_t whole = std::max<int64_t>(GatherAxis(axis, false).repetition().results.size(), 0);
    const int64_t clipped = axis.adaptive ? 2 : std::min(axis.outputs - whole, 4 * axis.kernel);
    const int64_t changes = axis.adaptive ? 4 : axis.stride > 1 ? 2 : 1;
    const int64_t most = gather.backward ? changes * (clipped + 2 * sources) + 1 : clipped + 1;
    const auto patterns = static_cast<double>(std::min(most, gather[a].result_count()));
    stencils *= patterns;
    terms *= patterns * static_cast<double>(sources) + (gather[a].is_unit() ? 0 : 1);
  }
  // A term has an offset, a weight or a code, and a tag in its pattern. The lists are allocated
  // anew when a tile brings more patterns, and for a moment both copies exist.
  return 2 * sizeof(Stencil) * stencils + 32 * terms;
}

bool has_small_denominators(const Gather& gather, DType dtype) {
  if (gather.kind == PoolKind::kMax) return true;
  const int64_t limit = is_half(dtype) ? kLargestDivisor : kLargestLateDivisor;
  if (!gather.backward) return gather.plan.largest_divisor() < static_cast<double>(limit);
  int64_t product = 1;
  for (const PoolAxis& axis : gather.plan.axes) {
    product *= common_multiple_of_divisors(axis, limit / product);
    if (product == 0) return false;
  }
  return true;
}

}  // namespace halfulp::cpu
