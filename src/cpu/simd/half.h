#pragma once

#include <array>
#include <type_traits>

#include "cpu/simd/vector.h"
#include "numeric/formats.h"

// Conversions between half formats and float32 that keep subnormals and infinities, and round to
// nearest even in any rounding mode. Highway's own do not, except where they are F16C's.
HALFULP_BEGIN_SIMD

// One vector of halves as two vectors of floats.
using Widened = std::array<Floats, 2>;

// The order of the lanes in a Widened. kAny is whatever is quickest, which suits kernels that only
// narrow them again. kMemory keeps the order that they have in memory.
enum class Order : uint8_t { kAny, kMemory };

template <class F>
HWY_INLINE Keys magnitude(Halves x) {
  return as_signed(hn::And(x, splat(F::kMagnitude)));
}

template <class F>
HWY_INLINE Mask is_nan(Halves x) {
  return greater(magnitude<F>(x), as_signed(splat(F::kInfinity)));
}

template <class F>
HWY_INLINE Halves with_canonical_nan(Halves x) {
  return hn::IfThenElse(is_nan<F>(x), splat(F::kNaN), x);
}

namespace detail {

using Words = hn::Vec<hn::ScalableTag<uint32_t>>;
inline constexpr hn::Half<hn::ScalableTag<uint16_t>> kHalfU16;
inline constexpr hn::Rebind<hwy::float16_t, hn::ScalableTag<float>> kF16;

HWY_INLINE Words word(uint32_t bits) { return hn::Set(kU32, bits); }

template <class F, class V>
HWY_INLINE Floats widen_half(V halves) {
  if constexpr (std::is_same_v<F, BFloat16>) {
    return hn::BitCast(kF32, hn::ShiftLeft<16>(hn::PromoteTo(kU32, halves)));
  } else if constexpr (HALFULP_AVX2) {
    return hn::PromoteTo(kF32, hn::BitCast(kF16, halves));
  } else {
    const Words bits = hn::PromoteTo(kU32, halves);
    const Words size = hn::And(bits, word(F::kMagnitude));
    const auto signed_size = hn::BitCast(kI32, size);
    const auto below = [&](int limit) {
      return hn::RebindMask(kU32, hn::Lt(signed_size, hn::Set(kI32, limit)));
    };
    const Words normal =
        hn::Add(hn::ShiftLeft<13>(size),
                hn::IfThenElse(below(F::kInfinity), word(112 << 23), word(224 << 23)));
    const Floats subnormal = hn::Mul(hn::ConvertTo(kF32, signed_size), hn::Set(kF32, 0x1p-24F));
    const Words wide =
        hn::IfThenElse(below(F::kFraction + 1), hn::BitCast(kU32, subnormal), normal);
    return hn::BitCast(kF32, hn::Or(wide, hn::ShiftLeft<16>(hn::Xor(bits, size))));
  }
}

// Rounds to float16, which it leaves in the low half of each 32-bit lane.
HWY_INLINE Halves narrow_in_place(Floats x) {
  const Floats size = hn::Abs(x);
  const Words bits = hn::BitCast(kU32, size);
  const Words odd = hn::And(hn::ShiftRight<13>(bits), word(1));
  const Words normal = hn::ShiftRight<13>(hn::Sub(hn::Add(bits, odd), word((112 << 23) - 0xFFF)));
  const auto subnormal = hn::ConvertTo(kI32, hn::Round(hn::Mul(size, hn::Set(kF32, 0x1p24F))));
  Words result =
      hn::IfThenElse(hn::RebindMask(kU32, hn::Lt(size, hn::Set(kF32, 0x1p-14F))),
                     hn::BitCast(kU32, subnormal), hn::Min(normal, word(Float16::kInfinity)));
  result = hn::IfThenElse(hn::RebindMask(kU32, hn::IsNaN(x)), word(Float16::kNaN), result);
  return hn::BitCast(kU16, hn::Or(result, hn::ShiftRight<16>(hn::Xor(hn::BitCast(kU32, x), bits))));
}

// The even or the odd halves of `a` go to the even lanes, and those of `b` to the odd ones.
HWY_INLINE Halves interleave_low(Halves a, Halves b) {
  return hn::BitCast(
      kU16, hn::OrAnd(hn::ShiftLeft<16>(hn::BitCast(kU32, b)), hn::BitCast(kU32, a), word(0xFFFF)));
}
HWY_INLINE Halves interleave_high(Halves a, Halves b) {
  return hn::BitCast(kU16, hn::OrAnd(hn::ShiftRight<16>(hn::BitCast(kU32, a)), hn::BitCast(kU32, b),
                                     word(0xFFFF0000)));
}

}  // namespace detail

template <class F, Order kOrder = Order::kAny>
HWY_INLINE Widened widen(Halves x) {
  if constexpr (std::is_same_v<F, BFloat16> && kOrder == Order::kAny) {
    const detail::Words pairs = hn::BitCast(kU32, x);
    return {hn::BitCast(kF32, hn::ShiftLeft<16>(pairs)),
            hn::BitCast(kF32, hn::And(pairs, detail::word(0xFFFF0000)))};
  } else {
    return {detail::widen_half<F>(hn::LowerHalf(detail::kHalfU16, x)),
            detail::widen_half<F>(hn::UpperHalf(detail::kHalfU16, x))};
  }
}

// Loads half a vector of halves as floats, in the order of memory.
template <class F>
HWY_INLINE Floats load_floats(const uint16_t* from) {
  return detail::widen_half<F>(hn::LoadU(detail::kHalfU16, from));
}

// widen(load(from)), without a shuffle to split the vector.
template <class F, Order kOrder = Order::kAny>
HWY_INLINE Widened load_widened(const uint16_t* from) {
  if constexpr (std::is_same_v<F, BFloat16> && kOrder == Order::kAny) {
    return widen<F>(load(from));
  } else {
    return {load_floats<F>(from), load_floats<F>(from + kLanes / 2)};
  }
}

// Rounds to nearest. A NaN stays a NaN if it came from a half format or from an invalid operation.
template <class F, Order kOrder = Order::kAny>
HWY_INLINE Halves narrow(const Widened& x) {
  if constexpr (std::is_same_v<F, BFloat16>) {
    const Halves a = hn::BitCast(kU16, x[0]);
    const Halves b = hn::BitCast(kU16, x[1]);
    const bool any = kOrder == Order::kAny;
    const Halves kept = any ? detail::interleave_high(a, b) : hn::ConcatOdd(kU16, b, a);
    const Halves dropped = any ? detail::interleave_low(a, b) : hn::ConcatEven(kU16, b, a);
    // Ties go to even, so the result rounds up if this value is above 0x8000. That is just when its
    // rounded average with 0x7FFE has the top bit set.
    const Halves odd_or_dropped = hn::Or(dropped, hn::And(kept, splat(1)));
    return hn::Add(kept, hn::ShiftRight<15>(hn::AverageRound(odd_or_dropped, splat(0x7FFE))));
  } else if constexpr (HALFULP_AVX2) {
    const auto half = [](Floats v) HALFULP_INLINE {
      return hn::BitCast(detail::kHalfU16, hn::DemoteTo(detail::kF16, v));
    };
    return hn::Combine(kU16, half(x[1]), half(x[0]));
  } else {
    return hn::ConcatEven(kU16, detail::narrow_in_place(x[1]), detail::narrow_in_place(x[0]));
  }
}

inline constexpr hn::Half<hn::ScalableTag<float>> kHalfF32;

HWY_INLINE std::array<Doubles, 2> to_doubles(Floats x) {
  return {hn::PromoteTo(kF64, hn::LowerHalf(kHalfF32, x)),
          hn::PromoteTo(kF64, hn::UpperHalf(kHalfF32, x))};
}

// Rounds to odd at 13 bits, two more than either half format has, so that rounding again is as
// good as rounding once. The result is exact in a float from 2^-137 up; anything smaller ends as 0.
HWY_INLINE Doubles round_to_odd(Doubles x) {
  const auto bits = hn::BitCast(kU64, x);
  const auto dropped = hn::Set(kU64, (uint64_t{1} << 40) - 1);
  return hn::BitCast(kF64,
                     hn::AndNot(dropped, hn::Or(bits, hn::Add(hn::And(bits, dropped), dropped))));
}

// Rounds in the current mode.
HWY_INLINE Floats to_floats(Doubles first, Doubles second) {
  return hn::Combine(kF32, hn::DemoteTo(kHalfF32, second), hn::DemoteTo(kHalfF32, first));
}

HALFULP_END_SIMD
