#include "numeric/rounding.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "numeric/ball.h"
#include "numeric/formats.h"
#include "numeric/interval.h"

namespace halfulp {
namespace {

// Calls round(F{}), and applies the rule for zeros.
template <class Round>
uint64_t in_format(DType dtype, Zeros zeros, const Round& round) {
  const auto finish = [&]<class F>(F format) -> uint64_t {
    const BitsOf<F> bits = round(format);
    return zeros == Zeros::kPositive && bits == F::kSign ? 0 : bits;
  };
  if (dtype == DType::kFloat16) return finish(Float16{});
  if (dtype == DType::kBFloat16) return finish(BFloat16{});
  return dtype == DType::kFloat32 ? finish(Float32{}) : finish(Float64{});
}

uint64_t round_double(double x, DType dtype, Zeros zeros) {
  return in_format(dtype, zeros, [&]<class F>(F) { return from_double<F>(x); });
}

// Rounding to odd first makes the rounding to a narrower dtype as good as the only one.
uint64_t round_sum(double a, double b, DType dtype, Zeros zeros) {
  const TwoSum exact(a, b);
  auto bits = std::bit_cast<uint64_t>(exact.sum);
  if (dtype != DType::kFloat64 && exact.rest != 0 && bits % 2 == 0) {
    bits += std::signbit(exact.rest) == std::signbit(exact.sum) ? 1 : -1;
  }
  return round_double(std::bit_cast<double>(bits), dtype, zeros);
}

uint64_t round_end(mpfr_srcptr end, DType dtype, Zeros zeros) {
  if (!mpfr_regular_p(end)) return round_double(mpfr_get_d(end, MPFR_RNDN), dtype, zeros);
  // These bits hold any tie. Moving to a neighbour that is not a tie changes no result.
  constexpr int kBits = 62;
  MPFR_DECL_INIT(kept, kBits);
  MPFR_DECL_INIT(distance, kBits);
  mpfr_set(kept, end, MPFR_RNDN);
  mpfr_sub(distance, end, kept, MPFR_RNDA);
  mpfr_mul_2si(distance, distance, kNearTieBits, MPFR_RNDA);
  const bool is_inexact = mpfr_inf_p(kept) || mpfr_cmpabs(distance, kept) > 0;
  if (is_inexact) mpfr_set(kept, end, MPFR_RNDZ);

  const bool is_negative = mpfr_signbit(kept) != 0;
  const auto exponent = static_cast<int>(std::clamp<mpfr_exp_t>(mpfr_get_exp(kept), -4096, 4096));
  mpfr_abs(kept, kept, MPFR_RNDN);
  mpfr_set_exp(kept, kBits);
  return in_format(dtype, zeros, [&]<class F>(F) {
    return round_to<F>(is_negative, mpfr_get_ui(kept, MPFR_RNDN), exponent - kBits, is_inexact);
  });
}

}  // namespace

std::optional<uint64_t> rounded(const Ball& number, DType dtype, Zeros zeros) {
  const double high = number.nearest();
  const double near_tie = std::ldexp(std::abs(high), -kNearTieBits);
  // So close to a double, a number rounds as that double does, whether or not it is a tie.
  if (!std::isfinite(high) || number.error() <= near_tie ||
      (dtype == DType::kFloat64 && number.radius() == 0)) {
    return round_double(high, dtype, zeros);
  }
  // The ends are moved out of the reach of the rule for near ties, and past their own rounding.
  const double margin =
      (number.radius() + near_tie) * (1 + 0x1p-50) + 0x1p-50 * std::abs(number.low());
  if (!std::isfinite(std::abs(high) + 2 * margin)) return std::nullopt;
  const uint64_t bits = round_sum(high, number.low() + margin, dtype, zeros);
  if (bits != round_sum(high, number.low() - margin, dtype, zeros)) return std::nullopt;
  return bits;
}

std::optional<uint64_t> rounded(const Interval& number, DType dtype, Zeros zeros) {
  const uint64_t lower = round_end(number.lower(), dtype, zeros);
  const uint64_t upper = round_end(number.upper(), dtype, zeros);
  if (lower == upper) return upper;
  const bool are_zeros = round_end(number.lower(), dtype, Zeros::kPositive) == 0 && upper == 0;
  if (!are_zeros) return std::nullopt;
  const auto kind = number.kind();
  return kind ? std::optional(*kind < 0 ? lower : upper) : std::nullopt;
}

}  // namespace halfulp
