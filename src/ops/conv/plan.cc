#include "ops/conv/plan.h"

#include <algorithm>
#include <cstdlib>

#include "core/checks.h"
#include "core/layout.h"
#include "core/window_options.h"
#include "numeric/integer.h"

namespace halfulp {
namespace {

ConvAxis plan_axis(const Checks& check, const ConvOptions& options, int index, int64_t length,
                   int64_t taps) {
  const WindowOptions read(check, spatial_rank(options.data_format), index);
  ConvAxis axis{.taps = taps};
  if (!options.stride.empty()) axis.stride = read.value("stride", options.stride);
  if (!options.dilation.empty()) axis.dilation = read.value("dilation", options.dilation);
  const int64_t extent = (taps - 1) * axis.dilation + 1;
  const auto widths =
      read.padding(options.padding, options.same_padding, length, extent, axis.stride);
  const int64_t padding = widths.first + widths.second;
  axis.before = widths.first;
  if (Int128{length} * (options.transposed ? axis.stride : 1) + padding + extent >
      kLargestPaddedLength) {
    check.fail("the padded lengths must fit 64 bits, got an axis of length ", length);
  }

  if (options.transposed) {
    const int64_t most = std::max(axis.stride, axis.dilation) - 1;
    const int64_t extra = options.output_padding.empty()
                              ? 0
                              : read.value("output_padding", options.output_padding, 0, most);
    axis.features = length;
    axis.image = (length - 1) * axis.stride + extent - padding + extra;
  } else {
    axis.image = length;
    axis.features = floor_div(length + padding - extent, axis.stride) + 1;
  }
  if (axis.features < 1 || axis.image < 1) {
    check.fail(options.transposed ? "the padding must leave at least one output"
                                  : "at least one window must fit the padded input",
               ", got kernel size ", taps, ", stride ", axis.stride, ", dilation ", axis.dilation,
               " and padding [", widths.first, ", ", widths.second, "] on an axis of length ",
               length);
  }
  return axis;
}

int64_t stride_along(const ConstView& view, int axis) {
  return view.shape[axis] == 1 || element_count(view.shape) == 0 ? 0 : view.strides[axis];
}

// The kernels work out the offsets of taps in the padding too, though they never read them.
int64_t within_reach(const ConvPlan& plan, int index, int64_t stride) {
  const ConvAxis& axis = plan.axes[index];
  const Int128 reach =
      Int128{axis.features} * axis.stride + axis.taps * axis.dilation + axis.before;
  if (reach * std::abs(stride) > Int128{1} << 60) {
    Checks(plan.name).fail("the windows must span at most 2^60 elements of memory, got stride ",
                           axis.stride, " and dilation ", axis.dilation, " for ", axis.taps,
                           " taps, on elements that lie ", stride, " apart");
  }
  return stride;
}

}  // namespace

const char* conv_name(const ConvOptions& options) {
  static constexpr std::array<std::array<const char*, 3>, 2> kNames{{
      {"conv1d", "conv2d", "conv3d"},
      {"conv_transpose1d", "conv_transpose2d", "conv_transpose3d"},
  }};
  return kNames[options.transposed ? 1 : 0][std::min(spatial_rank(options.data_format), 3) - 1];
}

ConvPlan plan_conv(const Dims& x_shape, const Dims& weight_shape, const ConvOptions& options) {
  const Checks check(conv_name(options));
  const int first = check.first_spatial_axis(x_shape, options.data_format);
  const int rank = spatial_rank(options.data_format);
  check.shape("x", x_shape);
  check.shape("weight", weight_shape);
  const auto refuse = [&](const auto&... rule) {
    check.fail(rule..., ", got x of shape ", x_shape, " and weight of shape ", weight_shape);
  };
  if (weight_shape.size() != rank + 2) refuse("weight must have ", rank + 2, " axes");
  if (options.transposed && options.same_padding) {
    check.fail("a transposed convolution does not take \"same\" padding");
  }
  if (!options.transposed && !options.output_padding.empty()) {
    check.fail("only a transposed convolution takes output_padding");
  }

  const int64_t groups = options.groups;
  if (groups < 1 || groups > kLargestWindowOption) {
    check.fail("groups must be from 1 to ", kLargestWindowOption, ", got ", groups);
  }
  if (weight_shape[0] % groups != 0) {
    refuse("groups, which is ", groups, ", must divide the first axis of weight");
  }
  int64_t all_image_channels = 0;
  if (__builtin_mul_overflow(weight_shape[1], groups, &all_image_channels)) {
    refuse("the number of channels must fit 64 bits");
  }
  ConvPlan plan{.name = conv_name(options),
                .transposed = options.transposed,
                .rank = rank,
                .first_spatial = first,
                .channel_axis = is_channels_last(options.data_format) ? first + rank : first - 1,
                .batch = x_shape.size() == rank + 2 ? x_shape[0] : 1,
                .groups = groups,
                .image_channels = weight_shape[1],
                .feature_channels = weight_shape[0] / groups,
                .y_shape = x_shape};
  const int64_t x_channels = options.transposed ? weight_shape[0] : all_image_channels;
  if (x_shape[plan.channel_axis] != x_channels) {
    refuse("x must have ", x_channels, " channels for this weight, data_format ",
           options.data_format, " and groups ", groups);
  }
  plan.y_shape[plan.channel_axis] = options.transposed ? all_image_channels : weight_shape[0];

  for (int i = 0; i < rank; ++i) {
    const int64_t length = x_shape[first + i];
    const int64_t taps = weight_shape[2 + i];
    if (length == 0 || taps == 0) refuse("the spatial axes of x and weight must not be empty");
    if (taps > kLargestWindowOption) refuse("a kernel size must be at most ", kLargestWindowOption);
    plan.axes[i] = plan_axis(check, options, i, length, taps);
    plan.y_shape[first + i] = options.transposed ? plan.axes[i].image : plan.axes[i].features;
  }
  check.result_shape(plan.y_shape);
  return plan;
}

ConvStrides ConvPlan::strides_of(const ConstView& image_or_features) const {
  const ConstView& view = image_or_features;
  ConvStrides strides{batch == 1 ? 0 : stride_along(view, 0), stride_along(view, channel_axis)};
  for (int i = 0; i < rank; ++i) {
    strides.spatial[i] = within_reach(*this, i, stride_along(view, first_spatial + i));
  }
  return strides;
}

ConvStrides ConvPlan::weight_strides_of(const ConstView& weight) const {
  ConvStrides strides{stride_along(weight, 0), stride_along(weight, 1)};
  for (int i = 0; i < rank; ++i) {
    strides.spatial[i] = within_reach(*this, i, stride_along(weight, 2 + i));
  }
  return strides;
}

}  // namespace halfulp
