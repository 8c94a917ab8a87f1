#include "core/checks.h"
#include "halfulp/cast.h"
#include "ops/cast/kernels.h"

namespace halfulp {

void cast(const ConstView& x, const View& y, const Context& context) {
  const Checks check("cast");
  check.input("x", x);
  const auto kernel = find_kernel(kCast, check, "x", x);
  check.output("the result", y, x.shape, y.dtype, x.device);
  if (!is_floating(y.dtype)) {
    check.fail<TypeError>("dtype must be one of float16, bfloat16, float32, float64, got ",
                          y.dtype);
  }
  check.apart("the result", y, "x", x);
  kernel(x, y, context);
}

}  // namespace halfulp
