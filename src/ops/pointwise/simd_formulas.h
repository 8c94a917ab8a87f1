#pragma once

#include <cmath>
#include <limits>
#include <numbers>

#include "ops/pointwise/curve.h"
#include "ops/pointwise/plain.h"
#include "ops/pointwise/simd_elementary.h"

// Bounds on each function and its derivative, in vectors of doubles. x is a float32 that is neither
// zero nor infinite nor NaN, and the parameters are moderate. The comments give relative errors.
// They leave out the few roundings, of u = 2^-53 each, for which kError has ample room.
HALFULP_BEGIN_SIMD
namespace formulas {

using namespace elementary;
using Enclosure = Bounds<Doubles>;

inline constexpr double kError = 0x1p-40;
inline constexpr double kInfinity = std::numeric_limits<double>::infinity();
inline constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

// For a value that is within kError of the truth. It keeps zeros, infinities and NaN.
HWY_INLINE Enclosure near(Doubles value) {
  return {value * all(1 - kError), value * all(1 + kError)};
}

HWY_INLINE Enclosure near_unless(Choice is_exact, Doubles value) {
  const auto [one, other] = near(value);
  return {hn::IfThenElse(is_exact, value, one), hn::IfThenElse(is_exact, value, other)};
}

// For a difference, which errs by kError times its own size and that of one of its terms.
HWY_INLINE Enclosure near_difference(Doubles value, Doubles term) {
  const Doubles size = hn::Abs(value) + term;
  return {hn::NegMulAdd(size, all(kError), value), hn::MulAdd(size, all(kError), value)};
}

// The derivative of x G(x), where G(-x) = 1 - G(x), from G(-|x|) and |x| G'(x).
HWY_INLINE Enclosure gated_slope(Doubles x, Doubles tail, Doubles bend) {
  const Doubles on_the_left = tail - bend;
  return near_difference(hn::IfThenElse(is_negative(x), on_the_left, all(1) - on_the_left), tail);
}

// The sigmoid of z, from |z|. Neither it nor its derivative magnifies the error of e^-|z|.
struct Gate {
  HWY_INLINE explicit Gate(Doubles size)
      : decay(growth(hn::Neg(size))), inverse(all(1) / (decay + all(1))) {}

  [[nodiscard]] HWY_INLINE Doubles tail() const { return decay * inverse; }
  [[nodiscard]] HWY_INLINE Doubles value(Doubles z) const {
    return hn::IfThenElse(is_negative(z), tail(), inverse);
  }
  [[nodiscard]] HWY_INLINE Doubles slope() const { return tail() * inverse; }

  Doubles decay;
  Doubles inverse;
};

// These err by 2^-44, as their exponentials do.
struct Exp {
  static HWY_INLINE Enclosure value(Doubles x) { return near(growth(within(x, kReach))); }
  static HWY_INLINE Enclosure derivative(Doubles x) { return value(x); }
};

struct Expm1 {
  static HWY_INLINE Enclosure value(Doubles x) { return near(expm1_of(within(x, kReach))); }
  static HWY_INLINE Enclosure derivative(Doubles x) { return Exp::value(x); }
};

struct Sigmoid {
  static HWY_INLINE Enclosure value(Doubles x) {
    return near(Gate(size_up_to(x, kReach)).value(x));
  }
  static HWY_INLINE Enclosure derivative(Doubles x) {
    return near(Gate(size_up_to(x, kReach)).slope());
  }
};

struct Silu {
  static HWY_INLINE Enclosure value(Doubles x) {
    return near(Gate(size_up_to(x, kReach)).value(x) * x);
  }
  static HWY_INLINE Enclosure derivative(Doubles x) {
    const Doubles size = size_up_to(x, kReach);
    const Gate gate(size);
    return gated_slope(x, gate.tail(), size * gate.slope());
  }
};

// These only round, or err as log_of and turned_sin do.
struct Log {
  static HWY_INLINE Enclosure value(Doubles x) { return near(log_of(x)); }
  static HWY_INLINE Enclosure derivative(Doubles x) { return near(all(1) / x); }
};

struct Log1p {
  static HWY_INLINE Enclosure value(Doubles x) { return near(log1p_of(x)); }
  static HWY_INLINE Enclosure derivative(Doubles x) { return near(all(1) / (x + all(1))); }
};

struct Sqrt {
  static HWY_INLINE Enclosure value(Doubles x) { return near(hn::Sqrt(x)); }
  static HWY_INLINE Enclosure derivative(Doubles x) { return near(all(0.5) / hn::Sqrt(x)); }
};

struct Rsqrt {
  static HWY_INLINE Enclosure value(Doubles x) { return near(all(1) / hn::Sqrt(x)); }
  static HWY_INLINE Enclosure derivative(Doubles x) { return near(all(-0.5) / (x * hn::Sqrt(x))); }
};

struct Sin {
  static HWY_INLINE Enclosure value(Doubles x) { return near(turned_sin<0>(x)); }
  static HWY_INLINE Enclosure derivative(Doubles x) { return near(turned_sin<1>(x)); }
};

struct Cos {
  static HWY_INLINE Enclosure value(Doubles x) { return Sin::derivative(x); }
  static HWY_INLINE Enclosure derivative(Doubles x) { return Sin::value(hn::Neg(x)); }
};

// With m = e^(-2|x|) - 1, tanh |x| = -m / (2 + m), which at most doubles the error of m: 2^-43.
struct Tanh {
  static HWY_INLINE Enclosure value(Doubles x) {
    const Doubles less = expm1_of(size_up_to(x, kReach / 2) * all(-2));
    return near(hn::CopySign(less / (less + all(2)), x));
  }
  static HWY_INLINE Enclosure derivative(Doubles x) {
    return near(Gate(size_up_to(x, kReach / 2) * all(2)).slope() * all(4));
  }
};

// erf |x| = 1 - e^(-x^2) kept / (kept + lost), which is written as a sum of positive terms: 2^-42.
// The square of a float32 is exact.
struct Erf {
  static constexpr double kEnd = 20;

  static HWY_INLINE Enclosure value(Doubles x) {
    const Doubles size = size_up_to(x, kEnd);
    const auto [lost, kept] = NormalTail(size * all(std::numbers::sqrt2));
    const Doubles less = expm1_of(hn::Neg(size) * size);
    return near(hn::CopySignToAbs(hn::NegMulAdd(less, kept, lost) / (kept + lost), x));
  }
  static HWY_INLINE Enclosure derivative(Doubles x) {
    const Doubles size = size_up_to(x, kEnd);
    return near(growth(hn::Neg(size) * size) * all(2 * std::numbers::inv_sqrtpi));
  }
};

// Phi(-|x|) errs by 2^-42, and subtracting it from 1 does not magnify that.
struct Gelu {
  HWY_INLINE explicit Gelu(Doubles x)
      : size(size_up_to(x, 28)), gaussian(growth(size * size * all(-0.5))) {
    const auto [lost, kept] = NormalTail(size);
    tail = kept / (kept + lost) * (gaussian * all(0.5));
  }

  static HWY_INLINE Enclosure value(Doubles x) {
    const Doubles tail = Gelu(x).tail;
    return near(hn::IfThenElse(is_negative(x), tail, all(1) - tail) * x);
  }
  static HWY_INLINE Enclosure derivative(Doubles x) {
    constexpr double kDensity = std::numbers::inv_sqrtpi / std::numbers::sqrt2;
    const Gelu parts(x);
    return gated_slope(x, parts.tail, parts.size * all(kDensity) * parts.gaussian);
  }

  Doubles size;
  Doubles gaussian;
  Doubles tail;
};

// The gate's argument errs by 8 u of at most 378, so its exponential errs by less than 2^-41.
struct GeluTanh {
  static constexpr double kEnd = 17;

  template <int kWeight>
  static HWY_INLINE Doubles cubic(Doubles x) {
    constexpr double kLinear = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
    constexpr double kCubic = kLinear * 0.044715 * kWeight;
    return hn::MulAdd(x * x, all(kCubic), all(kLinear)) * x;
  }

  static HWY_INLINE Enclosure value(Doubles x) {
    return near(Gate(cubic<1>(size_up_to(x, kEnd))).value(x) * x);
  }
  static HWY_INLINE Enclosure derivative(Doubles x) {
    const Doubles size = size_up_to(x, kEnd);
    const Gate gate(cubic<1>(size));
    return gated_slope(x, gate.tail(), cubic<3>(size) * gate.slope());
  }
};

// tanh(softplus(x)) = n / (n + 2), where n = e^x (e^x + 2). No term has more than four times the
// error of e^x: 2^-42. From x = 40 on, the fraction and the derivative are within 2^-100 of 1.
struct Mish {
  HWY_INLINE explicit Mish(Doubles x)
      : held(hn::Min(hn::Max(x, all(-kReach)), all(40))), rise(growth(held)) {
    const Doubles n = rise * (rise + all(2));
    inverse = all(1) / (n + all(2));
    gate = n * inverse;
  }

  static HWY_INLINE Enclosure value(Doubles x) { return near(Mish(x).gate * x); }
  static HWY_INLINE Enclosure derivative(Doubles x) {
    const auto [held, rise, inverse, gate] = Mish(x);
    const Doubles slope = hn::MulAdd(rise, rise, rise) * inverse * inverse;
    return near_difference(hn::MulAdd(held * all(4), slope, gate), gate);
  }

  Doubles held;
  Doubles rise;
  Doubles inverse;
  Doubles gate;
};

// Rounding the argument of the exponential adds 400 u to its error: 2^-43. The same holds for Elu.
class Softplus {
 public:
  explicit Softplus(const Parameters& parameters)
      : beta_(parameters[0]),
        inverse_(1 / beta_),
        threshold_(parameters[1]),
        doubtful_(pointwise::has_bits(beta_, kShortBits) ? kNaN : threshold_) {}

  [[nodiscard]] HWY_INLINE Enclosure value(Doubles x) const {
    const Doubles z = x * all(beta_);
    const Doubles bend = log1p_of(growth(hn::Neg(size_up_to(z, kReach))));
    return choose(z, x, (hn::Max(z, all(0)) + bend) * all(inverse_));
  }
  [[nodiscard]] HWY_INLINE Enclosure derivative(Doubles x) const {
    const Doubles z = x * all(beta_);
    return choose(z, all(1), Gate(size_up_to(z, kReach)).value(z));
  }

 private:
  [[nodiscard]] HWY_INLINE Enclosure choose(Doubles z, Doubles linear, Doubles curved) const {
    const auto [one, other] = near(hn::IfThenElse(hn::Gt(z, all(threshold_)), linear, curved));
    return {hn::IfThenElse(hn::Eq(z, all(doubtful_)), all(kNaN), one), other};
  }

  double beta_;
  double inverse_;
  double threshold_;
  double doubtful_;  // A rounded beta x that does not show which side of the threshold it is on.
};

class Elu {
 public:
  explicit Elu(const Parameters& parameters)
      : scale_(parameters[1]),
        input_scale_(parameters[2]),
        depth_(parameters[0] * scale_),
        exact_above_(pointwise::has_bits(scale_, kShortBits) ? 0 : kInfinity) {}

  [[nodiscard]] HWY_INLINE Enclosure value(Doubles x) const {
    return choose(x, x * all(scale_), expm1_of(argument(x)) * all(depth_));
  }
  [[nodiscard]] HWY_INLINE Enclosure derivative(Doubles x) const {
    return choose(x, all(scale_), growth(argument(x)) * all(depth_ * input_scale_));
  }

 private:
  [[nodiscard]] HWY_INLINE Doubles argument(Doubles x) const {
    return within(x * all(input_scale_), kReach);
  }
  [[nodiscard]] HWY_INLINE Enclosure choose(Doubles x, Doubles linear, Doubles curved) const {
    return near_unless(hn::Gt(x, all(exact_above_)),
                       hn::IfThenElse(is_negative(x), curved, linear));
  }

  double scale_;
  double input_scale_;
  double depth_;
  double exact_above_;
};

// IEEE's pow(base, exponent - kLess), for any operands. The argument of the exponential errs by 11
// u of at most 400, so the power errs by less than 2^-40.7.
//
// Powers of small integers are often ties, and so are their products with dy. So the powers that
// have at most 26 bits are made exact.
template <int kLess>
struct AnyPower {
  HWY_INLINE AnyPower(Doubles base, Doubles exponent)
      : logarithm(log_of(hn::Abs(base))), is_exact(hn::Eq(logarithm, all(0))) {
    const Doubles lowered = exponent - all(kLess);
    const Doubles argument = lowered * logarithm;
    value = growth(within(argument, kReach));
    const Choice is_integer = hn::Eq(hn::Round(exponent), exponent);
    if (!hn::AllFalse(kF64, is_integer)) make_exact(hn::Abs(base), lowered, is_integer);
    const Choice is_ordinary = hn::And(hn::Gt(base, all(0)), hn::IsFinite(argument));
    if (hn::AllTrue(kF64, is_ordinary)) return;

    const Doubles limit = hn::IfThenZeroElse(is_negative(argument), argument);
    value = hn::IfThenElse(hn::IsFinite(argument), value, limit);
    value =
        hn::IfThenElse(hn::Or(hn::Eq(lowered, all(0)), hn::Eq(logarithm, all(0))), all(1), value);
    const Doubles half = exponent * all(0.5);
    const Choice is_even = hn::Eq(hn::Round(half), half);
    const Choice is_odd =
        kLess == 0 ? hn::AndNot(is_even, is_integer) : hn::And(is_even, hn::IsFinite(exponent));
    value = hn::IfThenElse(is_odd, hn::CopySignToAbs(value, base), value);
    const Choice needs_integer = hn::And(is_negative(base), hn::IsFinite(base));
    value = hn::IfThenElse(hn::AndNot(is_integer, needs_integer), all(kNaN), value);
  }

  // The size is an odd number times its lowest set bit. The power has at most 26 bits if that odd
  // number's is an integer below e^18, and then rounding to 26 bits takes the error away.
  HWY_INLINE void make_exact(Doubles size, Doubles lowered, Choice is_integer) {
    const auto bits = hn::BitCast(kU64, size);
    const Doubles rest = hn::BitCast(kF64, hn::And(bits, hn::Sub(bits, hn::Set(kU64, 1))));
    const Doubles lowest_bit = hn::IfThenElse(has_bits(size, 1), size, size - rest);
    const Doubles odd_logarithm = lowered * (logarithm - log_of(lowest_bit));
    const Choice is_short = hn::And(
        is_integer, hn::And(hn::Gt(odd_logarithm, all(-0.5)), hn::Lt(odd_logarithm, all(18))));
    const auto moved = hn::Add(hn::BitCast(kU64, value), hn::Set(kU64, uint64_t{1} << 26));
    const auto kept = hn::And(moved, hn::Set(kU64, ~uint64_t{0} << 27));
    value = hn::IfThenElse(is_short, hn::BitCast(kF64, kept), value);
    is_exact = hn::Or(is_exact, is_short);
  }

  Doubles logarithm;  // Of the base's size.
  Choice is_exact;
  Doubles value;
};

// The formulas of pow take their parameter as a vector, since each element may have its own.
struct Power {
  static HWY_INLINE Enclosure value(Doubles x, Doubles exponent) {
    const AnyPower<0> power(x, exponent);
    return near_unless(power.is_exact, power.value);
  }
  static HWY_INLINE Enclosure derivative(Doubles x, Doubles exponent) {
    const AnyPower<1> power(x, exponent);
    const Doubles slope = hn::IfThenZeroElse(hn::Eq(exponent, all(0)), power.value * exponent);
    const Choice is_short = hn::And(has_bits(exponent, 27), has_bits(slope, kShortBits));
    return near_unless(hn::And(power.is_exact, is_short), slope);
  }
};

struct Exponential {
  static HWY_INLINE Enclosure value(Doubles x, Doubles base) { return Power::value(base, x); }
  static HWY_INLINE Enclosure derivative(Doubles x, Doubles base) {
    const AnyPower<0> power(base, x);
    const Doubles slope =
        power.value * hn::IfThenElse(is_negative(base), all(kNaN), power.logarithm);
    return near(hn::IfThenZeroElse(hn::And(hn::Eq(base, all(0)), hn::Ge(x, all(0))), slope));
  }
};

// Power, for the exponents that models use most: a multiple of 1/2 from -4 to 4. It multiplies x,
// or its square root, by itself. The product is exact if that factor is short enough. A rounded
// root is never so short, since its square would then be nearer to x than any other number of 48
// bits.
class SmallPower {
 public:
  static bool takes(const Curve& curve) {
    const double halves = 2 * curve.parameters[0];
    return curve.function == Function::kPower && halves != 0 && std::abs(halves) <= 8 &&
           halves == std::trunc(halves);
  }

  explicit SmallPower(const Curve& curve)
      : weight_(curve.is_derivative ? curve.parameters[0] : 1),
        takes_root_(curve.parameters[0] != std::trunc(curve.parameters[0])),
        count_(static_cast<int>((curve.parameters[0] - curve.is_derivative) * (1 + takes_root_))),
        exact_bits_(count_ < 0 ? 1 : 27 / std::max(count_, 1) - 3 * (count_ <= 1)) {}

  [[nodiscard]] HWY_INLINE Enclosure operator()(Doubles x) const {
    const Doubles factor = takes_root_ ? hn::Sqrt(x) : x;
    Doubles product = count_ == 0 ? all(1) : factor;
    for (int i = std::abs(count_); i > 1; --i) product = product * factor;
    const Doubles value = count_ < 0 ? all(weight_) / product : all(weight_) * product;
    return near_unless(hn::And(has_bits(factor, exact_bits_), has_bits(value, kShortBits)), value);
  }

 private:
  double weight_;
  bool takes_root_;
  int count_;
  int exact_bits_;
};

}  // namespace formulas
HALFULP_END_SIMD
