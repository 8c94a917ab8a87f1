#pragma once

#include <cstdint>
#include <vector>

#include "halfulp/array.h"

namespace halfulp {

enum class InterpolateMode : uint8_t {
  kNearest,       ///< Copies the pixel under each output's first corner, as PyTorch finds it.
  kNearestExact,  ///< Copies the pixel under each output's centre, likewise.
  kLinear,
  kBicubic,  ///< Keys's cubic convolution with a = -3/4, in two axes.
};

/// Each list holds one value for all spatial axes, or one for each. x may leave out its batch axis.
struct InterpolateOptions {
  /// Also sets the number of spatial axes.
  DataFormat data_format = DataFormat::kNCHW;
  InterpolateMode mode = InterpolateMode::kNearest;
  /// The result's lengths. Empty means floor(length * scale_factor), with a float64 product.
  std::vector<int64_t> size{};
  /// Outputs lie 1 / scale_factor pixels apart. Beside a `size`, an empty list or a 0 puts them
  /// length / size apart.
  std::vector<double> scale_factor{};
  /// Puts the first and the last output on the first and the last pixel. Not for a nearest mode.
  bool align_corners = false;
  /// Uses `scale_factor` only to find the result's lengths.
  bool recompute_scale_factor = false;
};

HALFULP_API Dims interpolate_shape(const Dims& x_shape, const InterpolateOptions& options);

/// Resizes the spatial axes. The nearest modes copy bits, of any dtype. In the others, positions
/// and weights are exact rationals, each result is rounded once, and every zero is +0. A pixel
/// whose weight is zero never reaches a result.
HALFULP_API void interpolate(const ConstView& x, const InterpolateOptions& options, const View& y,
                             const Context& context = {});

/// For each pixel, the sum of dy times the weight that it has in each output, rounded once.
HALFULP_API void interpolate_backward(const ConstView& dy, const InterpolateOptions& options,
                                      const View& dx, const Context& context = {});

}  // namespace halfulp
