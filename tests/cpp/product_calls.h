#pragma once

#include <optional>

#include "calls.h"
#include "halfulp/conv.h"

// The families of matrix products and convolutions.
namespace halfulp::test {

struct Convolution {
  ConvOptions options;
  Dims x_shape;
  Dims weight_shape;
  Dims y_shape;
};

// Nothing, if the choices are not valid together or take more than about so many multiplications.
std::optional<Convolution> draw_convolution(Draw& draw, bool transposed, int64_t multiplications);
std::string describe(const ConvOptions& options);

// Calls of given shapes. Their values and strides are drawn.
Call addmm_call_of(Draw& draw, DType dtype, const Dims& a, const Dims& b, double beta,
                   double alpha);
Call conv_call_of(Draw& draw, DType dtype, const Convolution& c);

std::optional<Call> matmul_call(Draw& draw, Scale scale);
std::optional<Call> linear_call(Draw& draw, Scale scale);
std::optional<Call> addmm_call(Draw& draw, Scale scale);
std::optional<Call> conv_call(Draw& draw, Scale scale);
std::optional<Call> conv_transpose_call(Draw& draw, Scale scale);

}  // namespace halfulp::test
