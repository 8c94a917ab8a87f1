#pragma once

// Pairs of halves, as the PTX manual defines cvt.rn, max.NaN and set for them.

#include <cuda_runtime.h>

#include "numeric/formats.h"

namespace emulator {

template <class F>
struct HalfPair {
  static constexpr uint16_t kNaN = 0x7FFF;

  uint16_t x, y;

  static float widen(uint16_t half) { return static_cast<float>(halfulp::to_double<F>(half)); }
  static uint16_t narrow(float a) { return std::isnan(a) ? kNaN : halfulp::from_double<F>(a); }

  static uint16_t larger(uint16_t a, uint16_t b) {
    if (F::is_nan(a) || F::is_nan(b)) return kNaN;
    return widen(a) == widen(b) ? a & b : widen(a) > widen(b) ? a : b;
  }

  static unsigned mask(HalfPair a, HalfPair b, bool (*holds)(float, float)) {
    return (holds(widen(a.x), widen(b.x)) ? 0xFFFF : 0) |
           (holds(widen(a.y), widen(b.y)) ? 0xFFFF0000 : 0);
  }
};

}  // namespace emulator

// NOLINTBEGIN(bugprone-reserved-identifier): these are CUDA's names.

using __half2 = emulator::HalfPair<halfulp::Float16>;

inline float2 __half22float2(__half2 a) { return {__half2::widen(a.x), __half2::widen(a.y)}; }
inline __half2 __floats2half2_rn(float a, float b) {
  return {__half2::narrow(a), __half2::narrow(b)};
}

template <class Pair>
[[gnu::noinline]] Pair __hmax2_nan(Pair a, Pair b) {
  return {Pair::larger(a.x, b.x), Pair::larger(a.y, b.y)};
}

template <class Pair>
[[gnu::noinline]] unsigned __heq2_mask(Pair a, Pair b) {
  return Pair::mask(a, b, [](float u, float v) { return u == v; });
}

template <class Pair>
[[gnu::noinline]] unsigned __hgtu2_mask(Pair a, Pair b) {
  return Pair::mask(a, b, [](float u, float v) { return !(u <= v); });
}

// NOLINTEND(bugprone-reserved-identifier)
