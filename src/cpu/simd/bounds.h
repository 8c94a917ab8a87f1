#pragma once

#include <array>
#include <type_traits>

#include "cpu/simd/half.h"
#include "cpu/simd/vector.h"

// Interval arithmetic, which is how the vector sums know whether they are right.
//
// With the processor rounding upward (RoundUpward), a sum of the terms is an upper bound of the
// exact sum, and a sum of their negatives an upper bound of its negative. Rounding to a half
// format is monotonic, so if both bounds round to the same bits, the exact value does too. A sum
// that never rounds has equal bounds, so exact ties are settled like anything else. Overflow only
// widens the interval. Both bounds are NaN just when the exact sum is.
HALFULP_BEGIN_SIMD

// Bounds for each lane of a vector of halves, in float or in double.
template <class Real>
struct Bounds {
  static constexpr hn::ScalableTag<Real> kTag{};
  static constexpr int kParts = sizeof(Real) / 2;
  using Vector = hn::Vec<hn::ScalableTag<Real>>;
  using Parts = std::array<Vector, kParts>;

  Parts upper;
  Parts negated_lower;

  static HWY_INLINE Bounds zero() {
    Bounds bounds;
    unrolled<kParts>(
        [&](int i) HALFULP_INLINE { bounds.upper[i] = bounds.negated_lower[i] = hn::Zero(kTag); });
    return bounds;
  }

  // The bounds of a sum of terms, each a Widened or Bounds. An exact zero may come out as -0.
  static HWY_INLINE Bounds of(const Bounds& first, const auto&... rest) {
    Bounds sum = first;
    (sum.add(rest), ...);
    return sum;
  }
  static HWY_INLINE Bounds of(const Widened& first, const auto&... rest) {
    return of(Bounds{first, {hn::Neg(first[0]), hn::Neg(first[1])}}, rest...);
  }

  static HWY_INLINE Parts parts_of(const Widened& x) {
    if constexpr (std::is_same_v<Real, float>) {
      return x;
    } else {
      const auto first = to_doubles(x[0]);
      const auto second = to_doubles(x[1]);
      return {first[0], first[1], second[0], second[1]};
    }
  }

  // Subtracting by a multiply-add shares the work between two kinds of execution unit.
  HWY_INLINE void add(const Widened& term) {
    Parts x = parts_of(term);
    unrolled<kParts>([&](int i) HALFULP_INLINE {
      upper[i] = hn::Add(upper[i], x[i]);
      negated_lower[i] = HWY_NATIVE_FMA ? hn::MulAdd(x[i], hn::Set(kTag, -1), negated_lower[i])
                                        : hn::Sub(negated_lower[i], x[i]);
    });
  }

  // The product must round upward too. Without a fused multiply-add, NegMulAdd would negate the
  // product after rounding it, so the weight is negated instead.
  HWY_INLINE void add(const Widened& term, Vector weight) {
    Parts x = parts_of(term);
    unrolled<kParts>([&](int i) HALFULP_INLINE {
      upper[i] = hn::MulAdd(x[i], weight, upper[i]);
      negated_lower[i] = HWY_NATIVE_FMA ? hn::NegMulAdd(x[i], weight, negated_lower[i])
                                        : hn::MulAdd(x[i], hn::Neg(weight), negated_lower[i]);
    });
  }

  HWY_INLINE void add(const Bounds& other) {
    unrolled<kParts>([&](int i) HALFULP_INLINE {
      upper[i] = hn::Add(upper[i], other.upper[i]);
      negated_lower[i] = hn::Add(negated_lower[i], other.negated_lower[i]);
    });
  }

  HWY_INLINE void add(const Bounds& other, Vector weight) {
    unrolled<kParts>([&](int i) HALFULP_INLINE {
      upper[i] = hn::MulAdd(other.upper[i], weight, upper[i]);
      negated_lower[i] = hn::MulAdd(other.negated_lower[i], weight, negated_lower[i]);
    });
  }

  // The factor, like the divisor below, is positive and exact.
  HWY_INLINE void multiply(Real factor) {
    unrolled<kParts>([&](int i) HALFULP_INLINE {
      upper[i] = hn::Mul(upper[i], hn::Set(kTag, factor));
      negated_lower[i] = hn::Mul(negated_lower[i], hn::Set(kTag, factor));
    });
  }

  // Whether the two bounds are finite and equal in every lane. With kWithSpareBit, the last bit of
  // each sum must also be zero, as dividing by up to kSmallDivisor needs.
  template <bool kWithSpareBit>
  [[nodiscard]] HWY_INLINE bool is_exact() const {
    const auto width = [&](int i) HALFULP_INLINE { return hn::Add(upper[i], negated_lower[i]); };
    auto bits = hn::BitCast(kU32, hn::Or(width(0), width(1)));
    if constexpr (kParts == 4) bits = hn::Or(bits, hn::BitCast(kU32, hn::Or(width(2), width(3))));
    if (kWithSpareBit) {
      bits = hn::OrAnd(bits, hn::BitCast(kU32, hn::Or(upper[0], upper[1])), hn::Set(kU32, 1));
    }
    return hn::AllTrue(kU32, hn::Eq(bits, hn::Zero(kU32)));
  }

  // Multiplies by a power of two. This and divide_quickly turn an exact zero into +0.
  HWY_INLINE void scale(Vector factor) {
    unrolled<kParts>([&](int i) HALFULP_INLINE {
      upper[i] = hn::MulAdd(upper[i], factor, hn::Zero(kTag));
      negated_lower[i] = hn::Mul(negated_lower[i], factor);
    });
  }

  // Divides only the upper bound. The lower bound follows from that division's remainder, which is
  // zero at an exact tie. The interval is slightly wider than divide() gives, and an infinite sum
  // may give a NaN, so a NaN no longer proves that the result is one.
  HWY_INLINE void divide_quickly(Vector divisor, Vector reciprocal_rounded_up) {
    unrolled<kParts>([&](int i) HALFULP_INLINE {
      upper[i] = hn::Div(hn::Add(upper[i], hn::Zero(kTag)), divisor);
      const Vector excess = hn::MulAdd(upper[i], divisor, negated_lower[i]);
      // MulSub would be wrong here, because on some targets it negates after it has rounded.
      negated_lower[i] = hn::MulAdd(excess, reciprocal_rounded_up, hn::Neg(upper[i]));
    });
  }

  HWY_INLINE void divide(Real divisor) {
    unrolled<kParts>([&](int i) HALFULP_INLINE {
      upper[i] = hn::Div(upper[i], hn::Set(kTag, divisor));
      negated_lower[i] = hn::Div(negated_lower[i], hn::Set(kTag, divisor));
    });
  }
};

// Each bound, rounded to nearest. Lanes where they are the same hold the answer.
struct Rounded {
  Halves upper;
  Halves lower;

  template <class F>
  [[nodiscard]] HWY_INLINE bool all_settled_numbers() const {
    return hn::AllTrue(kU16, hn::AndNot(is_nan<F>(upper), hn::Eq(upper, lower)));
  }
  [[nodiscard]] HWY_INLINE uint64_t unsettled_lanes() const {
    return lane_bits(kU16, hn::Ne(upper, lower));
  }
};

// Rounds both bounds. A NaN keeps its payload, so the caller must not take it as a result.
template <class F, Order kOrder = Order::kAny>
HWY_INLINE Rounded round_quickly(const Bounds<float>& bounds) {
  // Subtracting makes an exact zero +0, like the upper bound, where negating would not.
  const auto lower = [&](int i) HALFULP_INLINE {
    return hn::Sub(hn::Zero(kF32), bounds.negated_lower[i]);
  };
  return {narrow<F, kOrder>(bounds.upper), narrow<F, kOrder>({lower(0), lower(1)})};
}

namespace detail {

// Returns a float that rounds to a half format as a number just below x would. It is the nearest
// float that is not above x and has an odd last bit, which no rounding boundary has.
HWY_INLINE Floats just_below(Floats x) {
  const Words bits = hn::BitCast(kU32, x);
  const auto positive = hn::RebindMask(kU32, hn::Gt(x, hn::Zero(kF32)));
  const Words below =
      hn::IfThenElse(positive, hn::Sub(bits, word(1)), hn::Or(bits, word(Float32::kSign)));
  return hn::BitCast(kF32, hn::Or(below, word(1)));
}

}  // namespace detail

// Rounds both bounds, and makes NaNs canonical. The bounds must not come from divide_quickly.
template <class F, Order kOrder = Order::kAny>
HWY_INLINE Rounded round_carefully(const Bounds<float>& bounds) {
  const Rounded rounded = round_quickly<F, kOrder>(bounds);
  return {with_canonical_nan<F>(rounded.upper), with_canonical_nan<F>(rounded.lower)};
}

// Narrows bounds to floats that round to a half format as the exact value may. The first step that
// rounds does so for both bounds, so unequal bounds are both strict and can be moved inward. That
// settles a tie which is broken by a term too small for a double to hold.
HWY_INLINE Bounds<float> narrow_for_rounding(const Bounds<double>& bounds) {
  Bounds<float> narrowed;
  unrolled<2>([&](int i) HALFULP_INLINE {
    const Floats upper = to_floats(bounds.upper[2 * i], bounds.upper[2 * i + 1]);
    const Floats negated = to_floats(bounds.negated_lower[2 * i], bounds.negated_lower[2 * i + 1]);
    const auto strict = hn::Gt(upper, hn::Neg(negated));
    narrowed.upper[i] = hn::IfThenElse(strict, detail::just_below(upper), upper);
    narrowed.negated_lower[i] = hn::IfThenElse(strict, detail::just_below(negated), negated);
  });
  return narrowed;
}

template <class F, Order kOrder = Order::kAny>
HWY_INLINE Rounded round_carefully(const Bounds<double>& bounds) {
  return round_carefully<F, kOrder>(narrow_for_rounding(bounds));
}

HALFULP_END_SIMD
