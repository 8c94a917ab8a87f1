#include <type_traits>
#include <utility>

#include "core/dtype.h"
#include "ops/masked_select/cpu_chunks.h"
#include "ops/masked_select/kernels.h"

namespace halfulp::cpu {
namespace {

template <class T>
int64_t plain_compress(const T* x, const uint8_t* mask, int64_t count, T* packed, int64_t room) {
  int64_t used = 0;
  // Writing every element, and keeping some, spares a branch that cannot be predicted.
  for (int64_t i = 0; i < count && used < room; ++i) {
    packed[used] = x[i];
    used += mask[i] != 0 ? 1 : 0;
  }
  return used;
}

template <class T>
View select(const Dims& shape, const ConstView& x, const ConstView& mask,
            const Allocator& allocate) {
  MaskRuns<T> runs{plain_count, plain_compress<T>, nullptr};
  if constexpr (std::is_same_v<T, uint16_t>) {
    if (const auto* simd = mask_kernels(DType::kFloat16)) runs = *simd;
  }
  const MaskChunks chunks(shape, x, mask, runs.count);
  const View y{allocate(chunks.selected()), x.dtype, {chunks.selected()}, {1}, x.device};
  chunks.share([&](Range mine, Range /*elements*/, Range places) {
    if (places.empty()) return;
    Scratch scratch;
    chunks.for_each_run(mine, [&](const MaskChunks::Run& run) {
      const T* from = static_cast<const T*>(x.data) + run.offset;
      T* to = static_cast<T*>(y.data) + places.begin;
      if (!chunks.uniform()) {
        if (!chunks.is_contiguous()) {
          T* packed = scratch.reserve<T>(run.count);
          chunks.pack(std::exchange(from, packed), run.count, packed);
        }
        places.begin += runs.compress(from, run.mask, run.count, to, places.size());
      } else if (*run.mask != 0) {
        chunks.pack(from, run.count, to);
        places.begin += run.count;
      }
    });
  });
  return y;
}

}  // namespace

View masked_select(const Dims& shape, const ConstView& x, const ConstView& mask,
                   const Allocator& allocate, const Context& /*context*/) {
  return with_width(size_of(x.dtype),
                    [&]<class T>(T) { return select<T>(shape, x, mask, allocate); });
}

}  // namespace halfulp::cpu
