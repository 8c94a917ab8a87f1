#include "core/checks.h"
#include "halfulp/masked_select.h"
#include "ops/masked_select/kernels.h"

namespace halfulp {

View masked_select(const ConstView& x, const ConstView& mask, const Allocator& allocate,
                   const Context& context) {
  const Checks check("masked_select");
  check.input("x", x);
  const auto kernel = find_kernel(kMaskedSelect, check, "x", x);
  check.input("mask", mask, mask.shape, DType::kBool, x.device);
  if (!allocate) check.fail("allocate must not be empty");
  const auto checked_allocate = [&](int64_t count) {
    check.shape("the result", {count}, size_of(x.dtype));
    const View y{allocate(count), x.dtype, {count}, {1}, x.device};
    check.output("the result", y);
    check.apart("the result", y, "x", x);
    check.apart("the result", y, "mask", mask);
    return y.data;
  };
  return kernel(check.broadcast("x", x.shape, "mask", mask.shape), x, mask,
                std::cref(checked_allocate), context);
}

void masked_select_backward(const ConstView& dy, const ConstView& mask, const View& dx,
                            const Context& context) {
  const Checks check("masked_select");
  const auto kernel = check_backward(kMaskedSelectBackward, check, dy, dy.shape, dx);
  check.input("mask", mask, mask.shape, DType::kBool, dx.device);
  check.apart("the gradient", dx, "mask", mask);
  kernel(check.broadcast("x", dx.shape, "mask", mask.shape), dy, mask, dx, context);
}

}  // namespace halfulp
