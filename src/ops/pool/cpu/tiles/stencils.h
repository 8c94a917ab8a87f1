#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "cpu/terms.h"
#include "ops/pool/cpu/tiles/tile.h"
#include "ops/pool/gather.h"

namespace halfulp::cpu {

// The sources of a result as a flat list, relative to the first.
struct Stencil {
  Terms terms;
  // Only maxima have codes. Forward, a code is the winner that names the source as the argmax.
  // Backward, it is the winner by which the source would name this result, minus the `code` of the
  // result's three places.
  const uint16_t* codes;
};

// A result's place along one axis.
struct StencilPlace {
  int64_t source;  // The first source, counted from the tile's corner.
  int32_t pattern;
  uint16_t code;
  bool repeats;  // Whether it has the sources, weights and codes of the result before it.
};

// Evenly spaced results along an axis, whose places differ only in their first sources.
struct StencilRun {
  StencilPlace place;  // The place of the first result.
  int64_t first;
  int64_t count;
  int64_t step;
  int64_t source_step;
};

// Windows that overlap along the width share columns of sources. The columns method reduces each
// column once, for a few rows of results and a few lanes at a time, into a buffer with this layout.
struct ColumnLayout {
  static constexpr int64_t kSumSize = 4;  // The bounds of a sum are as large as 4 halves.

  int64_t rows = 0;
  int64_t pitch = 0;
  int64_t lanes = 0;  // A multiple of a vector's lanes.
};

// Lays a tile's geometry out so that kernels have no edge cases. Along each axis only a few
// patterns of sources occur, and a result's stencil is the product of three.
class Stencils {
 public:
  // If vector_lanes is given, it also prepares what the columns method needs.
  Stencils(const Gather& gather, std::optional<int64_t> vector_lanes)
      : gather_(gather), vector_lanes_(vector_lanes) {}

  // Reuses what the last tile had in common with this one.
  void prepare(const PoolTile& tile);

  [[nodiscard]] std::span<const StencilPlace> places(int axis) const { return axes_[axis].places; }

  // The runs that cover the height or the width. A run that `repeats` comes after the results that
  // it copies.
  [[nodiscard]] std::span<const StencilRun> runs(int axis) const { return axes_[axis].runs; }

  [[nodiscard]] const Stencil& at(const StencilPlace& d, const StencilPlace& h,
                                  const StencilPlace& w) const {
    return stencils_[row_pattern(d, h) * axes_[2].patterns.size() + w.pattern];
  }

  [[nodiscard]] bool goes_by_columns() const { return vector_lanes_.has_value(); }
  [[nodiscard]] const ColumnLayout& columns() const { return layout_; }
  [[nodiscard]] const Stencil& of_column(const StencilPlace& d, const StencilPlace& h) const {
    return of_columns_[row_pattern(d, h)];
  }
  // This stencil's offsets are in the buffer of columns, and its divisor is only the width's
  // factor.
  [[nodiscard]] const Stencil& across_columns(const StencilPlace& w) const {
    return across_columns_[w.pattern];
  }

 private:
  struct Pattern {
    int64_t step = 0;
    int64_t divisor = 1;
    std::vector<int64_t> tags;  // For each source, its weight in a sum or its part of a code.

    bool operator==(const Pattern&) const = default;
  };

  struct Axis {
    Range results;
    std::vector<StencilPlace> places;
    std::vector<Pattern> patterns;
    std::vector<StencilRun> runs;
  };

  [[nodiscard]] size_t row_pattern(const StencilPlace& d, const StencilPlace& h) const {
    return d.pattern * axes_[1].patterns.size() + h.pattern;
  }
  [[nodiscard]] ColumnLayout column_layout(const PoolTile& tile) const;
  void lay_out(int axis, const PoolTile& tile);
  StencilPlace place_of(int axis, int64_t result, const PoolTile& tile);
  void find_runs(int axis);
  void multiply_patterns();
  Stencil product(const Pattern& d, const Pattern& h, const Pattern& w, const Index3& strides);

  Gather gather_;
  std::optional<int64_t> vector_lanes_;
  ColumnLayout layout_;
  Index3 strides_{};
  std::array<Axis, 3> axes_;
  Pattern candidate_;
  std::vector<Stencil> stencils_;
  std::vector<Stencil> of_columns_;
  std::vector<Stencil> across_columns_;
  std::vector<int64_t> offsets_;
  std::vector<double> weights_;
  std::vector<uint16_t> codes_;
};

// An upper bound on the memory that the stencils of a pooling take on one thread.
double most_stencil_bytes(const Gather& gather);

// A gradient's stencil needs a common multiple of its sources' divisors that is exact in a double,
// and float32 needs a still smaller one. This tells whether every stencil has one.
bool has_small_denominators(const Gather& gather, DType dtype);

}  // namespace halfulp::cpu
