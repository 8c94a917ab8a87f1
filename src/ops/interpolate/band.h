#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "ops/interpolate/plan.h"

// The rows of an axis's matrix that one tile needs. The gradient is the same kind of sum with the
// transposed matrix, so both directions gather *results* from *sources*.
namespace halfulp::cpu {

// The power of two in an axis's denominator, by which exact weights are divided already.
inline double exact_unit(const ResizedAxis& axis) {
  return static_cast<double>(axis.denominator & -axis.denominator);
}

// How the weights are held in doubles.
//
// If they are exact, each is an integer times a power of two, and each sum is to be divided by the
// odd `divisor`. Otherwise that is 1, and a product of one weight from each axis has a relative
// error below `error`.
struct Weighting {
  explicit Weighting(const InterpolatePlan& plan);

  [[nodiscard]] bool is_exact() const { return error == 0; }

  // For each axis, the distance that counts as 1, in units of 1 / denominator.
  std::array<double, kMostResizedAxes> units{};
  double divisor = 1;
  double error = 0;
};

struct Tap {
  int64_t source;  // Among those of the band.
  double weight;   // Never zero.
};

class Band {
 public:
  Band() = default;
  // The floating-point mode must be the default.
  Band(const ResizedAxis& axis, double unit, bool is_transposed, Range results);

  [[nodiscard]] Range results() const { return results_; }
  [[nodiscard]] std::span<const Tap> taps(int64_t row) const {
    return {taps_.data() + starts_[row], taps_.data() + starts_[row + 1]};
  }

  // The sources are a range of the axis, unless the results skip much of it.
  [[nodiscard]] bool is_dense() const { return listed_.empty(); }
  [[nodiscard]] int64_t source_count() const {
    return is_dense() ? span_.size() : std::ssize(listed_);
  }
  [[nodiscard]] int64_t source(int64_t i) const {
    return is_dense() ? span_.begin + i : listed_[i];
  }

  // Whether each result is the source of the same number.
  [[nodiscard]] bool is_identity() const { return is_identity_; }

 private:
  void list_rows(const ResizedAxis& axis, double unit);
  void list_columns(const ResizedAxis& axis, double unit);

  Range results_;
  Range span_;
  std::vector<int64_t> listed_;
  std::vector<int64_t> starts_;
  std::vector<Tap> taps_;
  bool is_identity_ = false;
};

}  // namespace halfulp::cpu
