#pragma once

#include <algorithm>
#include <array>

#include "cpu/simd/upward.h"
#include "cpu/update/kernels.h"

// The first tier for operands and results of one half dtype. It bounds each result in floats.
HALFULP_BEGIN_SIMD

struct FloatEnds {
  Floats upper;
  Floats lower;
};

// If the bounds are equal, this has the upper one's sign of zero. A NaN stays one.
HWY_INLINE Floats lower_bound(Floats upper, Floats negated_lower) {
  return hn::IfThenElse(hn::Eq(hn::Neg(negated_lower), upper), upper, hn::Neg(negated_lower));
}

// -(a * b + c), rounded upward. Before AVX2 and on NEON, NegMulSub negates after it has rounded.
template <class V>
HWY_INLINE V negated_mul_add(V a, V b, V c) {
  return HALFULP_AVX2 ? hn::NegMulSub(a, b, c) : hn::MulAdd(hn::Neg(a), b, hn::Neg(c));
}

// A product of float16 numbers is exact in a float. One of bfloat16 numbers may leave its range.
template <class F>
HWY_INLINE FloatEnds multiply(Floats a, Floats b) {
  const Floats upper = hn::Mul(a, b);
  return {upper, std::is_same_v<F, Float16> ? upper : hn::Neg(hn::Mul(hn::Neg(a), b))};
}

// An overflow or an underflow only widens the bounds, or makes one of them NaN.
template <class F, updates::HalfTerm kTerm>
HWY_INLINE FloatEnds half_term(Floats a, Floats b, Floats c) {
  using enum updates::HalfTerm;
  if constexpr (kTerm == kSingle) return {a, a};
  if constexpr (kTerm == kProduct) return multiply<F>(a, b);
  if constexpr (kTerm == kQuotient) return {hn::Div(a, b), hn::Neg(hn::Div(hn::Neg(a), b))};
  if constexpr (kTerm == kOverSquare) {
    const FloatEnds top = multiply<F>(a, b);
    const FloatEnds square = multiply<F>(hn::Abs(c), hn::Abs(c));
    return {hn::Div(top.upper, hn::IfNegativeThenElse(top.upper, square.upper, square.lower)),
            hn::Neg(hn::Div(hn::Neg(top.lower),
                            hn::IfNegativeThenElse(top.lower, square.lower, square.upper)))};
  }
  const Floats upper = hn::Sub(a, b);
  return {upper, lower_bound(upper, hn::Sub(b, a))};
}

// x + factor * term, for an exact term. A fused multiply-add rounds once, so the two bounds are
// equal or neighbours, even as floats.
template <class F>
HWY_INLINE Halves round_exact_term(const Widened& x, double factor, const Widened& term) {
  const auto part = [&](int i) HALFULP_INLINE {
    const auto addends = to_doubles(x[i]);
    const auto terms = to_doubles(term[i]);
    const auto above = [&](int k) HALFULP_INLINE {
      return hn::MulAdd(hn::Set(kF64, factor), terms[k], addends[k]);
    };
    const auto negated = [&](int k) HALFULP_INLINE {
      return negated_mul_add(hn::Set(kF64, factor), terms[k], addends[k]);
    };
    return odd_bound(kF32, to_floats(above(0), above(1)), to_floats(negated(0), negated(1)));
  };
  return with_canonical_nan<F>(narrow<F>({part(0), part(1)}));
}

// With a factor such as 0.1, one result in 20 misses a tie by only 2^-54, which floats cannot see.
// While that keeps happening, it is quicker not to try them.
class NearTies {
 public:
  bool skips_floats() {
    skipped_ = std::max(skipped_ - 1, 0);
    return skipped_ > 0;
  }
  void note_success() { failures_ = std::max(failures_ - 1, 0); }
  void note_failure() {
    failures_ = std::min(failures_ + kWeight, kLimit);
    if (failures_ == kLimit) skipped_ = kPause;
  }

 private:
  static constexpr int kWeight = 3;
  static constexpr int kLimit = 4 * kWeight;
  static constexpr int kPause = 64;

  int failures_ = 0;
  int skipped_ = 0;
};

// refine(first) must fill the vector of results that starts there.
template <class F, updates::HalfTerm kTerm, class Refine>
HWY_INLINE void round_halves(const updates::HalfPlan& plan, const updates::Sources& sources,
                             int64_t count, uint16_t* results, const Refine& refine) {
  using enum updates::HalfTerm;
  constexpr bool kHasExactTerms = HWY_NATIVE_FMA && kTerm <= kDifference;
  // A number is read from one vector of its copies, again and again.
  std::array<std::array<uint16_t, kLanes>, 4> copies;
  std::array<const uint16_t*, 4> data;
  std::array<int64_t, 4> masks;
  unrolled<4>([&](int k) HALFULP_INLINE {
    const void* array = sources[plan.slots[k]].data;
    store(splat(plan.numbers[k]), copies[k].data());
    data[k] = array != nullptr ? static_cast<const uint16_t*>(array) : copies[k].data();
    masks[k] = array != nullptr ? -1 : 0;
  });
  const Floats factor_upper = hn::Set(kF32, plan.factor_upper);
  const Floats factor_lower = hn::Set(kF32, plan.factor_lower);
  const bool is_negative = plan.factor_upper < 0;
  const bool is_factor_exact = plan.is_factor_exact;
  const double factor = plan.factor;
  NearTies near_ties;

  for (int64_t first = 0; first < count; first += kLanes) {
    const auto operand = [&](int k) HALFULP_INLINE {
      prefetch_ahead(data[k] + (first & masks[k]));
      return load_widened<F>(data[k] + (first & masks[k]));
    };
    const Widened x = operand(0);
    const Widened a = operand(1);
    const Widened b = kTerm == kSingle ? a : operand(2);
    const Widened c = kTerm == kWeightedDifference || kTerm == kOverSquare ? operand(3) : a;
    const std::array terms{half_term<F, kTerm>(a[0], b[0], c[0]),
                           half_term<F, kTerm>(a[1], b[1], c[1])};

    if (!kHasExactTerms || !near_ties.skips_floats()) {
      Widened upper;
      Widened lower;
      unrolled<2>([&](int i) HALFULP_INLINE {
        // These are the ends of the term, and of the factor, that give the sum's two bounds.
        FloatEnds term = terms[i];
        FloatEnds scale{c[i], c[i]};
        if constexpr (kTerm == kWeightedDifference) {
          term = {hn::IfNegativeThenElse(c[i], term.lower, term.upper),
                  hn::IfNegativeThenElse(c[i], term.upper, term.lower)};
        } else {
          if (is_negative) std::swap(term.upper, term.lower);
          scale = {hn::IfNegativeThenElse(term.upper, factor_lower, factor_upper),
                   hn::IfNegativeThenElse(term.lower, factor_upper, factor_lower)};
        }
        upper[i] = hn::MulAdd(scale.upper, term.upper, x[i]);
        lower[i] = lower_bound(upper[i], negated_mul_add(scale.lower, term.lower, x[i]));
      });
      const Rounded rounded{narrow<F>(upper), narrow<F>(lower)};
      if (HWY_LIKELY(rounded.all_settled_numbers<F>())) {
        store(rounded.upper, results + first);
        near_ties.note_success();
        continue;
      }
    }
    if constexpr (kHasExactTerms) {
      const auto is_exact =
          hn::And(hn::Eq(terms[0].upper, terms[0].lower), hn::Eq(terms[1].upper, terms[1].lower));
      if (HWY_LIKELY(is_factor_exact && (kTerm == kSingle || hn::AllTrue(kF32, is_exact)))) {
        store(round_exact_term<F>(x, factor, {terms[0].upper, terms[1].upper}), results + first);
        near_ties.note_failure();
        continue;
      }
    }
    refine(first);
  }
}

HALFULP_END_SIMD
