#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <optional>
#include <span>

#include "cpu/simd/bounds.h"
#include "cpu/simd/half.h"
#include "ops/pool/cpu_wide.h"
#include "ops/pool/simd_maximum.h"

// Reductions along the rows of one window.
HALFULP_BEGIN_SIMD

template <class F, class Real>
HWY_INLINE void add_rows_in(const WindowRows& rows, SumBounds& sum) {
  // Two sets of bounds, so that one addition need not wait for the last.
  auto even = Bounds<Real>::zero();
  auto odd = Bounds<Real>::zero();
  const int64_t last = rows.length - kLanes;
  const Mask added_already = hn::FirstN(kU16, -rows.length & (kLanes - 1));
  for (int64_t row = 0; row < rows.count; ++row) {
    const uint16_t* x = rows.data + row * rows.stride;
    int64_t i = 0;
    for (; i + kLanes < last; i += 2 * kLanes) {
      prefetch_ahead(x + i, x + i + kLanes);
      even.add(load_widened<F>(x + i));
      odd.add(load_widened<F>(x + i + kLanes));
    }
    if (i < last) even.add(load_widened<F>(x + i));
    odd.add(widen<F>(hn::IfThenZeroElse(added_already, load(x + last))));
  }
  even.add(odd);
  const auto total = [](const auto& parts) HALFULP_INLINE {
    Doubles all = hn::Zero(kF64);
    for (const auto& part : parts) {
      if constexpr (sizeof(Real) == sizeof(double)) {
        all = hn::Add(all, part);
      } else {
        for (const Doubles& half : to_doubles(part)) all = hn::Add(all, half);
      }
    }
    return hn::GetLane(hn::SumOfLanes(kF64, all));
  };
  sum.upper += total(even.upper);
  sum.negated_lower += total(even.negated_lower);
}

template <class F>
void add_rows(const WindowRows& rows, bool in_doubles, SumBounds& sum) {
  in_doubles ? add_rows_in<F, double>(rows, sum) : add_rows_in<F, float>(rows, sum);
}

template <class F>
std::optional<uint16_t> round_window(std::span<const SumBounds> parts, int64_t divisor) {
  auto sum = Bounds<double>::zero();
  for (const SumBounds& part : parts) {
    Bounds<double> lanes;
    lanes.upper.fill(hn::Set(kF64, part.upper));
    lanes.negated_lower.fill(hn::Set(kF64, part.negated_lower));
    sum.add(lanes);
  }
  sum.divide(static_cast<double>(divisor));
  const Rounded rounded = round_carefully<F>(sum);
  return rounded.unsettled_lanes() == 0 ? std::optional(hn::GetLane(rounded.upper)) : std::nullopt;
}

template <class F>
uint16_t rows_maximum(const WindowRows& rows) {
  auto running = RunningMaximum<F>::of(load(rows.data));
  for (int64_t row = 0; row < rows.count; ++row) {
    const uint16_t* x = rows.data + row * rows.stride;
    cover_with_vectors(rows.length, [&](int64_t i) HALFULP_INLINE {
      prefetch_ahead(x + i);
      running.add(load(x + i));
    });
  }
  // Each round folds the upper half of the lanes that are left onto the lower.
  std::array<uint16_t, 2 * kLanes> lanes{};
  for (int64_t half = kLanes / 2; half > 0; half /= 2) {
    store(running.value(), lanes.data());
    running.add(load(lanes.data() + half));
  }
  return hn::GetLane(running.value());
}

template <class F>
int64_t find_in_rows(const WindowRows& rows, uint16_t maximum) {
  const Halves compared = splat(maximum == 0 ? F::kMagnitude : 0xFFFF);
  for (int64_t row = 0;; ++row) {
    for (int64_t i = 0; i < rows.length; i += kLanes) {
      const int64_t first = std::min(i, rows.length - kLanes);
      const Halves x = with_canonical_nan<F>(load(rows.data + row * rows.stride + first));
      const uint64_t equal = lane_bits(kU16, hn::Eq(hn::And(x, compared), splat(maximum)));
      if (equal != 0) return row * rows.length + first + std::countr_zero(equal);
    }
    if (row + 1 == rows.count) return 0;  // Only if another thread has changed x.
  }
}

HALFULP_END_SIMD
