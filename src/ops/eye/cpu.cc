#include "core/dtype.h"
#include "core/layout.h"
#include "cpu/copy.h"
#include "ops/eye/kernels.h"

namespace halfulp::cpu {

void eye(const Progression& diagonal, uint64_t one, const View& y, const Context& /*context*/) {
  with_width(size_of(y.dtype), [&]<class T>(T) {
    const auto fill = [&](const Progression& places, T value) {
      CopyLoop loop;
      loop.push_back({places.count, {places.step, 0}});
      parallel_copy(loop, static_cast<T*>(y.data) + places.first, &value, sizeof(T));
    };
    fill({0, element_count(y.shape)}, 0);
    if (diagonal.count > 0) fill(diagonal, static_cast<T>(one));
  });
}

}  // namespace halfulp::cpu
