#pragma once

#include <cstdint>

#include "halfulp/array.h"
#include "numeric/rounding.h"

// The engine of the updates. Each of them, and each of their gradients, is
//
//   addend + scale * term(a, b, c)
//
// for operands that broadcast and that have any floating dtypes. It is rounded once, and the signs
// of zeros and the non-finite values are those of IEEE arithmetic of unlimited range.
namespace halfulp::cpu {

enum class Term : uint8_t {
  kSingle,      // a
  kProduct,     // a * b
  kDifference,  // a - b
  kQuotient,    // a / b
  kOverSquare,  // a * b / c^2
};

// A number as an operand. It must outlive the view.
inline ConstView view_of(const double& number) { return {&number, DType::kFloat64}; }
ConstView view_of(const double&&) = delete;

struct Update {
  static constexpr double kNothing = -0.0;  // Adding this changes no number, nor any zero's sign.
  static constexpr double kOne = 1;

  Term term = Term::kSingle;
  ConstView addend = view_of(kNothing);
  ConstView scale = view_of(kOne);
  ConstView a{};
  ConstView b = view_of(kOne);
  ConstView c = view_of(kOne);
  Zeros zeros = Zeros::kSigned;
};

// The operands and the result all broadcast to `shape`. Where the result does, it is the sum of the
// elements that share a place in it, and then there must be no addend. Otherwise, an operand may
// be the result itself.
void update(const Update& formula, const Dims& shape, const View& result);

// The vector whose element i is start + i * (high - low) / intervals.
struct Ramp {
  double start;
  double high;
  double low = 0;
  int64_t intervals = 1;
};

void fill_ramp(const Ramp& ramp, const View& result);

}  // namespace halfulp::cpu
