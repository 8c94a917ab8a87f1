#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "cpu/reduce/operand.h"
#include "cpu/target.h"

namespace halfulp::cpu::reduce {

inline constexpr int kMostResults = 6;
// No target's vectors have more halves than this.
inline constexpr int64_t kMostLanes = 32;

// What the vector passes over a block have left for plain code.
struct Open {
  std::vector<uint8_t> is_whole;                      // For each row.
  std::vector<std::pair<int64_t, int64_t>> elements;  // The row and the index of each.
  bool has_whole_rows = false;

  void reset(int64_t rows);
  void merge(const Open& other);
  void add_row(int64_t row);
  void add_element(int64_t row, int64_t index);
  // Adds a vector's lanes, given as bits. They go across rows or along one, from this element on.
  void add_lanes(int64_t row, int64_t index, uint64_t lanes, bool is_across);
};

// One stretch of all the rows of a block, laid out for vectors. Kernels walk it with a Strip.
struct Tile {
  // In bytes. The stride in the direction of the lanes is one element, or else it is zero and a
  // whole vector of copies lies there. At least one whole vector can be touched in that direction.
  struct Array {
    std::byte* data;
    int64_t row_stride;
    int64_t element_stride;
    DType dtype;
  };

  std::array<Array, kMostOperands> operands;
  // Whether the lanes of a vector are neighbouring rows. If not, they are neighbours in one row.
  bool is_across;
  int64_t rows;
  int64_t length;
  int64_t first;  // The index in its row of the tile's first element.
  std::array<double*, kMostResults> results;
  Open* open;
};

}  // namespace halfulp::cpu::reduce

namespace halfulp::cpu {

// The engine's own inner loops, over per-row arrays that are padded to whole vectors.
struct BlockKernels {
  int64_t lanes;
  void (*widen)(const void* from, DType dtype, double* to, int64_t rows);
  void (*round)(const double* lower, const double* upper, void* to, DType dtype, int64_t rows,
                reduce::Open& open);
};

HALFULP_SIMD_TABLE_FOR(kBestCommonTarget, DType::kFloat32, BlockKernels, block_kernels)

}  // namespace halfulp::cpu
