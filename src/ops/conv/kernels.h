#pragma once

#include <cstdint>

#include "ops/conv/plan.h"
#include "ops/kernel_table.h"

namespace halfulp {

// Any one of a convolution's image, features and weight follows from the other two.
struct ConvJob {
  enum class Wanted : uint8_t { kFeatures, kImage, kWeight };

  Wanted wanted;
  const ConstView& windowed;  // The features if the image is wanted, and otherwise the image.
  const ConstView& other;     // The features if the weight is wanted, and otherwise the weight.
  const ConstView* bias;      // May be null.
  const View& result;
};

namespace cpu {

void convolve(const ConvPlan& plan, const ConvJob& job);
// `sums` has the shape of `terms`, or broadcasts to it.
void sum_to_shape(const ConstView& terms, const View& sums);

}  // namespace cpu

inline constexpr auto kConv = on_cpu(is_floating, cpu::convolve);
inline constexpr auto kConvBackwardBias = on_cpu(is_floating, cpu::sum_to_shape);

}  // namespace halfulp
