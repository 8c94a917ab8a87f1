// Random sums err by far less than the bounds in cpu/product/tiers.cc allow, so they would not show
// a bound that is too small. These sums err by nearly all of it.

#include <gtest/gtest.h>

#include <vector>

#include "arrays.h"
#include "cpu/target.h"
#include "halfulp/halfulp.h"
#include "numeric/formats.h"

namespace halfulp::test {
namespace {

// Line i has 2^7 as its term i, and 2^-24 elsewhere.
template <class F>
Array one_large_term_each(DType dtype, int64_t side, double sign) {
  Array array(dtype, {side, side}, std::vector(side * side, from_double<F>(sign * 0x1p-24)));
  for (int64_t i = 0; i < side; ++i) {
    array.memory<uint16_t>()[i * (side + 1)] = from_double<F>(sign * 0x1p7);
  }
  return array;
}

// On the diagonal, each addition after the large product rounds by a whole ulp, and a row is
// parallel to its column. The addend puts the exact value just below the tie above 2^14.
template <class F>
void expect_diagonal_rounded_down(DType dtype) {
  constexpr double kBeta = 0x1p13 / (1 << F::kFractionBits) - 0x1p-39;
  const Array one(dtype, {}, std::vector{from_double<F>(1)});
  for (const int64_t side : {120, 250}) {
    const Array a = one_large_term_each<F>(dtype, side, 1);
    const Array y(dtype, {side, side});
    for (const double alpha : {1, -1}) {
      const Array b = one_large_term_each<F>(dtype, side, alpha);
      addmm(one, a, b, kBeta, alpha, y);
      for (int64_t i = 0; i < side; ++i) {
        ASSERT_EQ(to_double<F>(y.memory<uint16_t>()[i * (side + 1)]), 0x1p14)
            << "term " << i << " of " << side << ", alpha " << alpha << ", on " << cpu_target();
      }
    }
  }
}

TEST(ProductBounds, CoverSumsWhoseEveryAdditionErrs) {
  for (const std::string& target : cpu_targets()) {
    if (target == "scalar") continue;  // It has no bounds.
    cpu::set_target(target);
    expect_diagonal_rounded_down<Float16>(DType::kFloat16);
    expect_diagonal_rounded_down<BFloat16>(DType::kBFloat16);
  }
}

}  // namespace
}  // namespace halfulp::test
