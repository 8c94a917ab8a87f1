#include "core/checks.h"
#include "halfulp/lgamma.h"
#include "ops/lgamma/kernels.h"

namespace halfulp {

void lgamma(const ConstView& x, const View& y, const Context& context) {
  check_forward(kLgamma, Checks("lgamma"), x, x.shape, y)(x, y, context);
}

void lgamma_backward(const ConstView& dy, const ConstView& x, const View& dx,
                     const Context& context) {
  const Checks check("lgamma");
  const auto kernel = check_backward(kLgammaBackward, check, dy, dx.shape, dx);
  check.input("x", x, dx.shape, dx.dtype, dx.device);
  check.apart("the gradient", dx, "x", x);
  kernel(dy, x, dx, context);
}

}  // namespace halfulp
