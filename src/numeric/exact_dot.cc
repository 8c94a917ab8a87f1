#include "numeric/exact_dot.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <type_traits>

namespace halfulp {
namespace {

constexpr int64_t kDigitMask = UINT32_MAX;

// A finite double, as significand * 2^exponent.
struct Parts {
  int64_t significand;
  int exponent;

  explicit Parts(double x) {
    const auto bits = std::bit_cast<uint64_t>(x);
    const auto magnitude = static_cast<int64_t>(Float64::significand(bits));
    significand = Float64::is_negative(bits) ? -magnitude : magnitude;
    exponent = Float64::scale(bits) + Float64::kUnitExponent;
  }
};

// The sum of the products at each place. The values of halves have at most 26 bits, so 512 of their
// products fit 64 bits. Neighbouring terms go to different copies of the sums, so that they need
// not wait for each other.
template <class F, int kCopies>
auto sum_by_place(const SplitTerms<F>& a, const SplitTerms<F>& b) {
  using Bin = std::conditional_t<Half<F>, int64_t, Int128>;
  constexpr size_t kBins = 2 * SplitTerms<F>::kPlaces;
  std::array<std::array<Bin, kBins>, kCopies> copies;
#pragma GCC unroll 128
  for (size_t i = 0; i < kCopies * kBins; ++i) copies[i / kBins][i % kBins] = 0;
  // The processor can overlap the additions only once it knows their addresses, so those come
  // first.
  const int64_t count = round_up(a.count, SplitTerms<F>::kGroup);
  std::array<uint8_t, SplitTerms<F>::kMost> places;
  for (int64_t i = 0; i < count; ++i) places[i] = a.places[i] + b.places[i];
  for (int64_t first = 0; first < count; first += SplitTerms<F>::kGroup) {
#pragma GCC unroll 8
    for (int64_t i = 0; i < SplitTerms<F>::kGroup; ++i) {
      const int64_t term = first + i;
      copies[i % kCopies][places[term]] += Bin{a.values[term]} * b.values[term];
    }
  }
  std::array<Bin, kBins> bins;
  for (size_t place = 0; place < kBins; ++place) {
    bins[place] = 0;
    for (const auto& copy : copies) bins[place] += copy[place];
  }
  return bins;
}

}  // namespace

void ExactDot::add_product(double a, double b) {
  if (!std::isfinite(a) || !std::isfinite(b)) {
    non_finite_ += a * b;
    return;
  }
  const Parts first(a);
  const Parts second(b);
  add(Int128{first.significand} * second.significand, first.exponent + second.exponent);
}

template <class F>
void ExactDot::add_products(const SplitTerms<F>& a, const SplitTerms<F>& b) {
  if (!a.is_split || !b.is_split) {
    for (int64_t i = 0; i < a.count; ++i)
      add_product(to_double<F>(a.bits[i]), to_double<F>(b.bits[i]));
  } else if constexpr (!std::is_same_v<F, Float64>) {
    const auto bins = a.count <= 128 ? sum_by_place<F, 2>(a, b) : sum_by_place<F, 4>(a, b);
    // Two places make a digit. A bin has at most 87 bits, so the shifts leave room for a carry.
    constexpr int kLowest = 2 * F::kUnitExponent + 32 * kOnesDigit;
    constexpr int kShift = kLowest % 32;
    constexpr int kPairs = SplitTerms<F>::kPlaces;
    static_assert(87 + 16 + kShift < 126);
    use_digits(kLowest / 32, kLowest / 32 + kPairs);
    Int128 carried = 0;
    for (int i = 0; i < kPairs; ++i, carried >>= 32) {
      carried += (Int128{bins[2 * i]} + (Int128{bins[2 * i + 1]} << 16)) << kShift;
      digits_[kLowest / 32 + i] += static_cast<int64_t>(carried) & kDigitMask;
    }
    count_addition();
    add(carried, 2 * F::kUnitExponent - kShift + 32 * kPairs);
  }
}

template void ExactDot::add_products(const SplitTerms<Float16>&, const SplitTerms<Float16>&);
template void ExactDot::add_products(const SplitTerms<BFloat16>&, const SplitTerms<BFloat16>&);
template void ExactDot::add_products(const SplitTerms<Float32>&, const SplitTerms<Float32>&);
template void ExactDot::add_products(const SplitTerms<Float64>&, const SplitTerms<Float64>&);

void ExactDot::scale(double factor) {
  if (non_finite_ != 0) {
    non_finite_ *= factor;
    return;
  }
  if (!std::isfinite(factor)) {
    const Leading top = leading_bits();
    non_finite_ = factor * (top.significand == 0 ? 0 : top.negative ? -1 : 1);
    return;
  }
  const Parts parts(factor);
  ExactDot scaled;
  for (int i = begin_; i < end_; ++i) {
    scaled.add(Int128{digits_[i]} * parts.significand, 32 * (i - kOnesDigit) + parts.exponent);
  }
  begin_ = scaled.begin_;
  end_ = scaled.end_;
  additions_ = scaled.additions_;
  std::copy(&scaled.digits_[begin_], &scaled.digits_[end_], &digits_[begin_]);
}

void ExactDot::add(Int128 value, int exponent) {
  if (value == 0) return;
  const int place = exponent + 32 * kOnesDigit;
  use_digits(place / 32, place / 32 + 5);
  int64_t* digits = &digits_[place / 32];
  digits[0] += static_cast<int64_t>(value) << place % 32 & kDigitMask;
  value >>= 32 - place % 32;
  for (int i = 1; i < 4; ++i, value >>= 32) digits[i] += static_cast<int64_t>(value) & kDigitMask;
  digits[4] += static_cast<int64_t>(value);
  count_addition();
}

void ExactDot::use_digits(int begin, int end) {
  if (begin_ == end_) begin_ = end_ = begin;
  while (begin_ > begin) digits_[--begin_] = 0;
  while (end_ < end) digits_[end_++] = 0;
}

// An addition changes a digit by less than 2^33.
void ExactDot::count_addition() {
  if (++additions_ == 1 << 29) carry();
}

// Leaves every digit in [0, 2^32), except that the highest is negative if the sum is.
void ExactDot::carry() {
  int64_t carried = 0;
  for (int i = begin_; i < end_; ++i) {
    carried += digits_[i];
    digits_[i] = carried & kDigitMask;
    carried >>= 32;
  }
  if (carried == -1) {
    digits_[end_ - 1] -= int64_t{1} << 32;
  } else if (carried != 0) {
    digits_[end_++] = carried;
  }
  additions_ = 0;
}

// This leaves the magnitude in the digits.
ExactDot::Leading ExactDot::leading_bits() {
  carry();
  const bool negative = begin_ < end_ && digits_[end_ - 1] < 0;
  if (negative) {
    for (int i = begin_; i < end_; ++i) digits_[i] = -digits_[i];
    carry();
  }
  while (end_ > begin_ && digits_[end_ - 1] == 0) --end_;
  if (begin_ == end_) return {};

  UInt128 top = 0;
  for (int i = end_ - 1; i >= end_ - 3; --i) top = top << 32 | (i >= begin_ ? digits_[i] : 0);
  const int dropped = std::bit_width(static_cast<uint64_t>(digits_[end_ - 1]));
  bool inexact = (top & ((uint64_t{1} << dropped) - 1)) != 0;
  for (int i = begin_; i < end_ - 3; ++i) inexact |= digits_[i] != 0;
  return {negative, static_cast<uint64_t>(top >> dropped), 32 * (end_ - 3 - kOnesDigit) + dropped,
          inexact};
}

}  // namespace halfulp
