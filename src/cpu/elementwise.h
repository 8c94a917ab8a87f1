#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

#include "core/layout.h"
#include "core/loop.h"
#include "cpu/copy.h"
#include "cpu/parallel.h"
#include "cpu/scratch.h"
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

// Operand 0 sets the order of the walk, and the inputs follow it. visit(run, tile, scratch) returns
// whether to go on.
template <size_t kInputs, class Visit>
bool walk_runs(const Dims& shape, const Dims& order, const std::array<ConstView, kInputs>& inputs,
               int64_t cost, const Visit& visit) {
  if (element_count(shape) == 0) return true;
  std::array<Dims, kInputs + 1> strides{order};
  for (size_t k = 0; k < kInputs; ++k) {
    strides[k + 1] = broadcast_strides(inputs[k].shape, inputs[k].strides, shape);
  }
  Loop<kInputs + 1> loop(shape, strides);
  loop.sort_by(0);
  loop.merge();
  const Tiling tiles(loop, kElementwiseTile);
  std::atomic<bool> going = true;
  parallel_for(tiles.count(), tiles.tile_size() * cost, [&](int64_t begin, int64_t end) {
    std::array<Scratch, kInputs + 1> scratch;
    for (int64_t i = begin; i < end && going; ++i) {
      const auto tile = tiles[i];
      Run<kInputs> run{{}, tile.loop.size()};
      for (size_t k = 0; k < kInputs; ++k) {
        const int width = size_of(inputs[k].dtype);
        run.inputs[k] = static_cast<const std::byte*>(inputs[k].data) + tile.offsets[k + 1] * width;
        if (tile.loop.is_contiguous(k + 1)) continue;
        void* packed = scratch[k + 1].template reserve<std::byte>(run.count * width);
        copy(packing(tile.loop, k + 1), packed, run.inputs[k], width);
        run.inputs[k] = packed;
      }
      if (!visit(run, tile, scratch[0])) going = false;
    }
  });
  return going;
}

}  // namespace detail

// Calls kernel(run, results) until `output` is full. `cost` is that of one element.
template <size_t kInputs, class Kernel>
void map_runs(const std::array<ConstView, kInputs>& inputs, const View& output, int64_t cost,
              const Kernel& kernel) {
  const int width = size_of(output.dtype);
  detail::walk_runs(output.shape, output.strides, inputs, cost,
                    [&](const Run<kInputs>& run, const auto& tile, Scratch& scratch) {
                      void* to = static_cast<std::byte*>(output.data) + tile.offsets[0] * width;
                      const bool in_place = tile.loop.is_contiguous(0);
                      void* results = in_place ? to : scratch.reserve<std::byte>(run.count * width);
                      kernel(run, results);
                      if (!in_place) copy(reversed(packing(tile.loop, 0)), to, results, width);
                      return true;
                    });
}

// Whether test(run, scratch) holds throughout the broadcast shape. Stops soon after it does not.
template <size_t kInputs, class Test>
bool all_runs(const std::array<ConstView, kInputs>& inputs, const Dims& shape, int64_t cost,
              const Test& test) {
  const Dims order = strides_like(shape, inputs[0].shape, inputs[0].strides);
  return detail::walk_runs(
      shape, order, inputs, cost,
      [&](const Run<kInputs>& run, const auto&, Scratch& scratch) { return test(run, scratch); });
}

}  // namespace halfulp::cpu
