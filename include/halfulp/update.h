#pragma once

#include <cstdint>

#include "halfulp/array.h"

// The elementwise updates of optimizers, and evenly spaced numbers.
//
// The inputs broadcast. Each array of a call, results and gradients too, may have any floating
// dtype, and each element is the exact value rounded once to that dtype. Zeros have IEEE's signs.
// `y` may be the very same view as an input.
//
// Each gradient has a function of its own, whose last array has the shape of that input. The
// gradient of an input that was broadcast is one sum.
namespace halfulp {

/// y = x + alpha * other.
HALFULP_API void add(const ConstView& x, const ConstView& other, double alpha, const View& y,
                     const Context& context = {});
/// This is also x's gradient in `sub`, `addcmul` and `addcdiv`. If dx has dy's shape and dtype, it
/// is a copy.
HALFULP_API void add_backward_x(const ConstView& dy, const View& dx, const Context& context = {});
HALFULP_API void add_backward_other(const ConstView& dy, double alpha, const View& dother,
                                    const Context& context = {});

/// y = x - alpha * other.
HALFULP_API void sub(const ConstView& x, const ConstView& other, double alpha, const View& y,
                     const Context& context = {});
HALFULP_API void sub_backward_other(const ConstView& dy, double alpha, const View& dother,
                                    const Context& context = {});

/// y = x + weight * (end - x). For one number, give a float64 weight without axes.
HALFULP_API void lerp(const ConstView& x, const ConstView& end, const ConstView& weight,
                      const View& y, const Context& context = {});
HALFULP_API void lerp_backward_x(const ConstView& dy, const ConstView& weight, const View& dx,
                                 const Context& context = {});
HALFULP_API void lerp_backward_end(const ConstView& dy, const ConstView& weight, const View& dend,
                                   const Context& context = {});
HALFULP_API void lerp_backward_weight(const ConstView& dy, const ConstView& x, const ConstView& end,
                                      const View& dweight, const Context& context = {});

/// y = x + value * tensor1 * tensor2.
HALFULP_API void addcmul(const ConstView& x, const ConstView& tensor1, const ConstView& tensor2,
                         double value, const View& y, const Context& context = {});
/// The gradient of either factor, given the other.
HALFULP_API void addcmul_backward_factor(const ConstView& dy, const ConstView& other, double value,
                                         const View& dfactor, const Context& context = {});

/// y = x + value * tensor1 / tensor2.
HALFULP_API void addcdiv(const ConstView& x, const ConstView& tensor1, const ConstView& tensor2,
                         double value, const View& y, const Context& context = {});
HALFULP_API void addcdiv_backward_tensor1(const ConstView& dy, const ConstView& tensor2,
                                          double value, const View& dtensor1,
                                          const Context& context = {});
HALFULP_API void addcdiv_backward_tensor2(const ConstView& dy, const ConstView& tensor1,
                                          const ConstView& tensor2, double value,
                                          const View& dtensor2, const Context& context = {});

/// The length is ceil((end - start) / step), with each operation in float64, as in PyTorch.
HALFULP_API Dims arange_shape(double start, double end, double step);
/// Fills a vector of any length with y[i] = start + i * step.
HALFULP_API void arange(double start, double step, const View& y, const Context& context = {});

/// Fills a vector of length n with y[i] = start + i * (end - start) / (n - 1), or `start` if n
/// is 1.
HALFULP_API void linspace(double start, double end, const View& y, const Context& context = {});

}  // namespace halfulp
