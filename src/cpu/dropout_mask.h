#pragma once

#include <cstdint>

#include "cpu/target.h"
#include "numeric/dropout_mask.h"

namespace halfulp::cpu {

using DropoutMaskRun = void(const DropoutMask& mask, uint64_t first, int64_t count, uint8_t* kept);

struct DropoutMaskKernels {
  DropoutMaskRun* fill;
};

HALFULP_SIMD_TABLE(DropoutMaskKernels, dropout_mask_kernels)

// Sets kept[i] to 0xFF if the mask keeps the element `first + i`, and to 0 if not, for i < count.
inline void fill_dropout_mask(const DropoutMask& mask, uint64_t first, int64_t count,
                              uint8_t* kept) {
  if (const DropoutMaskKernels* simd =
          dropout_mask_kernels(DType::kFloat16)) {  // Every dtype has this table.
    return simd->fill(mask, first, count, kept);
  }
  Philox::Block words{};
  for (int64_t i = 0; i < count; ++i) {
    const uint64_t index = first + i;
    if (i == 0 || index % 4 == 0) words = mask.block(index / 4);
    kept[i] = words[index % 4] >= mask.threshold() ? 0xFF : 0;
  }
}

}  // namespace halfulp::cpu
