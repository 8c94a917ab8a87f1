#pragma once

#include <optional>

#include "halfulp/array.h"

// Matrix products. All the arrays of a call have one floating dtype, and any strides. Each element
// of a result or a gradient is the exact value, rounded once. Every zero is +0.
//
// Each gradient has a function of its own, whose last array has the shape of that input. The
// gradient of an input that was broadcast is one sum.
namespace halfulp {

/// NumPy's rule: the last two axes are multiplied, and those before them broadcast. A vector counts
/// as one row of `a` or one column of `b`, and the result lacks that axis.
HALFULP_API Dims matmul_shape(const Dims& a_shape, const Dims& b_shape);

/// y = a @ b.
HALFULP_API void matmul(const ConstView& a, const ConstView& b, const View& y,
                        const Context& context = {});
HALFULP_API void matmul_backward_a(const ConstView& dy, const ConstView& b, const View& da,
                                   const Context& context = {});
HALFULP_API void matmul_backward_b(const ConstView& dy, const ConstView& a, const View& db,
                                   const Context& context = {});

/// x is [..., in] and weight is [out, in], which gives [..., out]. A weight of [in] gives [...].
HALFULP_API Dims linear_shape(const Dims& x_shape, const Dims& weight_shape);

/// y = x @ weight^T + bias. The bias broadcasts to y's shape.
HALFULP_API void linear(const ConstView& x, const ConstView& weight,
                        const std::optional<ConstView>& bias, const View& y,
                        const Context& context = {});
HALFULP_API void linear_backward_x(const ConstView& dy, const ConstView& weight, const View& dx,
                                   const Context& context = {});
HALFULP_API void linear_backward_weight(const ConstView& dy, const ConstView& x,
                                        const View& dweight, const Context& context = {});
HALFULP_API void linear_backward_bias(const ConstView& dy, const View& dbias,
                                      const Context& context = {});

/// The shape of a @ b, to which x must broadcast. `a` and `b` have any shapes that matmul takes.
HALFULP_API Dims addmm_shape(const Dims& x_shape, const Dims& a_shape, const Dims& b_shape);

/// y = beta * x + alpha * (a @ b). If beta is 0, x is not read, so a NaN in it has no effect.
HALFULP_API void addmm(const ConstView& x, const ConstView& a, const ConstView& b, double beta,
                       double alpha, const View& y, const Context& context = {});
/// If beta is 0, dx is zero whatever dy holds.
HALFULP_API void addmm_backward_x(const ConstView& dy, double beta, const View& dx,
                                  const Context& context = {});
HALFULP_API void addmm_backward_a(const ConstView& dy, const ConstView& b, double alpha,
                                  const View& da, const Context& context = {});
HALFULP_API void addmm_backward_b(const ConstView& dy, const ConstView& a, double alpha,
                                  const View& db, const Context& context = {});

}  // namespace halfulp
