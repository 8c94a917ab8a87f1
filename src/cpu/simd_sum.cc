#include "cpu/run_summer.h"
#include "cpu/simd/sum.h"

HALFULP_BEGIN_SIMD
namespace {

template <class F>
void sum_plain_rows(const Terms& terms, const uint16_t* from, const Rows& rows, uint16_t* to) {
  sum_rows<F>(terms, TermsAt<F>{from}, rows, to);
}

template <class F>
constexpr SumKernels kKernels{kLanes, sum_plain_rows<F>};

}  // namespace

const SumKernels& sum_kernels(DType dtype) {
  return dtype == DType::kFloat16 ? kKernels<Float16> : kKernels<BFloat16>;
}

HALFULP_END_SIMD
