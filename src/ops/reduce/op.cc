#include <algorithm>
#include <bit>
#include <limits>

#include "halfulp/reduce.h"
#include "ops/reduce/kernels.h"

namespace halfulp {
namespace {

// A checked call of one op, or of its gradient.
class ReduceCall {
 public:
  ReduceCall(const char* op, Reduction kind, const Dims& x_shape, const ReduceOptions& options,
             double correction = 0)
      : check_(op), plan_{kind, all_axes(x_shape.size()), correction} {
    check_.shape("x", x_shape);
    if (options.axes.size() > 0) plan_.axes = checked_axes(check_, options.axes, x_shape.size());
    y_shape_ = kind == Reduction::kRunningSum
                   ? x_shape
                   : reduced_shape(x_shape, plan_.axes, options.keepdims);
    check_.result_shape(y_shape_);
    for (int axis = 0; axis < x_shape.size(); ++axis) {
      if (has_axis(plan_.axes, axis)) plan_.length *= x_shape[axis];
    }
    if (kind == Reduction::kNormInfinity && plan_.length == 0) {
      check_.fail("a norm of order infinity needs rows that are not empty, got shape ", x_shape);
    }
  }

  [[nodiscard]] const Dims& y_shape() const { return y_shape_; }

  void forward(const ConstView& x, const View& y) const {
    check_.input("x", x);
    auto* kernel = find_kernel(kReduce, check_, "x", x);
    check_.output("the result", y, y_shape_, y.dtype, x.device);
    find_kernel(kReduce, check_, "the result", y);
    check_.apart("the result", y, "x", x);
    kernel(plan_, x, with_reduced_axes(y, plan_.axes, x.shape.size()));
  }

  // x is null if the op is linear.
  void backward(const ConstView& dy, const ConstView* x, View dx,
                const ConstView* dmean = nullptr) const {
    if (plan_.kind == Reduction::kSum || plan_.kind == Reduction::kMean) {
      for (int axis = 0; axis < std::min(dx.shape.size(), dx.strides.size()); ++axis) {
        if (has_axis(plan_.axes, axis) && dx.strides[axis] == 0 && dx.shape[axis] > 1)
          dx.shape[axis] = 1;
      }
    }
    check_.output("the gradient", dx);
    if (x != nullptr) {
      check_.input("x", *x, dx.shape, x->dtype, dx.device);
      find_kernel(kReduceBackward, check_, "x", *x);
      check_.apart("the gradient", dx, "x", *x);
    }
    auto* kernel = find_kernel(kReduceBackward, check_, "x", dx);
    const auto given = [&](const char* name, const ConstView& view) {
      check_.input(name, view, y_shape_, view.dtype, dx.device);
      find_kernel(kReduceBackward, check_, name, view);
      check_.apart("the gradient", dx, name, view);
      return with_reduced_axes(view, plan_.axes, dx.shape.size());
    };
    kernel(plan_, given("grad_out", dy),
           dmean != nullptr ? given("grad_mean", *dmean) : ConstView{},
           x != nullptr ? *x : ConstView{}, dx);
  }

 private:
  Checks check_;
  ReducePlan plan_;
  Dims y_shape_;
};

// Bits are compared, since the caller's floating-point mode may trap.
ReduceCall norm_call(const Dims& x_shape, const ReduceOptions& options, double ord) {
  const auto is = [&](double value) {
    return std::bit_cast<uint64_t>(ord) == std::bit_cast<uint64_t>(value);
  };
  if (!is(1) && !is(2) && !is(std::numeric_limits<double>::infinity())) {
    Checks("vector_norm").fail("ord must be 1, 2 or infinity, got ", ord);
  }
  const Reduction kind = is(1)   ? Reduction::kNorm1
                         : is(2) ? Reduction::kNorm2
                                 : Reduction::kNormInfinity;
  return {"vector_norm", kind, x_shape, options};
}

}  // namespace

Dims reduce_shape(const Dims& x_shape, const ReduceOptions& options) {
  return ReduceCall("reduce_shape", Reduction::kSum, x_shape, options).y_shape();
}

void sum(const ConstView& x, const ReduceOptions& options, const View& y,
         const Context& /*context*/) {
  ReduceCall("sum", Reduction::kSum, x.shape, options).forward(x, y);
}

void sum_backward(const ConstView& dy, const ReduceOptions& options, const View& dx,
                  const Context& /*context*/) {
  ReduceCall("sum", Reduction::kSum, dx.shape, options).backward(dy, nullptr, dx);
}

void mean(const ConstView& x, const ReduceOptions& options, const View& y,
          const Context& /*context*/) {
  ReduceCall("mean", Reduction::kMean, x.shape, options).forward(x, y);
}

void mean_backward(const ConstView& dy, const ReduceOptions& options, const View& dx,
                   const Context& /*context*/) {
  ReduceCall("mean", Reduction::kMean, dx.shape, options).backward(dy, nullptr, dx);
}

void var(const ConstView& x, const ReduceOptions& options, double correction, const View& y,
         const Context& /*context*/) {
  ReduceCall("var", Reduction::kVariance, x.shape, options, correction).forward(x, y);
}

void var_backward(const ConstView& dy, const ConstView& x, const ReduceOptions& options,
                  double correction, const View& dx, const Context& /*context*/) {
  ReduceCall("var", Reduction::kVariance, dx.shape, options, correction).backward(dy, &x, dx);
}

void stddev(const ConstView& x, const ReduceOptions& options, double correction, const View& y,
            const Context& /*context*/) {
  ReduceCall("std", Reduction::kDeviation, x.shape, options, correction).forward(x, y);
}

void stddev_backward(const ConstView& dy, const ConstView& x, const ReduceOptions& options,
                     double correction, const View& dx, const Context& /*context*/) {
  ReduceCall("std", Reduction::kDeviation, dx.shape, options, correction).backward(dy, &x, dx);
}

void var_mean_backward(const ConstView& dy, const ConstView& dmean, const ConstView& x,
                       const ReduceOptions& options, double correction, const View& dx,
                       const Context& /*context*/) {
  ReduceCall("var", Reduction::kVariance, dx.shape, options, correction)
      .backward(dy, &x, dx, &dmean);
}

void stddev_mean_backward(const ConstView& dy, const ConstView& dmean, const ConstView& x,
                          const ReduceOptions& options, double correction, const View& dx,
                          const Context& /*context*/) {
  ReduceCall("std", Reduction::kDeviation, dx.shape, options, correction)
      .backward(dy, &x, dx, &dmean);
}

Dims vector_norm_shape(const Dims& x_shape, const ReduceOptions& options, double ord) {
  return norm_call(x_shape, options, ord).y_shape();
}

void vector_norm(const ConstView& x, const ReduceOptions& options, double ord, const View& y,
                 const Context& /*context*/) {
  norm_call(x.shape, options, ord).forward(x, y);
}

void vector_norm_backward(const ConstView& dy, const ConstView& x, const ReduceOptions& options,
                          double ord, const View& dx, const Context& /*context*/) {
  norm_call(dx.shape, options, ord).backward(dy, &x, dx);
}

void logsumexp(const ConstView& x, const ReduceOptions& options, const View& y,
               const Context& /*context*/) {
  ReduceCall("logsumexp", Reduction::kLogSumExp, x.shape, options).forward(x, y);
}

void logsumexp_backward(const ConstView& dy, const ConstView& x, const ReduceOptions& options,
                        const View& dx, const Context& /*context*/) {
  ReduceCall("logsumexp", Reduction::kLogSumExp, dx.shape, options).backward(dy, &x, dx);
}

void cumsum(const ConstView& x, int64_t axis, const View& y, const Context& /*context*/) {
  ReduceCall("cumsum", Reduction::kRunningSum, x.shape, {{axis}}).forward(x, y);
}

void cumsum_backward(const ConstView& dy, int64_t axis, const View& dx,
                     const Context& /*context*/) {
  ReduceCall("cumsum", Reduction::kRunningSum, dx.shape, {{axis}}).backward(dy, nullptr, dx);
}

}  // namespace halfulp
