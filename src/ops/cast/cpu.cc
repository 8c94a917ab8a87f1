#include "core/dtype.h"
#include "cpu/elementwise.h"
#include "ops/cast/kernels.h"
#include "ops/cast/simd.h"

namespace halfulp::cpu {
namespace {

template <class From, class To>
void plain_cast(const void* from, void* to, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    static_cast<BitsOf<To>*>(to)[i] = convert<To, From>(static_cast<const BitsOf<From>*>(from)[i]);
  }
}

CastRun* choose(DType from, DType to) {
  if (const CastKernels* simd = cast_kernels(from)) return simd->from_half[static_cast<int>(to)];
  if (const CastKernels* simd = cast_kernels(to)) return simd->to_half[static_cast<int>(from)];
  return with_format(from, [&]<class From>(From) {
    return with_format(to, []<class To>(To) -> CastRun* { return plain_cast<From, To>; });
  });
}

}  // namespace

void cast(const ConstView& x, const View& y, const Context& /*context*/) {
  CastRun* run_cast = choose(x.dtype, y.dtype);
  map_runs<1>({x}, y, 2,
              [&](const Run<1>& run, void* to) { run_cast(run.inputs[0], to, run.count); });
}

}  // namespace halfulp::cpu
