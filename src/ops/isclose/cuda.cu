#include <algorithm>
#include <cfloat>

#include "core/dtype.h"
#include "cuda/any_float.h"
#include "cuda/chunks.h"
#include "cuda/half.h"
#include "ops/isclose/element.h"
#include "ops/isclose/kernels.h"

namespace halfulp::cuda {
namespace {

// The operands of a loop are the result, x and y. For allclose, x stands in for the result.
using Chunk = Chunks<3>::Chunk;

// Any two dtypes, by the definition, for chunks of one element.
struct Definition {
  Chunks<3> chunks;
  const void* x;
  DType x_dtype;
  const void* y;
  DType y_dtype;
  CloseOptions options;

  [[nodiscard]] __device__ Lanes far_lanes(const Chunk& chunk) const {
    const double a = load_as_double(x, x_dtype, chunk.at[1]);
    return is_close(a, load_as_double(y, y_dtype, chunk.at[2]), options) ? 0 : 1;
  }
};

// Decides in float32 where the difference is clear of the tolerance. simd.cc argues the margins.
template <Half F>
struct WithMargin {
  struct Tolerance {
    float relative;
    float absolute;
  };

  Chunks<3> chunks;
  const uint16_t* x;
  const uint16_t* y;
  CloseOptions options;
  Tolerance low = tolerance(1 - 0x1p-20, -FLT_MIN);
  Tolerance high = tolerance(1 + 0x1p-20, FLT_MIN);

  [[nodiscard]] Tolerance tolerance(double scale, double slack) const {
    return {static_cast<float>(options.rtol * scale),
            static_cast<float>(options.atol * scale + slack)};
  }

  [[nodiscard]] __device__ Lanes far_lanes(const Chunk& chunk) const {
    const Halves x_bits = chunks.load(chunk, 1, x);
    const Halves y_bits = chunks.load(chunk, 2, y);
    const Floats a = widen<F>(x_bits);
    const Floats b = widen<F>(y_bits);
    Lanes near = 0;
    Lanes far = 0;
#pragma unroll
    for (int i = 0; i < kLanes; ++i) {
      const float distance = fabsf(a[i] - b[i]);
      const float size = fabsf(b[i]);
      if (a[i] == b[i] || distance < fmaf(size, low.relative, low.absolute)) near |= 1 << i;
      if (distance > fmaf(size, high.relative, high.absolute)) far |= 1 << i;
    }
    for (Lanes open = kAllLanes & ~(near | far); open != 0; open &= open - 1) {
      const int lane = first_of(open);
      if (!is_close(to_double<F>(x_bits.at(lane)), to_double<F>(y_bits.at(lane)), options)) {
        far |= 1 << lane;
      }
    }
    return far;
  }
};

template <class Compare>
struct IsClose {
  Compare compare;
  uint8_t* close;

  __device__ void operator()(int64_t number) const {
    const Chunk chunk = compare.chunks[number];
    const Lanes far = compare.far_lanes(chunk);
    compare.chunks.store(chunk, Pack<uint8_t>::of([&](int i) { return !has(far, i); }), close);
  }
};

template <class Compare>
struct FindMismatch {
  Compare compare;
  volatile int64_t* found;

  __device__ void operator()() const {
#pragma unroll 1
    for (int64_t i = thread_in_grid(); i < compare.chunks.count(); i += threads_in_grid()) {
      const bool already = *found != 0;  // Asked first and used last, to hide the wait.
      if (compare.far_lanes(compare.chunks[i]) != 0) *found = 1;
      if (already) return;
    }
  }
};

// Calls run(compare) with the quickest way to compare these arrays.
template <class T, class Run>
void with_comparison(const Loop<3>& loop, const T* first, const ConstView& x, const ConstView& y,
                     const CloseOptions& options, const Run& run) {
  constexpr double kLargestTolerance = 0x1p100;  // Well within float32.
  if (!is_half(x.dtype) || x.dtype != y.dtype ||
      std::max(options.rtol, options.atol) > kLargestTolerance) {
    return run(Definition{Chunks<3>::elements(loop), x.data, x.dtype, y.data, y.dtype, options});
  }
  with_half(x.dtype, [&]<class F>(F) {
    run(WithMargin<F>{Chunks<3>::for_result(loop, first), static_cast<const uint16_t*>(x.data),
                      static_cast<const uint16_t*>(y.data), options});
  });
}

}  // namespace

void isclose(const ConstView& x, const ConstView& y, const CloseOptions& options, const View& close,
             const Context& context) {
  const Queue queue("isclose", x.device, context);
  auto* result = static_cast<uint8_t*>(close.data);
  const Loop<3> loop = loop_over(close.shape, close, x, y);
  with_comparison(loop, result, x, y, options, [&]<class Compare>(const Compare& compare) {
    queue.for_each(compare.chunks.count(), IsClose<Compare>{compare, result});
  });
}

bool allclose(const ConstView& x, const ConstView& y, const CloseOptions& options,
              const Dims& shape, const Context& context) {
  if (element_count(shape) == 0) return true;
  Queue queue("allclose", x.device, context);
  auto* found = queue.scratch<int64_t>(1);
  queue.zero(found, sizeof *found);
  const Loop<3> loop = loop_over(shape, x, x, y);
  const auto* first = static_cast<const uint16_t*>(x.data);
  with_comparison(loop, first, x, y, options, [&]<class Compare>(const Compare& compare) {
    // Few blocks, so that little has been started when a mismatch turns up.
    const int64_t blocks = std::min(ceil_div(compare.chunks.count(), kThreads), 2 * queue.wave());
    queue.launch(blocks, FindMismatch<Compare>{compare, found});
  });
  return queue.read(found) == 0;
}

}  // namespace halfulp::cuda
