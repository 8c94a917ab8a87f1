#include "ops/pool/cpu_tile.h"
#include "ops/pool/simd_scatter.h"
#include "ops/pool/simd_stencil.h"
#include "ops/pool/simd_sweep.h"

HALFULP_BEGIN_SIMD
namespace {

template <class F>
constexpr PoolTileKernels kKernels{
    kLanes,           sum_by_stencil<F>, max_by_stencil<F>,         max_backward_by_stencil<F>,
    sum_by_sweeps<F>, max_by_sweeps<F>,  max_backward_by_scatter<F>};

}  // namespace

const PoolTileKernels& pool_tile_kernels(DType dtype) {
  return dtype == DType::kFloat16 ? kKernels<Float16> : kKernels<BFloat16>;
}

HALFULP_END_SIMD
