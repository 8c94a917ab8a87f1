#pragma once

#include <array>
#include <cstdint>

#include "cpu/product/simd_pack.h"

// A few widened rows times columns that are not packed.
HALFULP_BEGIN_SIMD

// Each of kRows rows times each of kLines columns, with the terms across the lanes.
template <class F, int kRows, int kLines>
HWY_INLINE void add_dots_of(const double* a, const BitsOf<F>* b, int64_t b_stride, int64_t terms,
                            double* sums, int64_t stride) {
  // Eight sums are enough to hide the latency of an addition.
  constexpr int kCopies = kRows * kLines <= 4 ? 2 : 1;
  std::array<Doubles, size_t{kRows} * kLines * kCopies> totals;
  clear(totals);
  int64_t term = 0;
  for (; term + kStep <= terms; term += kStep) {
    unrolled<kLines>([&](int j) HALFULP_INLINE {
      __builtin_prefetch(b + (j + kLines) * b_stride + term);
      const std::array<Doubles, 2> column = load_doubles<F>(b + j * b_stride + term);
      unrolled<2 * kRows>([&](int i) HALFULP_INLINE {
        Doubles& total = totals[(i / 2 * kLines + j) * kCopies + i % kCopies];
        const Doubles row = hn::LoadU(kF64, a + i / 2 * terms + term + i % 2 * kWidth);
        total = hn::MulAdd(row, column[i % 2], total);
      });
    });
  }
  unrolled<kRows * kLines>([&](int n) HALFULP_INLINE {
    const Doubles lanes =
        kCopies == 1 ? totals[n] : hn::Add(totals[n * kCopies], totals[n * kCopies + kCopies - 1]);
    sums[n / kLines * stride + n % kLines] += hn::GetLane(hn::SumOfLanes(kF64, lanes));
  });
  for (; term < terms; ++term) {
    unrolled<kLines>([&](int j) HALFULP_INLINE {
      const double element = to_double<F>(b[j * b_stride + term]);
      unrolled<kRows>(
          [&](int i) HALFULP_INLINE { sums[i * stride + j] += a[i * terms + term] * element; });
    });
  }
}

template <class F>
void add_dots(const double* a, int64_t rows, const Strip& b, double* sums, int64_t stride) {
  const auto* from = static_cast<const BitsOf<F>*>(b.data);
  with_count<2, ProductKernels::kMostThinRows, 1>(rows, [&](auto count) {
    constexpr int kLines = count() <= 2 ? 4 : 2;
    int64_t j = 0;
    for (; j + kLines <= b.lines; j += kLines) {
      add_dots_of<F, count(), kLines>(a, from + j * b.stride, b.stride, b.terms, sums + j, stride);
    }
    for (; j < b.lines; ++j) {
      add_dots_of<F, count(), 1>(a, from + j * b.stride, b.stride, b.terms, sums + j, stride);
    }
  });
}

// Adds kTerms terms to the sums of kRows rows, with the columns across the lanes.
template <class F, int kRows, int kTerms>
HWY_INLINE void add_multiples_of(const double* a, int64_t a_stride, const BitsOf<F>* b,
                                 int64_t b_stride, int64_t columns, double* sums, int64_t stride) {
  int64_t column = 0;
  for (; column + kStep <= columns; column += kStep) {
    std::array<Doubles, size_t{2} * kRows> totals;
    const auto place = [&](int i) { return sums + i / 2 * stride + column + i % 2 * kWidth; };
    unrolled<2 * kRows>([&](int i) HALFULP_INLINE { totals[i] = hn::Load(kF64, place(i)); });
    unrolled<kTerms>([&](int term) HALFULP_INLINE {
      __builtin_prefetch(b + (term + kTerms) * b_stride + column);
      const std::array<Doubles, 2> x = load_doubles<F>(b + term * b_stride + column);
      unrolled<2 * kRows>([&](int i) HALFULP_INLINE {
        totals[i] = hn::MulAdd(hn::Set(kF64, a[i / 2 * a_stride + term]), x[i % 2], totals[i]);
      });
    });
    unrolled<2 * kRows>([&](int i) HALFULP_INLINE { hn::Store(totals[i], kF64, place(i)); });
  }
  for (; column < columns; ++column) {
    unrolled<kTerms>([&](int term) HALFULP_INLINE {
      const double element = to_double<F>(b[term * b_stride + column]);
      unrolled<kRows>([&](int i) HALFULP_INLINE {
        sums[i * stride + column] += a[i * a_stride + term] * element;
      });
    });
  }
}

template <class F>
void add_multiples(const double* a, int64_t rows, const Strip& b, double* sums, int64_t stride) {
  const auto* from = static_cast<const BitsOf<F>*>(b.data);
  with_count<1, ProductKernels::kMostThinRows, 1>(rows, [&](auto count) {
    int64_t term = 0;
    for (; term + 4 <= b.terms; term += 4) {
      add_multiples_of<F, count(), 4>(a + term, b.terms, from + term * b.stride, b.stride, b.lines,
                                      sums, stride);
    }
    for (; term < b.terms; ++term) {
      add_multiples_of<F, count(), 1>(a + term, b.terms, from + term * b.stride, b.stride, b.lines,
                                      sums, stride);
    }
  });
}

HALFULP_END_SIMD
