#include "ops/pool/cpu_tile.h"
#include "ops/pool/simd_scatter.h"
#include "ops/pool/simd_sparse.h"
#include "ops/pool/simd_stencil.h"
#include "ops/pool/simd_sweep.h"
#include "ops/pool/simd_wide.h"

HALFULP_BEGIN_SIMD
namespace {

template <class F>
constexpr PoolTileKernels kKernels{
    kLanes,           sum_by_stencil<F>, max_by_stencil<F>,         max_backward_by_stencil<F>,
    sum_by_sweeps<F>, max_by_sweeps<F>,  max_backward_by_scatter<F>};

template <class F>
constexpr WindowKernels kWindowKernels{kLanes, add_rows<F>, round_window<F>, rows_maximum<F>,
                                       find_in_rows<F>};

template <class F>
constexpr SparseKernels kSparseKernels{add_to_slots<F>, round_slots<F>};

}  // namespace

const SparseKernels& sparse_kernels(DType dtype) {
  return dtype == DType::kFloat16 ? kSparseKernels<Float16> : kSparseKernels<BFloat16>;
}

const WindowKernels& window_kernels(DType dtype) {
  return dtype == DType::kFloat16 ? kWindowKernels<Float16> : kWindowKernels<BFloat16>;
}

const PoolTileKernels& pool_tile_kernels(DType dtype) {
  return dtype == DType::kFloat16 ? kKernels<Float16> : kKernels<BFloat16>;
}

HALFULP_END_SIMD
