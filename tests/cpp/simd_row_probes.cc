#include "simd_row_probes.h"

#include "cpu/reduce/strip.h"

HALFULP_BEGIN_SIMD
namespace {

HWY_INLINE DoubleLanes if_positive(const DoubleLanes& x, const DoubleLanes& yes,
                                   const DoubleLanes& no) {
  return each([](Doubles test, Doubles a, Doubles b)
                  HALFULP_INLINE { return hn::IfThenElse(hn::Gt(test, hn::Zero(kF64)), a, b); },
              x, yes, no);
}

void count(const reduce::Tile& tile) {
  for (Strip strip(tile); strip.next();) {
    DoubleLanes positives = double_lanes(0);
    for (int64_t i = 0; i < strip.steps(); ++i) {
      const DoubleLanes x = strip[RowProbes::kX].doubles(i);
      const DoubleLanes ones = if_positive(x, double_lanes(1), double_lanes(0));
      strip[RowProbes::kKept].keep(i, x);
      strip.add(strip[RowProbes::kTotal], i, ones);
      positives += ones;
    }
    strip.add(0, positives);
    strip.maximize(1, strip.indices(strip.steps() - 1));
  }
}

void choose(const reduce::Tile& tile, const double* values) {
  for (Strip strip(tile); strip.next();) {
    for (int64_t i = 0; i < strip.steps(); ++i) {
      const DoubleLanes x = strip[RowProbes::kKept].float64s(i);
      const DoubleLanes y =
          if_positive(x, strip[RowProbes::kWeight].doubles(i), strip.per_row(values));
      const DoubleLanes minus_x = double_lanes(0) - x;
      strip.leave_open(i, strip[RowProbes::kY].round(i, if_positive(minus_x, double_lanes(0), y),
                                                     if_positive(minus_x, double_lanes(1), y)));
    }
  }
}

constexpr RowProbes kProbes{count, choose};

}  // namespace

const RowProbes& row_probes(DType /*dtype*/) { return kProbes; }

HALFULP_END_SIMD
