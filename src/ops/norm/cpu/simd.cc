#include "ops/norm/cpu/simd.h"

#include "ops/norm/cpu/simd_floats.h"
#include "ops/norm/cpu/simd_lines.h"
#include "ops/norm/cpu/simd_sums.h"

HALFULP_BEGIN_SIMD
namespace norms {

constexpr NormKernels kKernels{sum,
                               sum_with_gradient,
                               refine,
                               forward_lines,
                               backward_lines,
                               write_elements<Forward>,
                               write_elements<Backward>,
                               bound_running,
                               bound_gradients,
                               bound_statistics,
                               column_line,
                               sum_columns,
                               bound_columns,
                               sum_dy};

}  // namespace norms

const norm::NormKernels& norm_kernels(DType /*dtype*/) { return norms::kKernels; }

HALFULP_END_SIMD
