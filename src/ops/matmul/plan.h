#pragma once

#include <array>
#include <cstdint>

#include "core/checks.h"
#include "core/contraction.h"
#include "halfulp/array.h"

namespace halfulp {

// The three arrays of y = a @ b. In a gradient, dy stands for y, and the result for a or b.
enum class Role : uint8_t { kA, kB, kY };

struct Factor {
  const ConstView& view;
  Role role;
};

// Which axes of a, b and y belong together.
class MatmulPlan {
 public:
  static MatmulPlan of_matmul(const Checks& check, const Dims& a, const Dims& b);
  static MatmulPlan of_linear(const Checks& check, const Dims& x, const Dims& weight);

  [[nodiscard]] const Dims& y_shape() const { return y_shape_; }

  // Computes the array of the remaining role. The addend, if any, broadcasts to its shape.
  [[nodiscard]] Contraction contraction(Factor first, Factor second, const View& result,
                                        const ConstView* addend = nullptr) const;

 private:
  static constexpr int kAbsent = -1;

  struct Axis {
    int64_t length;
    std::array<int, 3> position;  // By role. An array that is broadcast along the axis lacks it.
  };

  void add_summed_axis(int64_t length, int in_a, int in_b);
  void add_result_axis(int64_t length, int in_a, int in_b);

  std::array<Axis, kMaxRank + 1> axes_{};
  int count_ = 0;
  Dims y_shape_;
};

}  // namespace halfulp
