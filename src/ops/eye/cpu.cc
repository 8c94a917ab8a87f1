#include <algorithm>

#include "core/dtype.h"
#include "core/layout.h"
#include "cpu/parallel.h"
#include "ops/eye/kernels.h"

namespace halfulp::cpu {

void eye(const Progression& diagonal, uint64_t one, const View& y, const Context& /*context*/) {
  const auto ones_before = [&](int64_t offset) {
    return std::clamp<int64_t>(ceil_div(offset - diagonal.first, diagonal.step), 0, diagonal.count);
  };
  with_width(size_of(y.dtype), [&]<class T>(T) {
    T* data = static_cast<T*>(y.data);
    parallel_for(element_count(y.shape), 1, [&](int64_t begin, int64_t end) {
      std::fill(data + begin, data + end, T{0});
      for (int64_t i = ones_before(begin), last = ones_before(end); i < last; ++i) {
        data[diagonal[i]] = static_cast<T>(one);
      }
    });
  });
}

}  // namespace halfulp::cpu
