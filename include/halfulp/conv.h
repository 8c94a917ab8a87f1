#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "halfulp/array.h"

// Convolutions and transposed convolutions, in 1 to 3 axes. All the arrays of a call have one
// floating dtype, and any strides. Each element of a result or a gradient is the exact value,
// rounded once. Every zero is +0. A tap that falls in the padding is left out of its sum, so an
// infinite weight there makes no NaN.
namespace halfulp {

/// Each list holds one value for all spatial axes, or one for each. x may leave out its batch axis.
///
/// Whatever the data format, the weight's shape is [out, in / groups, kernel...], or
/// [in, out / groups, kernel...] if the convolution is transposed. The bias's shape is [out].
struct ConvOptions {
  /// Also sets the number of spatial axes.
  DataFormat data_format = DataFormat::kNCHW;
  /// Empty means 1.
  std::vector<int64_t> stride{};
  /// Empty means none. May also hold [before, after] for each axis, outermost first.
  std::vector<int64_t> padding{};
  /// Empty means 1.
  std::vector<int64_t> dilation{};
  /// In place of `padding`: enough for ceil(length / stride) outputs, with the odd one after.
  /// A transposed convolution does not take this.
  bool same_padding = false;
  int64_t groups = 1;
  /// Makes the op the gradient, with respect to its input, of the convolution with these options.
  bool transposed = false;
  /// Transposed only: more outputs at the end of each axis, fewer than its stride or its dilation.
  /// Empty means none.
  std::vector<int64_t> output_padding{};
};

HALFULP_API Dims conv_shape(const Dims& x_shape, const Dims& weight_shape,
                            const ConvOptions& options);

/// The cross-correlation of x with the weight, plus the bias.
HALFULP_API void conv(const ConstView& x, const ConstView& weight,
                      const std::optional<ConstView>& bias, const ConvOptions& options,
                      const View& y, const Context& context = {});

/// In these three, the last array has the shape of the input whose gradient it gets.
HALFULP_API void conv_backward_x(const ConstView& dy, const ConstView& weight,
                                 const ConvOptions& options, const View& dx,
                                 const Context& context = {});
HALFULP_API void conv_backward_weight(const ConstView& dy, const ConstView& x,
                                      const ConvOptions& options, const View& dweight,
                                      const Context& context = {});
HALFULP_API void conv_backward_bias(const ConstView& dy, const ConvOptions& options,
                                    const View& dbias, const Context& context = {});

}  // namespace halfulp
