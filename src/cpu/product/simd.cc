#include "cpu/product/kernels.h"
#include "cpu/product/simd_floats.h"
#include "cpu/product/simd_multiply.h"
#include "cpu/product/simd_pack.h"
#include "cpu/product/simd_round.h"
#include "cpu/product/simd_row.h"
#include "cpu/product/simd_thin.h"

HALFULP_BEGIN_SIMD
namespace {

static_assert(Sums::kPadding % kStep == 0 && Sums::kPadding % kTileRows == 0);
static_assert(ProductKernels::kRoundingStep % kLanes == 0);

template <class F>
constexpr ProductKernels kKernels{
    .lanes = kWidth,
    .tile_columns = kTileVectors* kWidth,
    .pack = pack<F>,
    .multiply = multiply,
    .pack_floats = std::is_same_v<F, BFloat16> ? pack_floats : nullptr,
    .multiply_floats = multiply_floats,
    .add_dots = add_dots<F>,
    .add_multiples = add_multiples<F>,
    .add_row_dots = add_row_dots<F>,
    .add_row_multiples = add_row_multiples<F>,
    .multiply_lanewise = multiply_lanewise,
    .widen = widen_run<F>,
    .scale_and_add = scale_and_add<F>,
    .bound_below = bound_below,
    .round = round_sums<F>,
};

}  // namespace

const ProductKernels& product_kernels(DType dtype) {
  if (dtype == DType::kFloat32) return kKernels<Float32>;
  return dtype == DType::kFloat16 ? kKernels<Float16> : kKernels<BFloat16>;
}

HALFULP_END_SIMD
