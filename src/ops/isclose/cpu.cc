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

// The best kernels for two dtypes.
class Comparer {
 public:
  Comparer(DType x, DType y, const CloseOptions& options)
      : x_(x),
        y_(y),
        options_(options),
        simd_(close_kernels(is_half(x) ? x : DType::kFloat16)),
        in_floats_(simd_ != nullptr && is_half(x) && x == y &&
                   std::max(options.rtol, options.atol) <= CloseKernels::kLargestTolerance) {}

  void compare(const Run<2>& run, uint8_t* close) const {
    const auto [x, y] = run.inputs;
    if (in_floats_) {
      simd_->isclose(run.input<uint16_t>(0), run.input<uint16_t>(1), options_, close, run.count);
    } else if (simd_ != nullptr) {
      simd_->isclose_in_doubles(x, x_, y, y_, options_, close, run.count);
    } else {
      const auto plain = with_format(x_, [&]<class X>(X) {
        return with_format(y_, []<class Y>(Y) { return &plain_isclose<X, Y>; });
      });
      plain(x, y, options_, close, run.count);
    }
  }

  [[nodiscard]] bool surely_close(const Run<2>& run) const {
    return in_floats_ &&
           simd_->surely_close(run.input<uint16_t>(0), run.input<uint16_t>(1), options_, run.count);
  }

 private:
  DType x_;
  DType y_;
  const CloseOptions& options_;
  const CloseKernels* simd_;
  bool in_floats_;
};

}  // namespace

void isclose(const ConstView& x, const ConstView& y, const CloseOptions& options, const View& close,
             const Context& /*context*/) {
  const Comparer comparer(x.dtype, y.dtype, options);
  map_runs<2>({x, y}, close, 2, [&](const Run<2>& run, void* results) {
    comparer.compare(run, static_cast<uint8_t*>(results));
  });
}

bool allclose(const ConstView& x, const ConstView& y, const CloseOptions& options,
              const Dims& shape, const Context& /*context*/) {
  const Comparer comparer(x.dtype, y.dtype, options);
  return all_runs<2>({x, y}, shape, 2, [&](const Run<2>& run, Scratch& scratch) {
    if (comparer.surely_close(run)) return true;
    auto* close = scratch.reserve<uint8_t>(run.count);
    comparer.compare(run, close);
    return std::memchr(close, 0, run.count) == nullptr;
  });
}

}  // namespace halfulp::cpu
