#include "cpu/reduce/strip.h"

HALFULP_BEGIN_SIMD
namespace {

Stream dense(const void* data, DType dtype) {
  return {static_cast<std::byte*>(const_cast<void*>(data)), kLanes * size_of(dtype), 0, dtype};
}

void widen_rows(const void* from, DType dtype, double* to, int64_t rows) {
  const Stream values = dense(from, dtype);
  for (int64_t i = 0; i * kLanes < rows; ++i) store_lanes(values.doubles(i), to + i * kLanes);
}

void round_rows(const double* lower, const double* upper, void* to, DType dtype, int64_t rows,
                reduce::Open& open) {
  const Stream results = dense(to, dtype);
  for (int64_t first = 0; first < rows; first += kLanes) {
    DoubleLanes high = load_lanes(upper + first);
    uint64_t lanes = lower == upper
                         ? results.round(first / kLanes, high, high)
                         : results.round(first / kLanes, load_lanes(lower + first), high);
    for (; lanes != 0; lanes &= lanes - 1) {
      const int64_t row = first + std::countr_zero(lanes);
      if (row < rows) open.add_row(row);
    }
  }
}

static_assert(kLanes <= reduce::kMostLanes);
constexpr BlockKernels kKernels{kLanes, widen_rows, round_rows};

}  // namespace

const BlockKernels& block_kernels(DType /*dtype*/) { return kKernels; }

HALFULP_END_SIMD
