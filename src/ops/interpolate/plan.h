#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "core/checks.h"
#include "halfulp/interpolate.h"
#include "numeric/integer.h"

namespace halfulp {

// Where an output lies along an axis of x: at pixel + past / denominator.
struct Position {
  int64_t pixel;
  int64_t past;
};

// One spatial axis. Interpolation along it is a banded matrix, with a row for each output and a
// column for each pixel. The default is an axis that a call does not have.
struct ResizedAxis {
  InterpolateMode mode = InterpolateMode::kLinear;
  int64_t pixels = 1;
  int64_t outputs = 1;
  // Output i lies at (start + i * step) / denominator, before the edges move it.
  Int128 start = 0;
  Int128 step = 1;
  int64_t denominator = 1;
  // The nearest modes follow PyTorch's float32 arithmetic instead, of which there are two forms.
  float nearest_step = 1;
  bool is_small_image = false;

  // The floating-point mode must be the default.
  [[nodiscard]] Position position(int64_t output) const;

  // The pixels whose weights are not zero at a position.
  [[nodiscard]] Range pixels_at(Position at) const {
    if (at.past == 0) return {at.pixel, at.pixel + 1};
    if (at.past == denominator) return {pixels - 1, pixels};
    return intersect({at.pixel + 1 - reach(), at.pixel + 1 + reach()}, {0, pixels});
  }

  // A range that holds all the outputs that read any of these pixels, and few others.
  [[nodiscard]] Range readers_of(Range read) const;

  // How many pixels an output reads on each side.
  [[nodiscard]] int reach() const { return mode == InterpolateMode::kBicubic ? 2 : 1; }
  [[nodiscard]] int degree() const { return mode == InterpolateMode::kBicubic ? 3 : 1; }

  // The weight of one of those pixels, times (t + s)^degree. t and s are the position's distances
  // from the pixel before it and the one after, in any unit. A tap beyond an edge adds its weight
  // to the pixel at that edge.
  template <class Number>
  [[nodiscard]] Number weight(Position at, int64_t pixel, const Number& t, const Number& s) const {
    if (mode != InterpolateMode::kBicubic) return pixel == at.pixel ? s : t;
    Number sum = 0;
    for (int tap = -1; tap <= 2; ++tap) {
      if (std::clamp<int64_t>(at.pixel + tap, 0, pixels - 1) != pixel) continue;
      const Number& near = tap <= 0 ? t : s;
      const Number& far = tap <= 0 ? s : t;
      // These are Keys's polynomials for a = -3/4, in a form in which nothing cancels.
      sum += tap == 0 || tap == 1 ? far * (far * (far + near * 3) + near * near * 0.75)
                                  : far * far * near * -0.75;
    }
    return sum;
  }
};

inline constexpr int kMostResizedAxes = 3;

struct InterpolatePlan {
  // A call with fewer spatial axes has the last of these.
  std::array<ResizedAxis, kMostResizedAxes> axes;
  int rank;
  int first_axis;  // Of the spatial ones, in the shape.
  bool is_channels_last;
  Dims y_shape;
};

constexpr bool is_nearest(InterpolateMode mode) {
  return mode == InterpolateMode::kNearest || mode == InterpolateMode::kNearestExact;
}

InterpolatePlan plan_interpolate(const Checks& check, const Dims& x_shape,
                                 const InterpolateOptions& options);

}  // namespace halfulp
