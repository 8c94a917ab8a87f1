#include <type_traits>

#include "core/dtype.h"
#include "cuda/any_float.h"
#include "cuda/chunks.h"
#include "cuda/half.h"
#include "ops/cast/kernels.h"

namespace halfulp::cuda {
namespace {

// Among the formats that a float holds.
template <class From, class To>
struct CastChunk {
  Chunks<2> chunks;
  BitsOf<To>* y;
  const BitsOf<From>* x;

  __device__ void operator()(int64_t number) const {
    const auto chunk = chunks[number];
    const Floats values = widen<From>(chunks.load(chunk, 1, x));
    if constexpr (Half<To>) {
      chunks.store(chunk, with_canonical_nan<To>(narrow<To>(values)), y);
    } else {
      const auto bits = [&](int i) {
        return To::is_nan(__float_as_uint(values[i])) ? To::kNaN : __float_as_uint(values[i]);
      };
      chunks.store(chunk, Pack<uint32_t>::of(bits), y);
    }
  }
};

struct CastElement {
  Chunks<2> elements;
  void* y;
  DType y_dtype;
  const void* x;
  DType x_dtype;

  __device__ void operator()(int64_t number) const {
    const auto at = elements[number].at;
    store_double(load_as_double(x, x_dtype, at[1]), y, y_dtype, at[0]);
  }
};

}  // namespace

void cast(const ConstView& x, const View& y, const Context& context) {
  const Queue queue("cast", y.device, context);
  const Loop<2> loop = loop_over(y.shape, y, x);
  with_format(x.dtype, [&]<class From>(From) {
    with_format(y.dtype, [&]<class To>(To) {
      if constexpr (std::is_same_v<From, Float64> || std::is_same_v<To, Float64>) {
        const auto elements = Chunks<2>::elements(loop);
        queue.for_each(elements.count(), CastElement{elements, y.data, y.dtype, x.data, x.dtype});
      } else {
        auto* to = static_cast<BitsOf<To>*>(y.data);
        const auto chunks = Chunks<2>::for_result(loop, to);
        queue.for_each(chunks.count(),
                       CastChunk<From, To>{chunks, to, static_cast<const BitsOf<From>*>(x.data)});
      }
    });
  });
}

}  // namespace halfulp::cuda
