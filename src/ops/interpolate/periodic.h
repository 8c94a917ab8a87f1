#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "cpu/run_summer.h"
#include "ops/interpolate/band.h"

namespace halfulp::cpu {

// A quicker method for halves whose channels fill vectors, if the weights are positive integers
// over one divisor. They mostly repeat, as every second result does in a doubling. Results that
// share their weights are a grid of sums of one form, which the pools' kernels compute in float32,
// straight from array to array.
class PeriodicSummer {
 public:
  // Returns null if the method does not suit a call. `loop` is that of its ImageLayout.
  static const SumKernels* kernels_for(const InterpolatePlan& plan, bool is_transposed,
                                       const Loop<2>& loop, DType dtype);

  PeriodicSummer(const InterpolatePlan& plan, bool is_transposed)
      : plan_(plan), is_transposed_(is_transposed) {}

  // `from` is pixel 0 of the box's first plane, and `to` is the box's corner.
  void sum(const SumKernels& kernels, const Loop<2>& box,
           const std::array<const Band*, kMostResizedAxes>& bands, const uint16_t* from,
           uint16_t* to);

 private:
  // Rows of a band whose taps differ only by a shift, which is the same from each to the next.
  struct Group {
    Progression rows;
    int64_t shift;
  };

  void find_groups(int axis, const Band& band);
  void add_axis(const Band& band, int64_t row, int64_t stride, double unit);

  const InterpolatePlan& plan_;
  bool is_transposed_;
  std::array<std::vector<Group>, kMostResizedAxes> groups_;
  // The terms of the first result of a grid.
  std::vector<int64_t> offsets_;
  std::vector<double> weights_;
  Prefetcher ahead_;
};

}  // namespace halfulp::cpu
