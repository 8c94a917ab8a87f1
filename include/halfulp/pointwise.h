#pragma once

#include <cstdint>

#include "halfulp/array.h"
#include "halfulp/lgamma.h"

// Functions of one element, on the CPU. In every floating dtype, each value is correctly rounded,
// and so is each gradient, which is the real product of dy and the derivative at x. Zeros,
// infinities and NaN follow IEEE arithmetic. Except in `glu`, y may be x itself.
namespace halfulp {

/// e^x
HALFULP_API void exp(const ConstView& x, const View& y, const Context& context = {});
HALFULP_API void exp_backward(const ConstView& dy, const ConstView& x, const View& dx,
                              const Context& context = {});

/// e^x - 1
HALFULP_API void expm1(const ConstView& x, const View& y, const Context& context = {});
HALFULP_API void expm1_backward(const ConstView& dy, const ConstView& x, const View& dx,
                                const Context& context = {});

/// The natural logarithm.
HALFULP_API void log(const ConstView& x, const View& y, const Context& context = {});
HALFULP_API void log_backward(const ConstView& dy, const ConstView& x, const View& dx,
                              const Context& context = {});

/// log(1 + x)
HALFULP_API void log1p(const ConstView& x, const View& y, const Context& context = {});
HALFULP_API void log1p_backward(const ConstView& dy, const ConstView& x, const View& dx,
                                const Context& context = {});

/// The square root.
HALFULP_API void sqrt(const ConstView& x, const View& y, const Context& context = {});
HALFULP_API void sqrt_backward(const ConstView& dy, const ConstView& x, const View& dx,
                               const Context& context = {});

/// 1 / sqrt(x)
HALFULP_API void rsqrt(const ConstView& x, const View& y, const Context& context = {});
HALFULP_API void rsqrt_backward(const ConstView& dy, const ConstView& x, const View& dx,
                                const Context& context = {});

/// The sine.
HALFULP_API void sin(const ConstView& x, const View& y, const Context& context = {});
HALFULP_API void sin_backward(const ConstView& dy, const ConstView& x, const View& dx,
                              const Context& context = {});

/// The cosine.
HALFULP_API void cos(const ConstView& x, const View& y, const Context& context = {});
HALFULP_API void cos_backward(const ConstView& dy, const ConstView& x, const View& dx,
                              const Context& context = {});

/// The hyperbolic tangent.
HALFULP_API void tanh(const ConstView& x, const View& y, const Context& context = {});
HALFULP_API void tanh_backward(const ConstView& dy, const ConstView& x, const View& dx,
                               const Context& context = {});

/// 1 / (1 + e^-x)
HALFULP_API void sigmoid(const ConstView& x, const View& y, const Context& context = {});
HALFULP_API void sigmoid_backward(const ConstView& dy, const ConstView& x, const View& dx,
                                  const Context& context = {});

/// The error function.
HALFULP_API void erf(const ConstView& x, const View& y, const Context& context = {});
HALFULP_API void erf_backward(const ConstView& dy, const ConstView& x, const View& dx,
                              const Context& context = {});

/// x sigmoid(x)
HALFULP_API void silu(const ConstView& x, const View& y, const Context& context = {});
HALFULP_API void silu_backward(const ConstView& dy, const ConstView& x, const View& dx,
                               const Context& context = {});

/// x tanh(log(1 + e^x))
HALFULP_API void mish(const ConstView& x, const View& y, const Context& context = {});
HALFULP_API void mish_backward(const ConstView& dy, const ConstView& x, const View& dx,
                               const Context& context = {});

enum class GeluForm : uint8_t {
  kErf,   ///< x (1 + erf(x / sqrt(2))) / 2
  kTanh,  ///< x (1 + tanh(sqrt(2 / pi) (x + 0.044715 x^3))) / 2, whose constants are exact.
};

/// The Gaussian error linear unit.
HALFULP_API void gelu(const ConstView& x, GeluForm approximate, const View& y,
                      const Context& context = {});
HALFULP_API void gelu_backward(const ConstView& dy, const ConstView& x, GeluForm approximate,
                               const View& dx, const Context& context = {});

struct SoftplusOptions {
  double beta = 1;
  double threshold = 20;
};

/// x where beta x > threshold, and elsewhere log(1 + e^(beta x)) / beta.
HALFULP_API void softplus(const ConstView& x, const SoftplusOptions& options, const View& y,
                          const Context& context = {});
HALFULP_API void softplus_backward(const ConstView& dy, const ConstView& x,
                                   const SoftplusOptions& options, const View& dx,
                                   const Context& context = {});

/// `scale` makes this SELU, and `input_scale` CELU.
struct EluOptions {
  double alpha = 1;
  double scale = 1;
  double input_scale = 1;
};

/// scale x where x > 0, and elsewhere scale alpha (e^(input_scale x) - 1).
HALFULP_API void elu(const ConstView& x, const EluOptions& options, const View& y,
                     const Context& context = {});
HALFULP_API void elu_backward(const ConstView& dy, const ConstView& x, const EluOptions& options,
                              const View& dx, const Context& context = {});

/// x to the power of `exponent`, as IEEE's pow defines it. The derivative along x counts as 0 where
/// the exponent is 0, and that along the exponent where x is 0 and the exponent is not negative.
HALFULP_API void pow(const ConstView& x, double exponent, const View& y,
                     const Context& context = {});
HALFULP_API void pow_backward_x(const ConstView& dy, const ConstView& x, double exponent,
                                const View& dx, const Context& context = {});

HALFULP_API void pow(double x, const ConstView& exponent, const View& y,
                     const Context& context = {});
HALFULP_API void pow_backward_exponent(const ConstView& dy, double x, const ConstView& exponent,
                                       const View& dexponent, const Context& context = {});

/// Two arrays broadcast, and all the arrays of a call may differ in dtype. The gradient of an array
/// that is broadcast is one sum, rounded once, and is +0 if that gives a zero.
HALFULP_API Dims pow_shape(const Dims& x_shape, const Dims& exponent_shape);
HALFULP_API void pow(const ConstView& x, const ConstView& exponent, const View& y,
                     const Context& context = {});
HALFULP_API void pow_backward_x(const ConstView& dy, const ConstView& x, const ConstView& exponent,
                                const View& dx, const Context& context = {});
HALFULP_API void pow_backward_exponent(const ConstView& dy, const ConstView& x,
                                       const ConstView& exponent, const View& dexponent,
                                       const Context& context = {});

/// a sigmoid(b), where a and b are the first and the second half of x along an axis.
HALFULP_API Dims glu_shape(const Dims& x_shape, int64_t axis);
HALFULP_API void glu(const ConstView& x, int64_t axis, const View& y, const Context& context = {});
HALFULP_API void glu_backward(const ConstView& dy, const ConstView& x, int64_t axis, const View& dx,
                              const Context& context = {});

}  // namespace halfulp
