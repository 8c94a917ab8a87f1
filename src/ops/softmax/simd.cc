#include "ops/softmax/simd.h"

#include "ops/softmax/simd_losses.h"
#include "ops/softmax/simd_squared_error.h"

HALFULP_BEGIN_SIMD

const ScoreKernels& score_kernels(DType /*dtype*/) {
  static constexpr ScoreKernels kKernels{scores::compute_elements, scores::compute_losses,
                                         scores::add_class_terms, scores::compute_squared_errors};
  return kKernels;
}

HALFULP_END_SIMD
