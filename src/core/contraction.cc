#include "core/contraction.h"

#include "core/dtype.h"
#include "numeric/formats.h"

namespace halfulp {

const void* constant_one(DType dtype) {
  return with_format(dtype, []<class F>(F) -> const void* {
    static constexpr BitsOf<F> kOne = from_double<F>(1);
    return &kOne;
  });
}

Contraction sum_over_broadcast(const ConstView& terms, double scale, const View& sums) {
  Contraction sum{.dtype = sums.dtype,
                  .factors = {terms.data, constant_one(sums.dtype)},
                  .result = sums.data,
                  .alpha = scale};
  for (int axis = 0; axis < terms.shape.size(); ++axis) {
    const int kept = axis + sums.shape.size() - terms.shape.size();
    Contraction::Axes::Axis step{terms.shape[axis], {terms.strides[axis]}};
    if (kept >= 0 && sums.shape[kept] == step.length) {
      step.stride[Contraction::kResult] = sums.strides[kept];
      sum.rows.push_back(step);
    } else {
      sum.terms.push_back(step);
    }
  }
  return sum;
}

}  // namespace halfulp
