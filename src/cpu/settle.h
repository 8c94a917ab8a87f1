#pragma once

#include <cstdint>
#include <optional>
#include <stdexcept>

#include "cpu/slow_paths.h"
#include "numeric/ball.h"
#include "numeric/interval.h"
#include "numeric/rounding.h"

// The plain tiers. A formula is written once, as a template over its type of number, and is
// evaluated at rising precision until its rounding is certain (Ziv's strategy). They are the
// reference kernels of the ops that have no exact integer arithmetic, and they settle what a vector
// kernel's bounds leave open. The floating-point mode must be the default.
namespace halfulp::cpu {

// Tells a generic lambda which type of number to compute with.
template <class Number>
struct Tier {};

// Calls attempt() with ever more precise intervals, until it returns true.
template <class Attempt>
void raise_interval_precision(const Attempt& attempt) {
  using Precision = Interval::Precision;
  count_slow_path(SlowPath::kMultiprecision);
  for (int bits = Precision::kLeast; bits <= Precision::kMost; bits *= Precision::kGrowth) {
    const Precision precision(bits);
    if (attempt()) return;
  }
  throw std::logic_error("halfulp: no precision settled a result; please report this call");
}

// Calls attempt(Tier<Ball>()), and then attempt(Tier<Interval>()), until it returns true.
template <class Attempt>
void raise_precision(const Attempt& attempt) {
  count_slow_path(SlowPath::kDoubleDouble);
  if (!attempt(Tier<Ball>())) raise_interval_precision([&] { return attempt(Tier<Interval>()); });
}

// The bits of formula(Tier<Number>()), which gives a Number.
template <class Formula>
uint64_t settle(DType dtype, Zeros zeros, const Formula& formula) {
  std::optional<uint64_t> bits;
  raise_precision([&]<class Number>(Tier<Number> tier) {
    bits = rounded(Number(formula(tier)), dtype, zeros);
    return bits.has_value();
  });
  return *bits;
}

// The same for formula(), which gives an Interval, since it needs functions that Ball lacks.
template <class Formula>
uint64_t settle_by_intervals(DType dtype, Zeros zeros, const Formula& formula) {
  std::optional<uint64_t> bits;
  raise_interval_precision([&] {
    bits = rounded(formula(), dtype, zeros);
    return bits.has_value();
  });
  return *bits;
}

}  // namespace halfulp::cpu
