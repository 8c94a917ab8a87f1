#pragma once

#include "cpu/target.h"

namespace halfulp::cpu {

// The functions of cpu/simd/functions.h on one number, each with the error that it claims.
struct VectorFunctions {
  struct Function {
    double (*at)(double);
    double error;
  };
  Function exp, short_exp, float_exp, log;
};

HALFULP_SIMD_TABLE(VectorFunctions, vector_functions)

}  // namespace halfulp::cpu
