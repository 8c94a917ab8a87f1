#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "cpu/terms.h"
#include "ops/pool/cpu_tile.h"
#include "ops/pool/gather.h"

namespace halfulp::cpu {

// The sources of a result as a flat list, relative to the first.
struct Stencil {
  Terms terms;
  // For maxima. Forward, each source's winner code. Backward, the code by which each source would
  // name this result, less the results' own `code`s.
  const uint16_t* codes;
};

// A result's place along one axis.
struct StencilPlace {
  int64_t offset;  // Of its first source in the tile.
  int32_t pattern;
  uint16_t code;
  bool repeats;  // It has the sources, weights and codes of the result before it.
};

// Evenly spaced results along a row, whose places differ only in their offsets.
struct StencilRun {
  StencilPlace place;  // Of the first.
  int64_t first;
  int64_t count;
  int64_t step;
  int64_t offset_step;
};

// Lays a tile's geometry out so that kernels have no edge cases. Along each axis only a few
// patterns of sources occur, and a result's stencil is the product of three.
class Stencils {
 public:
  explicit Stencils(const Gather& gather) : gather_(gather) {}

  // Reuses what the last tile had in common with this one.
  void prepare(const PoolTile& tile);

  [[nodiscard]] std::span<const StencilPlace> places(int axis) const { return axes_[axis].places; }

  // They cover a row. One that `repeats` comes after the results that it copies.
  [[nodiscard]] std::span<const StencilRun> runs() const { return runs_; }

  // The stencils of a row, by the pattern of its places.
  [[nodiscard]] const Stencil* of_row(const StencilPlace& d, const StencilPlace& h) const {
    return &stencils_[(d.pattern * axes_[1].patterns.size() + h.pattern) *
                      axes_[2].patterns.size()];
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
  };

  void lay_out(int axis, const PoolTile& tile);
  StencilPlace place_of(int axis, int64_t result, const PoolTile& tile);
  void find_runs();
  void multiply_patterns();
  void add_stencil(const Pattern& d, const Pattern& h, const Pattern& w);

  Gather gather_;
  Index3 strides_{};
  std::array<Axis, 3> axes_;
  std::vector<StencilRun> runs_;
  Pattern candidate_;
  std::vector<Stencil> stencils_;
  std::vector<int64_t> offsets_;
  std::vector<double> weights_;
  std::vector<uint16_t> codes_;
};

// Whether stencils can hold this pooling's divisors: each needs a common one for its sources.
bool has_small_denominators(const Gather& gather);

}  // namespace halfulp::cpu
