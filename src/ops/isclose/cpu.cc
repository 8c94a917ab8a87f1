#include <algorithm>
#include <cstring>

#include "core/dtype.h"
#include "cpu/elementwise.h"
#include "ops/isclose/element.h"
#include "ops/isclose/kernels.h"
#include "ops/isclose/simd.h"

namespace halfulp::cpu {
namespace {

template <class X, class Y>
void plain_isclose(const void* x, const void* y, const CloseOptions& options, uint8_t* close,
                   int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    close[i] = is_close(to_double<X>(static_cast<const BitsOf<X>*>(x)[i]),
                        to_double<Y>(static_cast<const BitsOf<Y>*>(y)[i]), options);
  }
}

const CloseKernels* kernels_for(DType x, DType y, const CloseOptions& options) {
  const bool suits =
      x == y && std::max(options.rtol, options.atol) <= CloseKernels::kLargestTolerance;
  return suits ? close_kernels(x) : nullptr;
}

CloseRun* choose(DType x, DType y, const CloseOptions& options) {
  if (const CloseKernels* simd = kernels_for(x, y, options)) return simd->isclose;
  return with_format(x, [&]<class X>(X) {
    return with_format(y, []<class Y>(Y) -> CloseRun* { return plain_isclose<X, Y>; });
  });
}

}  // namespace

void isclose(const ConstView& x, const ConstView& y, const CloseOptions& options, const View& close,
             const Context& /*context*/) {
  CloseRun* compare = choose(x.dtype, y.dtype, options);
  map_runs<2>({x, y}, close, 2, [&](const Run<2>& run, void* results) {
    compare(run.inputs[0], run.inputs[1], options, static_cast<uint8_t*>(results), run.count);
  });
}

bool allclose(const ConstView& x, const ConstView& y, const CloseOptions& options,
              const Dims& shape, const Context& /*context*/) {
  CloseRun* compare = choose(x.dtype, y.dtype, options);
  const CloseKernels* simd = kernels_for(x.dtype, y.dtype, options);
  return all_runs<2>({x, y}, shape, 2, [&](const Run<2>& run, Scratch& scratch) {
    if (simd != nullptr &&
        simd->surely_close(run.input<uint16_t>(0), run.input<uint16_t>(1), options, run.count))
      return true;
    auto* close = scratch.reserve<uint8_t>(run.count);
    compare(run.inputs[0], run.inputs[1], options, close, run.count);
    return std::memchr(close, 0, run.count) == nullptr;
  });
}

}  // namespace halfulp::cpu
