#include "cpu/run_summer.h"
#include "cpu/simd/sum.h"

HALFULP_BEGIN_SIMD
namespace {

template <class F>
void sum_rows(const Terms& terms, const uint16_t* from, uint16_t* to, const CopyLoop::Axis& rows,
              int64_t length) {
  const auto each_vector = [&](const auto& sum) HALFULP_INLINE {
    for (int64_t row = 0; row < rows.length; ++row) {
      const uint16_t* in = from + row * rows.stride[1];
      uint16_t* out = to + row * rows.stride[0];
      cover_with_vectors(length, [&](int64_t i) HALFULP_INLINE { store(sum(in + i), out + i); });
    }
  };
  if (terms.count == 1) {
    const int64_t offset = terms.offsets[0];
    each_vector([&](const uint16_t* in)
                    HALFULP_INLINE { return sum_of_one<F>(load(in + offset)); });
  } else {
    each_vector([&](const uint16_t* in)
                    HALFULP_INLINE { return sum_terms<F>(terms, TermsAt<F>{in}); });
  }
}

template <class F>
constexpr SumKernels kKernels{kLanes, sum_rows<F>};

}  // namespace

const SumKernels& sum_kernels(DType dtype) {
  return dtype == DType::kFloat16 ? kKernels<Float16> : kKernels<BFloat16>;
}

HALFULP_END_SIMD
