#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "cpu/copy.h"
#include "cpu/float_mode.h"
#include "cpu/function_ref.h"
#include "cpu/scratch.h"
#include "cpu/target.h"
#include "cpu/terms.h"
#include "cpu/tiling.h"

// The machinery of the gradients that only add up elements of dy. In its loops, operand 0 is the
// result, and operand 1 the place from which the offsets of its terms count.
namespace halfulp::cpu {

struct SumKernels {
  int64_t lanes;
  // The half dtypes need RoundUpward, and float32 the default mode. Lengths and offsets count in
  // halves even then.
  void (*sum_rows)(const Terms& terms, const Rows& rows);
  int width;  // The bytes of an element.
};

HALFULP_SIMD_TABLE_FOR(kBestCommonTarget, DType::kFloat32, SumKernels, sum_kernels)

// Computes boxes of sums of one dtype, on one thread, with full vectors whatever their shape:
// terms that do not lie side by side, such as a column of a border, are first packed in a buffer.
class RunSummer {
 public:
  // The most terms in a sum. It bounds the buffer.
  static constexpr int64_t kMostTerms = 1 << 16;

  // One term of each sum in a box.
  struct Term {
    int64_t offset;
    uint32_t mirrored_axes = 0;  // A bit for each axis along which it runs backward.
  };

  explicit RunSummer(const SumKernels& kernels) : kernels_(kernels), halves_(kernels.width / 2) {
    if (halves_ == 1) mode_.emplace();
  }

  // The box's first result is element `first` of `results`.
  void sum(const CopyLoop& box, const void* from, std::span<const Term> terms, void* results,
           int64_t first);

  // What to prefetch meanwhile.
  Prefetcher ahead;
  // Whether to stream the boxes that are in whole lines.
  bool streams = false;

 private:
  using Position = std::array<int64_t, kMaxLoopRank>;

  struct Sums {
    const uint16_t* from;
    std::span<const Term> terms;
    uint16_t* to;
  };

  bool sum_in_place(CopyLoop box, const Sums& sums);
  void sum_packed(CopyLoop part, Position begin, const Sums& sums);
  void pack(const CopyLoop& part, const Position& begin, const Sums& sums, uint16_t* buffer,
            int64_t pitch);

  const SumKernels& kernels_;
  int64_t halves_;  // Pointers count in halves, of which an element takes so many.
  std::optional<RoundUpward> mode_;
  std::vector<int64_t> offsets_;
  Scratch scratch_;
};

using SumTile = Tiling<2>::Tile;

// The axis to put last in a loop for sum_in_tiles, so that terms are read in whole vectors.
int lane_axis(const SumKernels& kernels, const CopyLoop& loop);

// Shares a result's tiles among threads. For each, fill(summer, tile, to) sums boxes that cover
// it, where `to` is the tile's corner. That and the tile's strides may be those of a buffer.
// prefetch_terms adds the most of a tile's terms. With `has_whole_rows`, no box cuts the last axis.
void sum_in_tiles(const SumKernels& kernels, const CopyLoop& loop, void* result, int64_t terms_each,
                  bool has_whole_rows,
                  FunctionRef<void(Prefetcher&, const SumTile&)> prefetch_terms,
                  FunctionRef<void(RunSummer&, const SumTile&, void*)> fill);

}  // namespace halfulp::cpu
