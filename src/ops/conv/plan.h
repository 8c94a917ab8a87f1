#pragma once

#include <array>
#include <cstdint>

#include "halfulp/array.h"
#include "halfulp/conv.h"

namespace halfulp {

// A plan always describes a plain convolution, from an image to its features. A transposed one
// goes the other way: its x is the features, and its result the image.
//
// Tap t of feature f reads position f * stride + t * dilation - before of the image.
struct ConvAxis {
  int64_t image = 1;
  int64_t features = 1;
  int64_t taps = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t before = 0;
};

// An array's strides along its logical axes. They are 0 for axes that it lacks or never steps
// along. The first two are the batch and the channels, or the weight's first two.
struct ConvStrides {
  int64_t outer = 0;
  int64_t channel = 0;
  std::array<int64_t, 3> spatial{};
};

struct ConvPlan {
  const char* name;
  bool transposed;
  int rank;           // The number of spatial axes.
  int first_spatial;  // The positions of axes in x and y.
  int channel_axis;
  int64_t batch = 1;
  int64_t groups = 1;
  int64_t image_channels = 1;  // These two count the channels of one group.
  int64_t feature_channels = 1;
  std::array<ConvAxis, 3> axes{};
  Dims y_shape{};

  [[nodiscard]] ConvStrides strides_of(const ConstView& image_or_features) const;
  [[nodiscard]] ConvStrides weight_strides_of(const ConstView& weight) const;
};

// Such as "conv_transpose2d".
const char* conv_name(const ConvOptions& options);

ConvPlan plan_conv(const Dims& x_shape, const Dims& weight_shape, const ConvOptions& options);

}  // namespace halfulp
