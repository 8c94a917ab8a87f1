#include "ops/pool/cpu/method.h"

#include <algorithm>
#include <span>

#include "core/dtype.h"
#include "numeric/exact_sum.h"
#include "ops/pool/cpu/disjoint.h"
#include "ops/pool/cpu/scatter.h"
#include "ops/pool/cpu/sliding.h"
#include "ops/pool/cpu/small.h"
#include "ops/pool/cpu/spread.h"
#include "ops/pool/cpu/tiles/layout.h"
#include "ops/pool/cpu/tiles/stencils.h"
#include "ops/pool/cpu/wide.h"

namespace halfulp::cpu {
namespace {

using enum PoolMethod;

// What each method can do.

bool has_columns(const Gather& gather) {
  const PoolAxis& along = gather.plan.axes[2];
  if (along.adaptive) return false;
  return !gather.backward || (gather.kind == PoolKind::kAverage && along.stride == 1);
}

bool can_run_in_tiles(PoolMethod method, const PoolCall& call, const PoolMachine& machine) {
  const bool has_winners = call.gather.backward || call.finds_argmax();
  const bool fits_lanes = call.is_max()
                              ? !has_winners || call.plan().winners_dtype() == DType::kInt16
                              : has_exact_divisors(call.plan());
  if (!fits_lanes) return false;
  if (method == kColumns && !has_columns(call.gather)) return false;
  if (method == kSweeps ? call.is_max() && call.gather.backward
                        : !has_small_denominators(call.gather, call.in.dtype)) {
    return false;
  }
  return tiles_fit_scratch(call, method, machine);
}

// Whether a method gives the right result for a call, within the call's scratch.
bool can_run(PoolMethod method, const PoolCall& call, const PoolMachine& machine) {
  const bool has_simd = machine.lanes > 0;
  const bool has_halves = has_simd && is_half(call.in.dtype);
  const bool is_max_gradient = call.is_max() && call.gather.backward;
  switch (method) {
    case kReference:
      return true;
    case kSmall:  // It needs no SIMD, but the scalar target is kept for the reference kernel.
      return has_halves && can_pool_small(call);
    case kDisjoint:
      return has_halves && can_pool_disjoint(call);
    case kColumns:
      return has_halves && can_run_in_tiles(method, call, machine);
    case kStencils:
    case kSweeps:
      return has_simd && can_run_in_tiles(method, call, machine);
    case kSliding:
      return has_simd && can_slide(call);
    case kWide:
      return has_simd && !call.gather.backward &&
             (call.is_max() || has_exact_divisors(call.plan()));
    case kSpread:
      return !call.is_max() && call.gather.backward && can_spread(call.plan());
    case kScatter:
      return has_simd && is_max_gradient && can_scatter(call, machine);
    case kSparse:
      return is_max_gradient;
  }
  return false;
}

// Where each method is quick. The constants are measured crossovers.

bool is_tiny(const PoolCall& call) {
  constexpr double kMostSteps = 1400;
  constexpr double kStepsForAnOutput = 8;
  auto outputs = static_cast<double>(call.planes());
  for (const PoolAxis& axis : call.plan().axes) outputs *= static_cast<double>(axis.outputs);
  const auto taps = static_cast<double>(call.plan().winner_count());
  const double zeros = call.gather.backward ? outputs / call.plan().outputs_per_element() : 0;
  return outputs * (taps + kStepsForAnOutput) + zeros <= kMostSteps;
}

bool has_few_large_windows(const PoolCall& call) {
  const auto taps = static_cast<double>(call.plan().winner_count());
  if (taps < 400 || taps * call.plan().outputs_per_element() > 4) return false;
  if (call.planes() < 16) return true;
  const bool is_channels_last = call.in.strides[1] == 1 && call.in.shape[1] > 1;
  return taps >= (is_channels_last ? 400 : 1000) * (call.finds_argmax() ? 3 : 1);
}

bool has_very_few_outputs(const PoolPlan& plan) { return plan.outputs_per_element() * 1024 < 1; }

bool is_in_place(const ConstView& in, int64_t lanes) {
  return in.strides[1] == 1 && in.shape[1] >= lanes;
}

// The terms that a result takes on average if it goes by columns, or nothing if that is no gain.
std::optional<double> terms_by_columns(const Gather& gather) {
  const bool is_max = gather.kind == PoolKind::kMax;
  if (!has_columns(gather)) return std::nullopt;
  const auto each_result = [&](int axis, int64_t count) {
    return static_cast<double>(count) / static_cast<double>(gather[axis].result_count());
  };
  const auto sources = [&](int axis) {
    const PoolAxis& windows = gather.plan.axes[axis];
    return each_result(axis, windows.outputs) * static_cast<double>(windows.most_taps());
  };
  const double column = sources(0) * sources(1);
  const double pass = is_max ? 4.5 : 2;  // The cost of the second pass, in terms.
  const double terms = each_result(2, gather[2].source_count()) * (column + pass) + sources(2);
  return terms < column * sources(2) ? std::optional(terms) : std::nullopt;
}

// Compares the two for the gradient of a maximum, in measured cycles for a vector of dx.
bool stencils_beat_scatter(const PoolPlan& plan, const ConstView& dy, int64_t vector_lanes) {
  const auto lanes = static_cast<double>(vector_lanes);
  const double outputs = plan.outputs_per_element();
  // The share of results that start a run of equal stencils. Near a border each result does, and
  // adaptive windows have short runs throughout.
  double runs = 1;
  for (const PoolAxis& axis : std::span(plan.axes).last(2)) {
    const double share =
        static_cast<double>(2 * axis.most_taps()) / static_cast<double>(axis.length);
    runs *= std::min(axis.adaptive ? share + 0.3 : share, 1.0);
  }
  const double terms = 6 + 5 * static_cast<double>(plan.winner_count()) * outputs;
  if (is_in_place(dy, vector_lanes)) {
    const double vectors = static_cast<double>(dy.shape[1]) / lanes;
    const Index3 plane{plan.axes[0].length, plan.axes[1].length, plan.axes[2].length};
    const double image = static_cast<double>(dy.shape[1]) * product_of(plane);
    const double for_cuts = fits_one_scatter_block(image) ? 1 : 1.5;
    return terms + 85 * runs / vectors <= for_cuts * scatter_cost(outputs, lanes);
  }
  // In float32 the transpositions and the terms cost twice as much, but scattering does not.
  if (!is_half(dy.dtype) && (plan.has_windows_apart() || terms > 30)) return false;
  const auto planes = static_cast<double>(dy.shape[0] * dy.shape[1]);
  const double filled = plan.axes[2].adaptive ? std::min(planes / lanes, 1.0) : 1;
  return terms + 85 * runs + 8 * (1 + outputs) <= filled * scatter_cost(outputs, lanes);
}

// The quickest of stencils, columns and sweeps, given enough planes and enough scratch.
PoolMethod quickest_in_tiles(const PoolCall& call, int64_t lanes, const Workload& work) {
  if (!is_half(call.in.dtype)) {
    // Stencils widen a float32 again for each result. They still win with more overlap if the
    // channels are last, since the sweeps then read only a few channels of each position at a time.
    const bool in_place = is_in_place(call.in, lanes);
    const double most_terms = in_place && !call.is_max() ? 256 : 64;
    return work.overlap() <= (in_place ? 5 : 3.2) && work.terms <= most_terms ? kStencils : kSweeps;
  }
  const Gather& gather = call.gather;
  const bool is_max = gather.kind == PoolKind::kMax;
  // Windows that barely overlap come in few patterns, so their stencils may be long.
  if (work.terms > (work.overlap() <= 1.25 ? 1 << 16 : 1 << 12)) return kSweeps;
  // Sweeps take the same time for any window. The others' time follows the terms that they add for
  // each element that is read or written.
  const std::optional<double> by_columns = terms_by_columns(gather);
  if (!by_columns) return work.overlap() <= (is_max ? 10 : 15) ? kStencils : kSweeps;
  const double terms = *by_columns * work.results / (work.sources + work.results);
  return work.terms <= 400 && terms <= 9 ? kColumns : work.overlap() <= 10 ? kStencils : kSweeps;
}

// The sweeps lose in two cases. With few planes they fill their lanes with parts of a plane, and
// large windows then make every lane read nearly the same sources. And along a dilated axis they
// cannot slide, so each result costs the window's length.
bool sliding_beats_sweeps(const PoolCall& call, const PoolMachine& machine, const Workload& work) {
  double slowdown = 1;
  for (int a = 0; a < 3; ++a) {
    if (call.plan().axes[a].dilation > 1)
      slowdown += static_cast<double>(call.gather[a].most_sources()) / 16;
  }
  if (call.planes() >= machine.lanes && slowdown == 1) return false;
  // How many elements the sliding method gets through while a sweep does one vector.
  const double elements_each = !call.is_max() ? 1.5 : call.finds_argmax() ? 0.6 : 0.5;
  return slowdown * elements_each * TileLayout(call, kSweeps, machine).vectors_visited() >
         static_cast<double>(call.planes()) * (work.sources + work.results);
}

}  // namespace

PoolMethod choose_method(const PoolCall& call, const PoolMachine& machine,
                         const PoolOverrides& overrides) {
  if (overrides.forced && can_run(*overrides.forced, call, machine)) return *overrides.forced;
  const auto can = [&](PoolMethod method) {
    return (overrides.allowed & only(method)) != 0 && can_run(method, call, machine);
  };
  if (is_tiny(call) && can(kSmall)) return kSmall;

  if (call.is_max() && call.gather.backward) {
    if (can(kDisjoint)) return kDisjoint;
    // The blocks of `scatter` hold whole windows, so large ones leave only short runs of channels.
    const bool has_large_windows = call.plan().winner_count() >= 64;
    if (has_large_windows && call.out->strides[1] == 1 && call.plan().has_windows_apart() &&
        can(kSparse)) {
      return kSparse;
    }
    if (has_very_few_outputs(call.plan())) {
      if (call.plan().has_windows_apart() && can(kScatter)) return kScatter;
      if (can(kSparse)) return kSparse;
    }
    if (machine.lanes > 0 && stencils_beat_scatter(call.plan(), call.in, machine.lanes) &&
        can(kStencils)) {
      return kStencils;
    }
    if (can(kScatter)) return kScatter;
    return can(kSparse) ? kSparse : kReference;
  }

  if (can(kSpread)) return kSpread;
  if ((has_few_large_windows(call) || averages_short_rows(call)) && can(kWide)) return kWide;
  if (can(kDisjoint)) return kDisjoint;
  const Workload work(call.gather);
  const PoolMethod in_tiles = quickest_in_tiles(call, machine.lanes, work);
  if (in_tiles == kColumns && can(kColumns)) return kColumns;
  if (in_tiles != kSweeps && can(kStencils)) return kStencils;
  if (can(kSweeps)) {
    return sliding_beats_sweeps(call, machine, work) && can(kSliding) ? kSliding : kSweeps;
  }
  // Tiles can outgrow the scratch even with few taps, if a huge dilation spreads those out.
  const bool has_few_taps = !call.gather.backward && work.terms <= 8;
  return !has_few_taps && can(kSliding) ? kSliding : kReference;
}

}  // namespace halfulp::cpu
