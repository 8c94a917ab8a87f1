#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "cpu/copy.h"
#include "cpu/float_mode.h"
#include "cpu/function_ref.h"
#include "cpu/target.h"
#include "cpu/terms.h"
#include "cpu/tiling.h"

// The machinery of the gradients that only add up elements of dy. In its loops, operand 0 is the
// result, and operand 1 the place from which the offsets of its terms count.
namespace halfulp::cpu {

struct SumKernels {
  int64_t lanes;
  // Needs RoundUpward.
  void (*sum_rows)(const Terms& terms, const Rows& rows);
};

HALFULP_SIMD_TABLE(SumKernels, sum_kernels)

// Computes boxes of sums of one half dtype, on one thread, with full vectors whatever their shape:
// sums that do not lie side by side, such as a column of a border, wait in a queue for others.
class RunSummer {
 public:
  // The most terms in a sum. It bounds the queue's memory.
  static constexpr int64_t kMostTerms = 4096;

  explicit RunSummer(const SumKernels& kernels) : kernels_(kernels) {}

  // Writes the results by the next flush(). A box within an earlier one overrides it. The last
  // `mirrored` terms run backward along the last axis.
  void sum(CopyLoop box, const uint16_t* from, std::span<const int64_t> offsets, uint16_t* to,
           size_t mirrored = 0);
  void flush();

  // What to prefetch meanwhile.
  Prefetcher ahead;

 private:
  static constexpr int64_t kQueueLength = 128;

  void enqueue(const uint16_t* from, std::span<const int64_t> offsets, uint16_t* to,
               const CopyLoop::Axis& line, size_t mirrored = 0);

  const SumKernels& kernels_;
  RoundUpward mode_;
  std::vector<uint16_t> terms_;  // [term][place in the queue], zero where a sum has no such term.
  std::vector<int64_t> term_offsets_;
  std::array<uint16_t*, kQueueLength> results_;
  int64_t waiting_ = 0;
  size_t most_terms_ = 0;
};

using SumTile = Tiling<2>::Tile;

// The axis to put last in a loop for sum_in_tiles, so that terms are read in whole vectors.
int lane_axis(const SumKernels& kernels, const CopyLoop& loop);

// Shares a result's tiles among threads. For each, fill(summer, tile, to) sums boxes that cover
// it, where `to` is the tile's corner. If the result is not contiguous along the last axis, `to`
// and the tile's strides are those of a buffer. prefetch_terms adds the most of a tile's terms.
void sum_in_tiles(const SumKernels& kernels, const CopyLoop& loop, uint16_t* result,
                  int64_t terms_each, FunctionRef<void(Prefetcher&, const SumTile&)> prefetch_terms,
                  FunctionRef<void(RunSummer&, const SumTile&, uint16_t*)> fill);

}  // namespace halfulp::cpu
