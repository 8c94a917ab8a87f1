#include "numeric/exact_dot.h"

#include <algorithm>
#include <bit>
#include <cmath>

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

// Such a product is exact in a double, has at most 48 bits, and lies within [2^-298, 2^256) unless
// it is zero. Shifted to a digit's boundary, it is 32 bits of that digit and at most 47 of the
// next.
void ExactDot::add_narrow_products(const double* a, const double* b, int64_t count) {
  constexpr int kLowest = -11;  // The digit of 2^(-298 - 47), counted from the ones.
  constexpr int kPlaces = 19;
  constexpr int64_t kMostAtOnce = 1 << 13;
  // Neighbouring terms go to different copies, so that they need not wait for each other.
  constexpr int kCopies = 4;

  use_digits(kOnesDigit + kLowest, kOnesDigit + kLowest + kPlaces + 1);
  for (int64_t done = 0; done < count; done += kMostAtOnce) {
    std::array<std::array<int64_t, kPlaces>, kCopies> sums{};
    for (int64_t i = done; i < std::min(done + kMostAtOnce, count); ++i) {
      const double product = a[i] * b[i];
      const auto bits = std::bit_cast<int64_t>(product);
      const auto place = static_cast<uint32_t>((bits >> 52 & 0x7FF) - (1023 + 47 + 32 * kLowest));
      if (place >= 32 * (kPlaces - 1)) [[unlikely]] {
        non_finite_ += product;  // It may also be a zero, which does no harm.
        continue;
      }
      const int64_t sign = bits >> 63;
      const int64_t magnitude = (bits >> 5 & ((int64_t{1} << 47) - 1)) | int64_t{1} << 47;
      const int64_t value = (magnitude ^ sign) - sign;
      int64_t* sum = &sums[i % kCopies][place / 32];
      sum[0] += value << place % 32 & kDigitMask;
      sum[1] += value >> (32 - place % 32);
    }
    int64_t* digits = &digits_[kOnesDigit + kLowest];
    for (int place = 0; place < kPlaces; ++place) {
      int64_t total = 0;
      for (const auto& copy : sums) total += copy[place];
      digits[place] += total & kDigitMask;
      digits[place + 1] += total >> 32;
    }
    count_addition();
  }
}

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
