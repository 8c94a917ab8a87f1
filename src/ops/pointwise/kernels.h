#pragma once

#include "ops/kernel_table.h"
#include "ops/pointwise/curve.h"

namespace halfulp {

// A curve at x, times the factors that are not null. The arrays broadcast together. A result that
// lacks some of their axes, or has them with length 1, is the sum along those.
struct Pointwise {
  Curve curve;
  const ConstView* x;
  const ConstView* factor = nullptr;
  const ConstView* second_factor = nullptr;  // It comes only with the first, and with no sum.
  const ConstView* parameter = nullptr;      // The curve's first, for `pow` of two arrays.
};

namespace cpu {

void map_curve(const Pointwise& call, const View& y);
// The part of map_curve that sums. The call has a parameter, and a factor of the whole shape.
void sum_curve(const Pointwise& call, const View& sums);

void lgamma(const ConstView& x, const View& y, const Context& context);
void lgamma_backward(const ConstView& dy, const ConstView& x, const View& dx,
                     const Context& context);

}  // namespace cpu

namespace cuda {

void lgamma(const ConstView& x, const View& y, const Context& context);
void lgamma_backward(const ConstView& dy, const ConstView& x, const View& dx,
                     const Context& context);

}  // namespace cuda

static constexpr auto kPointwise = on_cpu(is_floating, cpu::map_curve);
static constexpr auto kLgamma = on_devices(is_floating, cpu::lgamma, cuda::lgamma);
static constexpr auto kLgammaBackward =
    on_devices(is_floating, cpu::lgamma_backward, cuda::lgamma_backward);

}  // namespace halfulp
