#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

#include "core/layout.h"
#include "core/loop.h"
#include "cpu/parallel.h"
#include "cpu/scratch.h"
#include "cpu/tile_reader.h"
#include "cpu/tile_writer.h"
#include "cpu/tiling.h"
#include "halfulp/array.h"

// Runs kernels that know only contiguous memory over arrays of any strides. Each tile of an input
// is used in place if it is contiguous, and through a small buffer if not.
namespace halfulp::cpu {

inline constexpr int64_t kElementwiseTile = 1 << 14;

// The inputs' elements for one call of a kernel.
template <size_t kInputs>
struct Run {
  std::array<const void*, kInputs> inputs;
  int64_t count;

  template <class T>
  [[nodiscard]] const T* input(size_t k) const {
    return static_cast<const T*>(inputs[k]);
  }
};

namespace detail {

// Operand 0 is a result of this width and these strides, and the inputs follow it. The walk is in
// the order of the widest that is not broadcast, so that only narrow elements are transposed.
template <size_t kInputs>
Loop<kInputs + 1> loop_over(const Dims& shape, const Dims& order, int width,
                            const std::array<ConstView, kInputs>& inputs) {
  std::array<Dims, kInputs + 1> strides{order};
  size_t widest = 0;
  for (size_t k = 0; k < kInputs; ++k) {
    strides[k + 1] = broadcast_strides(inputs[k].shape, inputs[k].strides, shape);
    if (size_of(inputs[k].dtype) > width && inputs[k].shape == shape) {
      width = size_of(inputs[k].dtype);
      widest = k + 1;
    }
  }
  Loop<kInputs + 1> loop(shape, strides);
  loop.sort_by(widest);
  loop.merge();
  return loop;
}

template <size_t kInputs, class Tile>
Run<kInputs> read_run(const std::array<ConstView, kInputs>& inputs, const Tile& tile,
                      std::array<TileReader, kInputs>& readers) {
  Run<kInputs> run{{}, tile.loop.size()};
  for (size_t k = 0; k < kInputs; ++k)
    run.inputs[k] = readers[k].read(tile, k + 1, inputs[k].data, size_of(inputs[k].dtype));
  return run;
}

}  // namespace detail

// Calls kernel(run, results) until `output` is full. `cost` is that of one element.
template <size_t kInputs, class Kernel>
void map_runs(const std::array<ConstView, kInputs>& inputs, const View& output, int64_t cost,
              const Kernel& kernel) {
  if (element_count(output.shape) == 0) return;
  const int width = size_of(output.dtype);
  const Tiling tiles(detail::loop_over(output.shape, output.strides, width, inputs),
                     kElementwiseTile);
  parallel_for(tiles.count(), tiles.tile_size() * cost, [&](int64_t begin, int64_t end) {
    std::array<TileReader, kInputs> readers;
    TileWriter writer(output.data, width);
    for (int64_t i = begin; i < end; ++i) {
      auto tile = tiles[i];
      void* results = writer.open(tile, TileWriter::Need::kContiguous);
      kernel(detail::read_run(inputs, tile, readers), results);
      writer.close();
    }
  });
}

// Whether test(run, scratch) holds throughout the broadcast shape. Stops soon after it does not.
template <size_t kInputs, class Test>
bool all_runs(const std::array<ConstView, kInputs>& inputs, const Dims& shape, int64_t cost,
              const Test& test) {
  if (element_count(shape) == 0) return true;
  const Dims order = strides_like(shape, inputs[0].shape, inputs[0].strides);
  const Tiling tiles(detail::loop_over(shape, order, size_of(inputs[0].dtype), inputs),
                     kElementwiseTile);
  std::atomic<bool> holds = true;
  parallel_for(tiles.count(), tiles.tile_size() * cost, [&](int64_t begin, int64_t end) {
    std::array<TileReader, kInputs> readers;
    Scratch scratch;
    for (int64_t i = begin; i < end && holds; ++i) {
      if (!test(detail::read_run(inputs, tiles[i], readers), scratch)) holds = false;
    }
  });
  return holds;
}

}  // namespace halfulp::cpu
