#include "cpu/run_summer.h"
#include "cpu/simd/float_sum.h"
#include "cpu/simd/sum.h"

HALFULP_BEGIN_SIMD

template Halves sum_in_doubles<Float16>(const Terms&, const TermsAt<Float16>&, const uint16_t*);
template Halves sum_in_doubles<BFloat16>(const Terms&, const TermsAt<BFloat16>&, const uint16_t*);
template void sum_into_buffer(const Terms&, const TermsAt<Float16>&, const Grid&);
template void sum_into_buffer(const Terms&, const TermsAt<BFloat16>&, const Grid&);
template void sum_rows<Float16>(const Terms&, const TermsAt<Float16>&, const Rows&);
template void sum_rows<BFloat16>(const Terms&, const TermsAt<BFloat16>&, const Rows&);
template void sum_float_rows(const Terms&, const FloatsAt&, const Rows&);

namespace {

template <class F>
void sum_plain_rows(const Terms& terms, const Rows& rows) {
  if constexpr (Half<F>) {
    sum_rows<F>(terms, TermsAt<F>{}, rows);
  } else {
    sum_float_rows(terms, FloatsAt{}, rows);
  }
}

template <class F>
constexpr SumKernels kKernels{sizeof(Halves) / sizeof(BitsOf<F>), sum_plain_rows<F>,
                              sizeof(BitsOf<F>)};

}  // namespace

const SumKernels& sum_kernels(DType dtype) {
  if (dtype == DType::kFloat32) return kKernels<Float32>;
  return dtype == DType::kFloat16 ? kKernels<Float16> : kKernels<BFloat16>;
}

HALFULP_END_SIMD
