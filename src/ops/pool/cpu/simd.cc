#include "ops/pool/cpu/simd_scatter.h"
#include "ops/pool/cpu/simd_wide.h"
#include "ops/pool/cpu/tiles/simd_float_stencil.h"
#include "ops/pool/cpu/tiles/simd_stencil.h"
#include "ops/pool/cpu/tiles/tile.h"

HALFULP_BEGIN_SIMD
namespace {

template <class F>
constexpr StencilKernels kStencilKernels{sum_by_stencil<F>, max_by_stencil,
                                         max_backward_by_stencil<F>};
constexpr StencilKernels kFloatStencilKernels{sum_floats_by_stencil, max_floats_by_stencil,
                                              max_floats_backward_by_stencil};

template <class F>
constexpr WindowKernels kWindowKernels{kLanes,
                                       add_columns<F>,
                                       round_columns<F>,
                                       add_along_rows<F>,
                                       add_down_columns<F>,
                                       maximize_columns<F>};

template <class F>
constexpr ScatterKernels kScatterKernels{scatter_and_round_all<F>, scatter_and_round_winners<F>,
                                         place_at_winners<F>};

}  // namespace

const ScatterKernels& scatter_kernels(DType dtype) {
  if (dtype == DType::kFloat32) return kScatterKernels<Float32>;
  return dtype == DType::kFloat16 ? kScatterKernels<Float16> : kScatterKernels<BFloat16>;
}

const WindowKernels& window_kernels(DType dtype) {
  if (dtype == DType::kFloat32) return kWindowKernels<Float32>;
  return dtype == DType::kFloat16 ? kWindowKernels<Float16> : kWindowKernels<BFloat16>;
}

const StencilKernels& stencil_kernels(DType dtype) {
  if (dtype == DType::kFloat32) return kFloatStencilKernels;
  return dtype == DType::kFloat16 ? kStencilKernels<Float16> : kStencilKernels<BFloat16>;
}

HALFULP_END_SIMD
