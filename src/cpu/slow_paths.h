#pragma once

#include <array>
#include <cstdint>

// Counts of the results that left a SIMD kernel's fast path. Tests use them to show that each slow
// path is reached, and benchmarks to show how rarely.
namespace halfulp::cpu {

enum class SlowPath : uint8_t {
  kDoubleSum,          // Bounds in float32 did not settle a vector of sums.
  kBandedSum,          // Bounds in float64 did not settle several lanes of a vector.
  kReorderedSum,       // A separable sum was tried again with its axes in another order.
  kExactSum,           // No bounds settled this sum.
  kRationalSum,        // An exact sum had several divisors.
  kTableProduct,       // A float32 product with a table lay too near a rounding boundary.
  kIsClose,            // A float32 difference lay too near the tolerance.
  kProductRefined,     // A float32 estimate did not settle this sum of products.
  kProductBounds,      // A double sum of products near this one was inexact, so it needed a bound.
  kProductSecondPass,  // So many of those stayed undecided that all were summed again, downward.
  kProductExact,       // No bounds settled this sum of products.
  kSumSecondPass,      // A block's sums were added again, rounding downward.
  kSumDigits,          // A block's sums were added exactly, a digit at a time.
  kRunningSumExact,    // No bounds settled one of this row's running sums.
  kRefinedSoftmax,     // The sums of a row of a softmax were taken again, more precisely.
  kRefinedNorm,        // A row of a norm was added up again, more precisely.
  kAttentionRefined,   // Bounds in doubles did not settle all that this query adds to.
  kDoubleDouble,       // A result or a row was computed with Ball.
  kMultiprecision,     // A result or a row was computed with MPFR.
};

inline constexpr std::array kSlowPathNames{
    "double_sum",        "banded_sum",          "reordered_sum",   "exact_sum",
    "rational_sum",      "table_product",       "isclose",         "product_refined",
    "product_bounds",    "product_second_pass", "product_exact",   "sum_second_pass",
    "sum_digits",        "running_sum_exact",   "refined_softmax", "refined_norm",
    "attention_refined", "double_double",       "multiprecision"};
using SlowPathCounts = std::array<int64_t, kSlowPathNames.size()>;

// Counts on this thread alone, so that data which is often slow causes no contention.
void count_slow_path(SlowPath path, int64_t results = 1);
// Adds this thread's counts to the totals.
void publish_slow_paths();
// The totals since the process started.
SlowPathCounts slow_path_counts();

}  // namespace halfulp::cpu
