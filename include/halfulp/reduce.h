#pragma once

#include <cstdint>

#include "halfulp/array.h"

// Reductions and running sums. Each element of a result or a gradient is the exact value, rounded
// once to the dtype of its own array, which may be any floating one. Every zero is +0.
//
// A row is the n elements that give one result. Each gradient is taken at x, and dx has x's shape.
namespace halfulp {

struct ReduceOptions {
  Dims axes{};            ///< Negative ones count from the end. If there are none, all are reduced.
  bool keepdims = false;  ///< The reduced axes stay, with a length of 1.
};

HALFULP_API Dims reduce_shape(const Dims& x_shape, const ReduceOptions& options);

HALFULP_API void sum(const ConstView& x, const ReduceOptions& options, const View& y,
                     const Context& context = {});
HALFULP_API void sum_backward(const ConstView& dy, const ReduceOptions& options, const View& dx,
                              const Context& context = {});

/// The mean of an empty row is NaN. Its gradient is constant along each row, as the sum's is, so in
/// both, dx may have a stride of 0 on reduced axes.
HALFULP_API void mean(const ConstView& x, const ReduceOptions& options, const View& y,
                      const Context& context = {});
HALFULP_API void mean_backward(const ConstView& dy, const ReduceOptions& options, const View& dx,
                               const Context& context = {});

/// The sum of (x - mean)^2, divided by max(n - correction, 0).
HALFULP_API void var(const ConstView& x, const ReduceOptions& options, double correction,
                     const View& y, const Context& context = {});
HALFULP_API void var_backward(const ConstView& dy, const ConstView& x, const ReduceOptions& options,
                              double correction, const View& dx, const Context& context = {});

/// The square root of var. Its gradient in a constant row is 0.
HALFULP_API void stddev(const ConstView& x, const ReduceOptions& options, double correction,
                        const View& y, const Context& context = {});
HALFULP_API void stddev_backward(const ConstView& dy, const ConstView& x,
                                 const ReduceOptions& options, double correction, const View& dx,
                                 const Context& context = {});

/// The gradient of var or stddev plus that of the mean, as one sum. dmean has dy's shape.
HALFULP_API void var_mean_backward(const ConstView& dy, const ConstView& dmean, const ConstView& x,
                                   const ReduceOptions& options, double correction, const View& dx,
                                   const Context& context = {});
HALFULP_API void stddev_mean_backward(const ConstView& dy, const ConstView& dmean,
                                      const ConstView& x, const ReduceOptions& options,
                                      double correction, const View& dx,
                                      const Context& context = {});

/// Also checks that `ord` is 1, 2 or infinity, and that the last has no empty row.
HALFULP_API Dims vector_norm_shape(const Dims& x_shape, const ReduceOptions& options, double ord);

/// The gradient is 0 at a zero, and tied maxima have equal shares of it.
HALFULP_API void vector_norm(const ConstView& x, const ReduceOptions& options, double ord,
                             const View& y, const Context& context = {});
HALFULP_API void vector_norm_backward(const ConstView& dy, const ConstView& x,
                                      const ReduceOptions& options, double ord, const View& dx,
                                      const Context& context = {});

/// The logarithm of the sum of e^x.
HALFULP_API void logsumexp(const ConstView& x, const ReduceOptions& options, const View& y,
                           const Context& context = {});
HALFULP_API void logsumexp_backward(const ConstView& dy, const ConstView& x,
                                    const ReduceOptions& options, const View& dx,
                                    const Context& context = {});

/// y has x's shape, and y[i] = x[0] + ... + x[i] along the axis.
HALFULP_API void cumsum(const ConstView& x, int64_t axis, const View& y,
                        const Context& context = {});
HALFULP_API void cumsum_backward(const ConstView& dy, int64_t axis, const View& dx,
                                 const Context& context = {});

}  // namespace halfulp
