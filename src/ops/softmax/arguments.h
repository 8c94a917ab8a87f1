#pragma once

#include <optional>

#include "core/checks.h"
#include "halfulp/loss.h"

namespace halfulp {

constexpr int class_axis(int rank) { return rank > 1 ? 1 : 0; }

// The checks of a loss over classes that read no data. nll_loss does not take logits.
void check_class_loss(const Checks& check, const Dims& x_shape, const ConstView& target,
                      const std::optional<ConstView>& weight, const LossOptions& options,
                      bool takes_logits);

}  // namespace halfulp
