#include "core/dtype.h"
#include "cpu/elementwise.h"
#include "ops/lgamma/kernels.h"
#include "ops/lgamma/simd.h"
#include "ops/lgamma/special.h"
#include "ops/lgamma/tables.h"

namespace halfulp::cpu {
namespace {

template <class F>
void forward_run(const BitsOf<F>* x, BitsOf<F>* y, int64_t count, const LgammaKernels* simd) {
  if constexpr (Half<F>) {
    const auto& table = LgammaTable<F>::get().values;
    if (simd != nullptr) return simd->look_up(table.data(), x, y, count);
    for (int64_t i = 0; i < count; ++i) y[i] = table[x[i]];
  } else {
    for (int64_t i = 0; i < count; ++i) y[i] = from_double<F>(log_gamma(to_double<F>(x[i])));
  }
}

template <class F>
void backward_run(const BitsOf<F>* dy, const BitsOf<F>* x, BitsOf<F>* dx, int64_t count,
                  const LgammaKernels* simd) {
  if constexpr (Half<F>) {
    if (simd != nullptr) return simd->backward(dy, x, dx, count);
    const auto& table = DigammaTable<F>::get();
    for (int64_t i = 0; i < count; ++i) dx[i] = table.gradient(dy[i], x[i]);
  } else {
    for (int64_t i = 0; i < count; ++i) {
      dx[i] = from_double<F>(to_double<F>(dy[i]) * digamma(to_double<F>(x[i])));
    }
  }
}

int64_t cost_of(DType dtype) { return is_half(dtype) ? 3 : 4 * kScalarCost; }

}  // namespace

void lgamma(const ConstView& x, const View& y, const Context& /*context*/) {
  const LgammaKernels* simd = lgamma_kernels(x.dtype);
  with_format(x.dtype, [&]<class F>(F) {
    map_runs<1>({x}, y, cost_of(x.dtype), [&](const Run<1>& run, void* results) {
      forward_run<F>(run.input<BitsOf<F>>(0), static_cast<BitsOf<F>*>(results), run.count, simd);
    });
  });
}

void lgamma_backward(const ConstView& dy, const ConstView& x, const View& dx,
                     const Context& /*context*/) {
  const LgammaKernels* simd = lgamma_kernels(x.dtype);
  with_format(x.dtype, [&]<class F>(F) {
    map_runs<2>({dy, x}, dx, cost_of(x.dtype), [&](const Run<2>& run, void* results) {
      backward_run<F>(run.input<BitsOf<F>>(0), run.input<BitsOf<F>>(1),
                      static_cast<BitsOf<F>*>(results), run.count, simd);
    });
  });
}

}  // namespace halfulp::cpu
