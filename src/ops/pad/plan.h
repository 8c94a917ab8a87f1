#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "halfulp/array.h"
#include "halfulp/pad.h"
#include "numeric/integer.h"

namespace halfulp {

// The padding of one axis. Output i reads position i - before, folded into the data by the mode.
struct PadAxis {
  static constexpr int64_t kConstant = -1;

  int64_t length = 1;
  int64_t outputs = 1;
  int64_t before = 0;
  PadMode mode = PadMode::kConstant;

  [[nodiscard]] HALFULP_PORTABLE constexpr bool is_padded() const {
    return before != 0 || outputs != length;
  }

  // Of the folding, or zero if it does not repeat.
  [[nodiscard]] HALFULP_PORTABLE constexpr int64_t period() const {
    if (mode == PadMode::kReflect) return 2 * length - 2;
    if (mode == PadMode::kSymmetric) return 2 * length;
    return mode == PadMode::kCircular ? length : 0;
  }

  // What an output reads, or kConstant, and for how long the next ones go on in the same way.
  [[nodiscard]] HALFULP_PORTABLE constexpr Progression stretch(int64_t output) const {
    const int64_t position = output - before;
    if (position >= 0 && position < length) return {position, length - position, 1};
    if (period() == 0) {
      const int64_t edge = position < 0 ? 0 : length - 1;
      return {mode == PadMode::kConstant ? kConstant : edge,
              position < 0 ? -position : outputs - output, 0};
    }
    const int64_t phase = floor_mod(position, period());
    if (phase < length) return {phase, length - phase, 1};
    return {mirror(phase), period() - phase, -1};
  }

  // The outputs that read a position, other than in a mirror.
  [[nodiscard]] HALFULP_PORTABLE constexpr Progression straight_readers(int64_t position) const {
    if (period() != 0) return with_phase(position);
    const bool spreads = mode == PadMode::kReplicate;
    const Range all =
        intersect({spreads && position == 0 ? 0 : position + before,
                   spreads && position == length - 1 ? outputs : position + before + 1},
                  {0, outputs});
    return {all.begin, portable::max<int64_t>(all.size(), 0)};
  }

  [[nodiscard]] HALFULP_PORTABLE constexpr Progression mirrored_readers(int64_t position) const {
    const int64_t image = mirror(position);
    const bool has_image = mode != PadMode::kCircular && image >= length && image < period();
    return has_image ? with_phase(image) : Progression{};
  }

  [[nodiscard]] constexpr std::array<Progression, 2> readers(int64_t position) const {
    return {straight_readers(position), mirrored_readers(position)};
  }

 private:
  [[nodiscard]] HALFULP_PORTABLE constexpr int64_t mirror(int64_t phase) const {
    return period() - phase - (mode == PadMode::kSymmetric ? 1 : 0);
  }

  [[nodiscard]] HALFULP_PORTABLE constexpr Progression with_phase(int64_t phase) const {
    const int64_t first = floor_mod(phase + before, period());
    return {first, portable::max<int64_t>(ceil_div(outputs - first, period()), 0), period()};
  }
};

struct PadPlan {
  std::array<PadAxis, kMaxRank> axes{};
  Dims y_shape;
};

PadPlan plan_pad(const Dims& x_shape, const PadOptions& options);

// The constant as bits of a dtype.
uint64_t pad_constant(const Scalar& value, DType dtype);

}  // namespace halfulp
