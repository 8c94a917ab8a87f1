#pragma once

#include <cuda_runtime.h>

#include <array>
#include <cstdint>
#include <cstdlib>

#include "core/layout.h"
#include "core/loop.h"
#include "cuda/divider.h"
#include "cuda/pack.h"

// How the ops without windows share out their work: rows are cut into chunks, one for each thread.
namespace halfulp::cuda {

// Rows of one length, in chunks of kLanes or of single elements.
class RowChunks {
 public:
  struct Options {
    int width = kLanes;
    // If not negative, the phase of the result's first element. Each row's chunks then start at
    // the result's aligned addresses, so that only its two ends take narrow stores.
    int phase = -1;
    // For a transposition: a warp takes 2 chunks of 16 rows, which in both arrays is whole sectors.
    bool in_bands = false;
  };

  template <class Int>
  struct Spot {
    Int row;
    Int chunk;
  };

  struct Columns {
    int64_t first;  // Of lane 0, which may be outside the row.
    Lanes lanes;
  };

  RowChunks() = default;
  RowChunks(int64_t rows, int64_t length, const Options& options)
      : rows_(rows), length_(length), width_(options.width), band_bits_(options.in_bands ? 4 : 0) {
    if (options.phase >= 0 && length >= 2 * kLanes) {
      phase_ = options.phase;
      phase_mask_ = kLanes - 1;
    }
    const int64_t per_row = ceil_div(length + phase_mask_, width_);
    per_row_ = Divider(std::max<int64_t>(per_row, 1));
    count_ = round_up(rows, 1 << band_bits_) * per_row;
  }

  [[nodiscard]] HALFULP_PORTABLE int64_t count() const { return count_; }
  [[nodiscard]] HALFULP_PORTABLE bool fits_int() const { return count_ <= INT32_MAX; }

  template <class Int>
  [[nodiscard]] __device__ Spot<Int> spot(Int number) const {
    Int band = number >> band_bits_;
    const Int chunk = per_row_.take(band);
    return {band << band_bits_ | (number & ((1 << band_bits_) - 1)), chunk};
  }

  // Of a chunk whose row is at this offset in the result.
  template <class Int>
  [[nodiscard]] __device__ Columns columns(const Spot<Int>& spot, int64_t row_offset) const {
    const int64_t first = int64_t{spot.chunk} * width_ - ((phase_ + row_offset) & phase_mask_);
    return {first, spot.row < rows_ ? lanes_within(first, length_) & ((1U << width_) - 1) : 0};
  }

 private:
  int64_t rows_ = 0;
  int64_t length_ = 0;
  int64_t count_ = 0;
  Divider per_row_;
  int width_ = kLanes;
  int band_bits_ = 0;
  int phase_ = 0;
  int phase_mask_ = 0;
};

// The options that align the chunks in a result, which is the loop's first operand.
template <size_t kOperands, class T>
RowChunks::Options aligning(const Loop<kOperands>& outer, const typename Loop<kOperands>::Axis& row,
                            const T* result) {
  bool already = phase_of(result) == 0;
  for (int a = 0; a < outer.rank(); ++a) already &= outer[a].stride[0] % kLanes == 0;
  return {.phase = already || row.stride[0] != 1 ? -1 : phase_of(result)};
}

// The chunks of a loop over strided arrays, of which the first is the result.
template <size_t kOperands>
class Chunks {
 public:
  using Offsets = Array<int64_t, kOperands>;

  struct Chunk {
    Offsets at;  // Of lane 0.
    Lanes lanes;
  };

  // In the order that suits the memory of the result, and then of the first input.
  template <class T>
  static Chunks for_result(Loop<kOperands> loop, const T* result) {
    loop.sort_by(0);
    loop.merge();
    const auto row = loop.take(loop.row_axis(kLanes / 2));
    RowChunks::Options options = aligning(loop, row, result);
    if (loop.rank() > 0) {
      const int fastest = loop.fastest_axis(1);
      const int64_t stride = std::abs(loop[fastest].stride[1]);
      options.in_bands = stride != 0 && stride < std::abs(row.stride[1]) && loop.size() >= 16;
      if (options.in_bands) loop.push_back(loop.take(fastest));
    }
    return Chunks(loop, row, options);
  }

  // In the loop's own order.
  static Chunks in_order(Loop<kOperands> loop, int width = kLanes) {
    loop.merge();
    const auto row = loop.pop_back();
    return Chunks(loop, row, {.width = width});
  }

  // Of one element each, in the result's order.
  static Chunks elements(Loop<kOperands> loop) {
    loop.sort_by(0);
    return in_order(loop, 1);
  }

  [[nodiscard]] HALFULP_PORTABLE int64_t count() const { return rows_.count(); }
  // From one lane to the next.
  [[nodiscard]] __device__ int64_t step(size_t operand) const { return step_[operand]; }

  __device__ __forceinline__ Chunk operator[](int64_t number) const {
    return rows_.fits_int() ? find(static_cast<int>(number)) : find(number);
  }

  template <class T>
  __device__ __forceinline__ Pack<T> load(const Chunk& chunk, size_t operand, const T* data) const {
    return cuda::load(data + chunk.at[operand], step_[operand], chunk.lanes);
  }

  template <class T>
  __device__ __forceinline__ void store(const Chunk& chunk, const Pack<T>& pack, T* data) const {
    cuda::store(pack, data + chunk.at[0], step_[0], chunk.lanes);
  }

 private:
  struct Axis {
    Divider length;
    Offsets stride;
  };

  Chunks(const Loop<kOperands>& outer, const typename Loop<kOperands>::Axis& row,
         const RowChunks::Options& options)
      : rows_(outer.size(), row.length, options), rank_(outer.rank()) {
    for (size_t k = 0; k < kOperands; ++k) step_[k] = row.stride[k];
    for (int a = 0; a < rank_; ++a) {
      axes_[a].length = Divider(std::max<int64_t>(outer[a].length, 1));
      for (size_t k = 0; k < kOperands; ++k) axes_[a].stride[k] = outer[a].stride[k];
    }
  }

  template <class Int>
  [[nodiscard]] __device__ __forceinline__ Chunk find(Int number) const {
    const auto spot = rows_.spot(number);
    Offsets at{};
    Int rest = spot.row;
#pragma unroll 1
    for (int a = rank_ - 1; a >= 0; --a) {
      const Int index = axes_[a].length.take(rest);
#pragma unroll
      for (size_t k = 0; k < kOperands; ++k) at[k] += index * axes_[a].stride[k];
    }
    const auto columns = rows_.columns(spot, at[0]);
#pragma unroll
    for (size_t k = 0; k < kOperands; ++k) at[k] += columns.first * step_[k];
    return {at, columns.lanes};
  }

  RowChunks rows_;
  int rank_;
  Offsets step_{};
  Array<Axis, kMaxLoopRank - 1> axes_{};
};

// A loop over a shape that all these arrays broadcast to.
template <class... Views>
Loop<sizeof...(Views)> loop_over(const Dims& shape, const Views&... views) {
  return {shape, {broadcast_strides(views.shape, views.strides, shape)...}};
}

}  // namespace halfulp::cuda
