#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "cpu/target.h"
#include "cpu/terms.h"
#include "halfulp/pool.h"
#include "ops/pool/plan.h"

// Pooling whose windows are so large that each is a job in itself, as in global pooling. Vectors
// then run along a window's own rows, so one plane is enough to fill them, and every thread.
// Each function returns false, having done nothing, if it does not suit the pooling.
namespace halfulp::cpu {

bool wide_avg_pool(const PoolPlan& plan, const ConstView& x, const View& y);
bool wide_max_pool(const PoolPlan& plan, const ConstView& x, const std::optional<View>& y,
                   const MaxPoolPositions& positions);

// A part of a window.
struct WindowRows {
  const uint16_t* data;
  int64_t count;
  int64_t stride;
  int64_t length;  // At least a vector's.
};

struct WindowKernels {
  int64_t lanes;
  // These two need RoundUpward. The second gives nothing if the bounds leave the result open.
  void (*add)(const WindowRows& rows, bool in_doubles, SumBounds& sum);
  std::optional<uint16_t> (*round)(std::span<const SumBounds> parts, int64_t divisor);
  uint16_t (*maximum)(const WindowRows& rows);
  // The first element, in row-major order, that equals the maximum as a number or is NaN like it.
  int64_t (*find)(const WindowRows& rows, uint16_t maximum);
};

HALFULP_SIMD_TABLE(WindowKernels, window_kernels)

}  // namespace halfulp::cpu
