#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "core/loop.h"
#include "ops/interpolate/plan.h"

namespace halfulp::cpu {

// Every call is seen as having the axes [batch, planes, depth, height, width, lanes]. The channels
// are the lanes if they are side by side in the larger array, and otherwise the planes.
struct ImageLayout {
  // The operands.
  static constexpr size_t kTo = 0;
  static constexpr size_t kFrom = 1;
  // The axes.
  static constexpr int kBatch = 0;
  static constexpr int kPlanes = 1;
  static constexpr int kSpatial = 2;
  static constexpr int kLanes = kSpatial + kMostResizedAxes;
  static constexpr int kRank = kLanes + 1;

  ImageLayout(const InterpolatePlan& plan, const ConstView& from, const View& to);

  // The lengths are the result's.
  Loop<2> loop;
};

// For each spatial axis, the offsets of some pixels, in elements.
using PixelOffsets = std::array<std::vector<int64_t>, kMostResizedAxes>;

// Copies each combination of those pixels into contiguous memory. `box` has the axes of an
// ImageLayout, and gives the batch, the planes and the lanes.
void gather_pixels(const Loop<2>& box, const PixelOffsets& offsets, const void* from, int width,
                   void* to);

}  // namespace halfulp::cpu
