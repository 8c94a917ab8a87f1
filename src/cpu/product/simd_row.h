#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>

#include "cpu/product/simd_pack.h"
#include "cpu/scratch.h"

// One row times columns that are not packed, as in decoding. Each element of the columns is used
// once, so the time is that of widening it, and the conversion instructions are the slow way.
//
// A half's bits as a float, moved three places down but for the sign, are those of a double that is
// 2^896 times smaller. The row carries that factor. Infinities and NaN do not survive the move, so
// the kernels watch for them.
HALFULP_BEGIN_SIMD

template <class F>
inline constexpr double kShrinkage = Half<F> ? 0x1p896 : 1;

// Loads kLanes elements as shrunken doubles, in an order of its own.
template <class F>
class ShrinkingLoader {
 public:
  HWY_INLINE ShrinkingLoader() : largest_(hn::Zero(kU16)) {}

  HWY_INLINE std::array<Doubles, 4> load(const BitsOf<F>* from) {
    std::array<Doubles, 4> x;
    if constexpr (Half<F>) {
      const Halves bits = in_register(hn::LoadU(kU16, from));
      largest_ = hn::Max(largest_, hn::Add(bits, bits));
      constexpr bool kIsBFloat16 = std::is_same_v<F, BFloat16>;
      const auto kept = hn::Set(kU64, uint64_t{kIsBFloat16 ? 0x8FFFE000 : 0x8FFFFFFF} << 32);
      unrolled<2>([&](int i) HALFULP_INLINE {
        const auto pairs = hn::BitCast(kI32, bits);
        const auto floats = !kIsBFloat16 ? hn::BitCast(kI32, load_floats<F>(from + i * kStep))
                            : i == 0     ? hn::ShiftLeft<16>(pairs)
                                         : pairs;
        const auto moved = hn::BitCast(kU64, hn::ShiftRight<3>(floats));
        x[2 * i] = hn::BitCast(kF64, hn::And(hn::ShiftLeft<32>(moved), kept));
        x[2 * i + 1] = hn::BitCast(kF64, hn::And(moved, kept));
      });
    } else {
      unrolled<4>([&](int i)
                      HALFULP_INLINE { x[i] = load_doubles<F>(from + i / 2 * kStep)[i % 2]; });
    }
    return x;
  }

  // Which of the elements is in this lane of this vector.
  static constexpr int position(int vector, int lane) {
    if (std::is_same_v<F, BFloat16>) return 4 * lane + 2 * (vector % 2) + vector / 2;
    return Half<F> ? vector / 2 * kStep + 2 * lane + vector % 2 : vector * kWidth + lane;
  }

  // These tell of the halves loaded so far.
  [[nodiscard]] HWY_INLINE bool missed_non_finite() const { return has_at_least(F::kInfinity); }
  [[nodiscard]] HWY_INLINE bool missed_nan() const { return has_at_least(F::kInfinity + 1); }

 private:
  [[nodiscard]] HWY_INLINE bool has_at_least(BitsOf<F> magnitude) const {
    const Halves least = splat(static_cast<uint16_t>(2 * magnitude));
    return Half<F> && !hn::AllFalse(kU16, hn::Eq(hn::Max(largest_, least), largest_));
  }

  Halves largest_;  // Twice the largest magnitude.
};

// The dot product of any two lines, whose length is a multiple of kStep.
template <class F>
HWY_NOINLINE double dot_of_any(const BitsOf<F>* a, const BitsOf<F>* b, int64_t terms) {
  std::array<Doubles, 2> totals;
  clear(totals);
  for (int64_t term = 0; term < terms; term += kStep) {
    unrolled<2>([&](int i) HALFULP_INLINE {
      totals[i] = hn::MulAdd(load_doubles<F>(a + term)[i], load_doubles<F>(b + term)[i], totals[i]);
    });
  }
  return hn::GetLane(hn::SumOfLanes(kF64, hn::Add(totals[0], totals[1])));
}

template <class F>
void add_row_dots(const RowDots& shared_job) {
  const RowDots job = shared_job;
  const auto* a = static_cast<const BitsOf<F>*>(job.row);
  const int64_t whole = job.columns.terms / kLanes * kLanes;
  ShrinkingLoader<F> of_row;
  for (int64_t term = 0; term < whole; term += kLanes) {
    const std::array<Doubles, 4> x = of_row.load(a + term);
    const Doubles factor = hn::Set(kF64, kShrinkage<F>);
    unrolled<4>([&](int i) HALFULP_INLINE {
      hn::Store(hn::Mul(hn::Mul(x[i], factor), factor), kF64, job.scratch + term + i * kWidth);
    });
  }
  const bool is_row_finite = !of_row.missed_non_finite();

  const auto column = [&](int64_t i) HALFULP_INLINE {
    const int64_t number = job.positions != nullptr ? job.positions[i] - job.start : i;
    return static_cast<const BitsOf<F>*>(job.columns.data) + number * job.columns.stride;
  };
  for (int64_t i = 0; i < job.count; ++i) {
    const BitsOf<F>* b = column(i);
    const BitsOf<F>* next = column(std::min(i + 2, job.count - 1));
    ShrinkingLoader<F> of_column;
    std::array<Doubles, 4> totals;
    clear(totals);
    const auto add_terms = [&](int64_t term) HALFULP_INLINE {
      const std::array<Doubles, 4> x = of_column.load(b + term);
      unrolled<4>([&](int j) HALFULP_INLINE {
        totals[j] = hn::MulAdd(hn::Load(kF64, job.scratch + term + j * kWidth), x[j], totals[j]);
      });
    };
    constexpr int kLine = kCacheLine / sizeof(*b);
    constexpr int kAtOnce = std::max<int>(kLine, 2 * kLanes);
    int64_t term = 0;
    for (; term + kAtOnce <= whole; term += kAtOnce) {
      unrolled<kAtOnce / kLine>(
          [&](int j) HALFULP_INLINE { __builtin_prefetch(next + term + j * kLine); });
      unrolled<kAtOnce / kLanes>([&](int j) HALFULP_INLINE { add_terms(term + j * kLanes); });
    }
    for (; term < whole; term += kLanes) add_terms(term);
    double total = hn::GetLane(hn::SumOfLanes(
        kF64, hn::Add(hn::Add(totals[0], totals[1]), hn::Add(totals[2], totals[3]))));
    if (!is_row_finite || of_column.missed_non_finite()) [[unlikely]] {
      const bool has_nan = of_row.missed_nan() || of_column.missed_nan();
      total = has_nan ? std::numeric_limits<double>::quiet_NaN() : dot_of_any<F>(a, b, whole);
    }
    for (; term < job.columns.terms; ++term) total += to_double<F>(a[term]) * to_double<F>(b[term]);
    job.sums[i] += total;
  }
}

// Adds kTerms terms to sums that are in the loader's order.
template <class F, int kTerms>
HWY_INLINE void add_row_multiples_of(const double* a, const BitsOf<F>* b, int64_t stride,
                                     int64_t columns, ShrinkingLoader<F>& loader, double* sums) {
  std::array<Doubles, kTerms> factors;
  unrolled<kTerms>([&](int i) HALFULP_INLINE { factors[i] = hn::Set(kF64, a[i] * kShrinkage<F>); });
  for (int64_t column = 0; column < columns; column += kLanes) {
    std::array<Doubles, 4> totals;
    unrolled<4>([&](int j)
                    HALFULP_INLINE { totals[j] = hn::Load(kF64, sums + column + j * kWidth); });
    unrolled<kTerms>([&](int i) HALFULP_INLINE {
      __builtin_prefetch(b + (i + kTerms) * stride + column);
      const std::array<Doubles, 4> x = loader.load(b + i * stride + column);
      unrolled<4>([&](int j)
                      HALFULP_INLINE { totals[j] = hn::MulAdd(factors[i], x[j], totals[j]); });
    });
    unrolled<4>([&](int j)
                    HALFULP_INLINE { hn::Store(totals[j], kF64, sums + column + j * kWidth); });
  }
}

// Does the columns in whole vectors, and returns their count, or 0 if it met a non-finite one.
template <class F>
int64_t add_row_multiples(const double* a, const Strip& b, double* sums, double* scratch) {
  const auto* from = static_cast<const BitsOf<F>*>(b.data);
  const int64_t whole = b.lines / kLanes * kLanes;
  std::fill_n(scratch, whole, 0);
  ShrinkingLoader<F> loader;
  int64_t term = 0;
  for (; term + 4 <= b.terms; term += 4) {
    add_row_multiples_of<F, 4>(a + term, from + term * b.stride, b.stride, whole, loader, scratch);
    if (loader.missed_non_finite()) return 0;
  }
  for (; term < b.terms; ++term) {
    add_row_multiples_of<F, 1>(a + term, from + term * b.stride, b.stride, whole, loader, scratch);
  }
  if (loader.missed_non_finite()) return 0;
  for (int64_t column = 0; column < whole; column += kLanes) {
    unrolled<kLanes>([&](int i) HALFULP_INLINE {
      sums[column + loader.position(i / kWidth, i % kWidth)] += scratch[column + i];
    });
  }
  return whole;
}

HALFULP_END_SIMD
