#include "cpu/finite.h"

#include <atomic>

#include "core/dtype.h"
#include "core/loop.h"
#include "cpu/parallel.h"

namespace halfulp::cpu {
namespace {

// Adding 1 to the exponent carries into the sign bit just when all its bits are set.
template <class F>
bool is_finite_run(const BitsOf<F>* data, int64_t count, int64_t stride) {
  BitsOf<F> carries = 0;
  const auto add = [&](BitsOf<F> x) { carries |= (x & F::kInfinity) + (F::kFraction + 1); };
  if (stride == 1) {
    for (int64_t i = 0; i < count; ++i) add(data[i]);
  } else {
    for (int64_t i = 0; i < count; ++i) add(data[i * stride]);
  }
  return (carries & F::kSign) == 0;
}

}  // namespace

bool is_all_finite(const ConstView& array) {
  Loop<1> loop(array.shape, {array.strides});
  if (loop.size() == 0) return true;
  loop.sort_by(0);
  for (int axis = 0; axis < loop.rank(); ++axis) {
    if (loop[axis].stride[0] == 0) loop[axis].length = 1;
  }
  loop.merge();
  const int64_t stride = loop[loop.rank() - 1].stride[0];
  std::atomic<bool> is_finite = true;
  parallel_for(loop.size(), 1, [&](int64_t begin, int64_t end) {
    with_format(array.dtype, [&]<class F>(F) {
      loop.for_each_run(begin, end, [&](Loop<1>::Offsets at, int64_t count) {
        const auto* run = static_cast<const BitsOf<F>*>(array.data) + at[0];
        if (!is_finite_run<F>(run, count, stride)) is_finite = false;
      });
    });
  });
  return is_finite;
}

}  // namespace halfulp::cpu
