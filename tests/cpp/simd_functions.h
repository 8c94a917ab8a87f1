#pragma once

#include "cpu/target.h"

namespace halfulp::cpu {

// The functions of functions.h and quick_exp.h on one number, each with the error that it claims.
struct VectorFunctions {
  struct Function {
    double (*at)(double);
    double error;
  };
  Function exp, short_exp, float_exp, log;
  Function short_float_exp, coarse_quick_exp, fine_quick_exp;
};

HALFULP_SIMD_TABLE(VectorFunctions, vector_functions)

}  // namespace halfulp::cpu
