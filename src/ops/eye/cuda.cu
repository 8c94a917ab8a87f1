#include "core/dtype.h"
#include "core/layout.h"
#include "cuda/queue.h"
#include "ops/eye/kernels.h"

namespace halfulp::cuda {
namespace {

template <class T>
struct Diagonal {
  Progression offsets;
  T one;
  T* y;

  __device__ void operator()(int64_t i) const { y[offsets[i]] = one; }
};

}  // namespace

void eye(const Progression& diagonal, uint64_t one, const View& y, const Context& context) {
  const Queue queue("eye", y.device, context);
  queue.zero(y.data, element_count(y.shape) * size_of(y.dtype));
  with_width(size_of(y.dtype), [&]<class T>(T) {
    queue.for_each(diagonal.count,
                   Diagonal<T>{diagonal, static_cast<T>(one), static_cast<T*>(y.data)});
  });
}

}  // namespace halfulp::cuda
