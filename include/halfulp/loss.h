#pragma once

#include <cstdint>
#include <optional>

#include "halfulp/array.h"

// Losses, with PyTorch's definitions. Each floating array of a call has any floating dtype. Each
// element of a result or a gradient is the exact value, rounded once. Every zero is +0.
//
// Each gradient has a function of its own, whose last array has the shape of that input.
namespace halfulp {

/// kNone keeps each loss apart. The other two give a scalar.
enum class LossReduction : uint8_t { kNone, kMean, kSum };

struct LossOptions {
  /// A row with this target has no loss and no gradient, whatever it holds.
  int64_t ignore_index = -100;
  /// A mean divides by the sum of the targets' weights, or for probabilities by the count of rows.
  LossReduction reduction = LossReduction::kMean;
  /// This share of each target, from 0 to 1, is spread evenly over the classes.
  double label_smoothing = 0;
};

/// The classes lie along axis 1 of x, or along its only axis. Without a reduction, the result has
/// x's other axes.
HALFULP_API Dims class_loss_shape(const Dims& x_shape, LossReduction reduction);

/// y = -sum(weight target log_softmax(x)) over the classes. `target` holds either an integer class
/// for each row, or floating probabilities of x's shape. `weight` has a value for each class. A
/// class that is out of range throws IndexError.
HALFULP_API void cross_entropy(const ConstView& x, const ConstView& target,
                               const std::optional<ConstView>& weight, const LossOptions& options,
                               const View& y, const Context& context = {});
HALFULP_API void cross_entropy_backward_x(const ConstView& dy, const ConstView& x,
                                          const ConstView& target,
                                          const std::optional<ConstView>& weight,
                                          const LossOptions& options, const View& dx,
                                          const Context& context = {});
/// `target` must hold probabilities.
HALFULP_API void cross_entropy_backward_target(const ConstView& dy, const ConstView& x,
                                               const ConstView& target,
                                               const std::optional<ConstView>& weight,
                                               const LossOptions& options, const View& dtarget,
                                               const Context& context = {});
HALFULP_API void cross_entropy_backward_weight(const ConstView& dy, const ConstView& x,
                                               const ConstView& target, const ConstView& weight,
                                               const LossOptions& options, const View& dweight,
                                               const Context& context = {});

/// The same loss for an x that holds log-probabilities already. It takes only integer classes, and
/// no label smoothing.
HALFULP_API void nll_loss(const ConstView& x, const ConstView& target,
                          const std::optional<ConstView>& weight, const LossOptions& options,
                          const View& y, const Context& context = {});
HALFULP_API void nll_loss_backward_x(const ConstView& dy, const ConstView& target,
                                     const std::optional<ConstView>& weight,
                                     const LossOptions& options, const View& dx,
                                     const Context& context = {});
HALFULP_API void nll_loss_backward_weight(const ConstView& dy, const ConstView& x,
                                          const ConstView& target, const ConstView& weight,
                                          const LossOptions& options, const View& dweight,
                                          const Context& context = {});

/// x and target broadcast. Without a reduction, the result has their common shape.
HALFULP_API Dims mse_loss_shape(const Dims& x_shape, const Dims& target_shape,
                                LossReduction reduction);

/// y = (x - target)^2.
HALFULP_API void mse_loss(const ConstView& x, const ConstView& target, LossReduction reduction,
                          const View& y, const Context& context = {});
/// The gradient of an input that was broadcast is one sum.
HALFULP_API void mse_loss_backward_x(const ConstView& dy, const ConstView& x,
                                     const ConstView& target, LossReduction reduction,
                                     const View& dx, const Context& context = {});
HALFULP_API void mse_loss_backward_target(const ConstView& dy, const ConstView& x,
                                          const ConstView& target, LossReduction reduction,
                                          const View& dtarget, const Context& context = {});

}  // namespace halfulp
