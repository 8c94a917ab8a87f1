#pragma once

#include <cstdint>

#include "core/axes.h"
#include "ops/kernel_table.h"

namespace halfulp {

enum class Reduction : uint8_t {
  kSum,
  kMean,
  kVariance,
  kDeviation,
  kNorm1,
  kNorm2,
  kNormInfinity,
  kLogSumExp,
  kRunningSum,
};

struct ReducePlan {
  Reduction kind;
  AxisSet axes;
  double correction = 0;
  int64_t length = 1;  // Of a row.
};

namespace cpu {

// All the arrays have one rank, so those with a value for each row broadcast to the others.
void reduce_rows(const ReducePlan& plan, const ConstView& x, const View& y);
// x has no data if the op is linear. dmean has data only beside a variance's or a deviation's dy.
void reduce_rows_backward(const ReducePlan& plan, const ConstView& dy, const ConstView& dmean,
                          const ConstView& x, const View& dx);

// Those two hand some kinds on to these.
void log_sum_exp(AxisSet axes, const ConstView& x, const View& y);
void log_sum_exp_backward(AxisSet axes, const ConstView& dy, const ConstView& x, const View& dx);
void running_sums(AxisSet axis, const ConstView& x, const View& y);
void running_sums_backward(AxisSet axis, ConstView dy, View dx);

}  // namespace cpu

inline constexpr auto kReduce = on_cpu(is_floating, cpu::reduce_rows);
inline constexpr auto kReduceBackward = on_cpu(is_floating, cpu::reduce_rows_backward);

}  // namespace halfulp
