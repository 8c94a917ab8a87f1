#pragma once

#include <cstdint>
#include <optional>

#include "halfulp/array.h"

// The norms. Each takes statistics over some axes of x, and gives
//
//   y = (x - mean) / sqrt(variance + eps) * weight + bias,
//
// where the variance is the biased one, and eps is finite and not negative. Each element of a
// result or a gradient is the exact value, rounded once, and every zero is +0.
//
// y, dy and dx have x's shape and dtype. Every other array may have any floating dtype.
namespace halfulp {

/// The gradients that a backward pass is to compute. Each has the shape of its input. That of the
/// weight or the bias may be asked for even if the forward pass had none.
struct NormGradients {
  std::optional<View> x{};
  std::optional<View> weight{};
  std::optional<View> bias{};
};

/// Normalizes over the last axes, whose shape is `normalized_shape`, as the weight's and bias's
/// are.
HALFULP_API void layer_norm(const ConstView& x, const Dims& normalized_shape,
                            const std::optional<ConstView>& weight,
                            const std::optional<ConstView>& bias, double eps, const View& y,
                            const Context& context = {});
HALFULP_API void layer_norm_backward(const ConstView& dy, const ConstView& x,
                                     const Dims& normalized_shape,
                                     const std::optional<ConstView>& weight, double eps,
                                     const NormGradients& gradients, const Context& context = {});

/// The same without a mean: y = x / sqrt(mean(x^2) + eps) * weight.
HALFULP_API void rms_norm(const ConstView& x, const Dims& normalized_shape,
                          const std::optional<ConstView>& weight, double eps, const View& y,
                          const Context& context = {});
HALFULP_API void rms_norm_backward(const ConstView& dy, const ConstView& x,
                                   const Dims& normalized_shape,
                                   const std::optional<ConstView>& weight, double eps,
                                   const NormGradients& gradients, const Context& context = {});

/// For the norms whose weight, bias and running statistics have the shape [channels].
struct ChannelNormOptions {
  double eps = 1e-5;
  /// None means [batch, channels, ...], of any rank. The batch axis is never optional.
  std::optional<DataFormat> data_format{};
};

/// Normalizes each sample over each of `groups` runs of channels. x has at most 7 axes.
HALFULP_API void group_norm(const ConstView& x, int64_t groups,
                            const std::optional<ConstView>& weight,
                            const std::optional<ConstView>& bias, const ChannelNormOptions& options,
                            const View& y, const Context& context = {});
HALFULP_API void group_norm_backward(const ConstView& dy, const ConstView& x, int64_t groups,
                                     const std::optional<ConstView>& weight,
                                     const ChannelNormOptions& options,
                                     const NormGradients& gradients, const Context& context = {});

struct RunningStatistics {
  ConstView mean;
  ConstView variance;
};

/// Each new value is (1 - momentum) old + momentum current, where the current variance is the
/// unbiased one. An empty x leaves the values as they were.
struct RunningUpdate {
  RunningStatistics old;
  double momentum = 0.1;
  View new_mean;
  View new_variance;
};

/// Normalizes each channel over the whole batch, as in training.
HALFULP_API void batch_norm(const ConstView& x, const std::optional<ConstView>& weight,
                            const std::optional<ConstView>& bias,
                            const std::optional<RunningUpdate>& update,
                            const ChannelNormOptions& options, const View& y,
                            const Context& context = {});
HALFULP_API void batch_norm_backward(const ConstView& dy, const ConstView& x,
                                     const std::optional<ConstView>& weight,
                                     const ChannelNormOptions& options,
                                     const NormGradients& gradients, const Context& context = {});

/// Normalizes each channel of each sample. An update takes the mean of the samples' statistics.
HALFULP_API void instance_norm(const ConstView& x, const std::optional<ConstView>& weight,
                               const std::optional<ConstView>& bias,
                               const std::optional<RunningUpdate>& update,
                               const ChannelNormOptions& options, const View& y,
                               const Context& context = {});
HALFULP_API void instance_norm_backward(const ConstView& dy, const ConstView& x,
                                        const std::optional<ConstView>& weight,
                                        const ChannelNormOptions& options,
                                        const NormGradients& gradients,
                                        const Context& context = {});

/// Either of those two in inference, with running statistics in place of x's own.
HALFULP_API void frozen_norm(const ConstView& x, const RunningStatistics& running,
                             const std::optional<ConstView>& weight,
                             const std::optional<ConstView>& bias,
                             const ChannelNormOptions& options, const View& y,
                             const Context& context = {});
HALFULP_API void frozen_norm_backward(const ConstView& dy, const ConstView& x,
                                      const RunningStatistics& running,
                                      const std::optional<ConstView>& weight,
                                      const ChannelNormOptions& options,
                                      const NormGradients& gradients, const Context& context = {});

/// y = v / sqrt(sum(v^2)) * g, with the sum over all axes but `axis`. g has one element for each
/// sum, and its other axes have length 1. In the gradients, x stands for v, and the weight for g.
HALFULP_API void weight_norm(const ConstView& v, const ConstView& g, std::optional<int64_t> axis,
                             const View& y, const Context& context = {});
HALFULP_API void weight_norm_backward(const ConstView& dy, const ConstView& v, const ConstView& g,
                                      std::optional<int64_t> axis, const NormGradients& gradients,
                                      const Context& context = {});

}  // namespace halfulp
