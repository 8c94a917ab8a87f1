#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "cpu/product/simd_pack.h"

// The loops that multiply and add. A product of two widened values is exact, so it makes no
// difference whether the target fuses it with the addition.
HALFULP_BEGIN_SIMD

// A tile's sums take three quarters of the registers. The rest hold one term of its columns, and
// one element of its rows.
inline constexpr int kRegisters = HWY_ARCH_X86 && !HALFULP_AVX512 ? 16 : 32;
inline constexpr int kTileVectors = 3;
inline constexpr int kTileRows = kRegisters / 4;

template <int kRows, int kVectors>
HWY_INLINE void multiply_tile(const double* a, const double* b, int64_t terms, double* sums,
                              int64_t stride, bool accumulates) {
  const int64_t panel_size = terms * kWidth;
  std::array<Doubles, size_t{kRows} * kVectors> totals;
#pragma GCC unroll 24
  for (int i = 0; i < kRows * kVectors; ++i) {
    totals[i] = hn::Zero(kF64);
    __builtin_prefetch(sums + i / kVectors * stride + i % kVectors * kWidth, 1);
  }
#pragma GCC unroll 4
  for (int64_t at = 0; at < panel_size; at += kWidth) {
    std::array<Doubles, kVectors> columns;
#pragma GCC unroll 3
    for (int j = 0; j < kVectors; ++j) columns[j] = hn::Load(kF64, b + j * panel_size + at);
#pragma GCC unroll 8
    for (int i = 0; i < kRows; ++i) {
      const Doubles row = hn::Set(kF64, a[i / kWidth * panel_size + at + i % kWidth]);
#pragma GCC unroll 3
      for (int j = 0; j < kVectors; ++j) {
        totals[i * kVectors + j] = hn::MulAdd(row, columns[j], totals[i * kVectors + j]);
      }
    }
  }
#pragma GCC unroll 24
  for (int i = 0; i < kRows * kVectors; ++i) {
    double* to = sums + i / kVectors * stride + i % kVectors * kWidth;
    hn::Store(accumulates ? hn::Add(totals[i], hn::Load(kF64, to)) : totals[i], kF64, to);
  }
}

// A tile's columns stay in the first cache while all the rows pass by from the second.
inline void multiply(const double* a, int64_t rows, const double* b, int64_t columns, int64_t terms,
                     double* sums, int64_t stride, bool accumulates) {
  constexpr int kFewestRows = std::min<int>(kWidth, kTileRows / 2);
  for (int64_t column = 0; column < columns; column += kTileVectors * kWidth) {
    with_count<1, kTileVectors, 1>(ceil_div(columns - column, kWidth), [&](auto vectors) {
      for (int64_t row = 0; row < rows; row += kTileRows) {
        with_count<kFewestRows, kTileRows, kFewestRows>(rows - row, [&](auto count) HALFULP_INLINE {
          multiply_tile<count(), decltype(vectors)::value>(a + row * terms, b + column * terms,
                                                           terms, sums + row * stride + column,
                                                           stride, accumulates);
        });
      }
    });
  }
}

// Each of kRows rows times each of kLines columns, with the terms across the lanes.
template <class F, int kRows, int kLines>
HWY_INLINE void add_dots_of(const double* a, const BitsOf<F>* b, int64_t b_stride, int64_t terms,
                            double* sums, int64_t stride) {
  // Eight sums are enough to hide the latency of an addition.
  constexpr int kCopies = kRows * kLines <= 4 ? 2 : 1;
  std::array<Doubles, size_t{kRows} * kLines * kCopies> totals;
  totals.fill(hn::Zero(kF64));
  int64_t term = 0;
  for (; term + kStep <= terms; term += kStep) {
#pragma GCC unroll 4
    for (int j = 0; j < kLines; ++j) {
      __builtin_prefetch(b + (j + kLines) * b_stride + term);
      const std::array<Doubles, 2> column = load_doubles<F>(b + j * b_stride + term);
#pragma GCC unroll 8
      for (int i = 0; i < 2 * kRows; ++i) {
        Doubles& total = totals[(i / 2 * kLines + j) * kCopies + i % kCopies];
        const Doubles row = hn::LoadU(kF64, a + i / 2 * terms + term + i % 2 * kWidth);
        total = hn::MulAdd(row, column[i % 2], total);
      }
    }
  }
#pragma GCC unroll 12
  for (int n = 0; n < kRows * kLines; ++n) {
    const Doubles lanes =
        kCopies == 1 ? totals[n] : hn::Add(totals[n * kCopies], totals[n * kCopies + kCopies - 1]);
    sums[n / kLines * stride + n % kLines] += hn::GetLane(hn::SumOfLanes(kF64, lanes));
  }
  for (; term < terms; ++term) {
    for (int j = 0; j < kLines; ++j) {
      const double element = to_double<F>(b[j * b_stride + term]);
      for (int i = 0; i < kRows; ++i) sums[i * stride + j] += a[i * terms + term] * element;
    }
  }
}

template <class F>
void add_dots(const double* a, int64_t rows, const Strip& b, double* sums, int64_t stride) {
  const auto* from = static_cast<const BitsOf<F>*>(b.data);
  with_count<1, ProductKernels::kMostThinRows, 1>(rows, [&](auto count) {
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
#pragma GCC unroll 8
    for (int i = 0; i < 2 * kRows; ++i) totals[i] = hn::Load(kF64, place(i));
#pragma GCC unroll 4
    for (int term = 0; term < kTerms; ++term) {
      __builtin_prefetch(b + (term + kTerms) * b_stride + column);
      const std::array<Doubles, 2> x = load_doubles<F>(b + term * b_stride + column);
#pragma GCC unroll 8
      for (int i = 0; i < 2 * kRows; ++i) {
        totals[i] = hn::MulAdd(hn::Set(kF64, a[i / 2 * a_stride + term]), x[i % 2], totals[i]);
      }
    }
#pragma GCC unroll 8
    for (int i = 0; i < 2 * kRows; ++i) hn::Store(totals[i], kF64, place(i));
  }
  for (; column < columns; ++column) {
    for (int term = 0; term < kTerms; ++term) {
      const double element = to_double<F>(b[term * b_stride + column]);
      for (int i = 0; i < kRows; ++i) sums[i * stride + column] += a[i * a_stride + term] * element;
    }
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

inline void multiply_lanewise(const LanewiseJob& shared_job) {
  constexpr int kRows = LanewiseJob::kRowsAtOnce;
  const LanewiseJob job = shared_job;
  for (int64_t first = 0; first < job.row_count; first += kRows) {
    std::array<const double*, kRows> rows;
    std::array<Doubles, kRows> totals;
#pragma GCC unroll 8
    for (int i = 0; i < kRows; ++i) {
      rows[i] = job.a + job.rows[first + i];
      totals[i] = hn::Zero(kF64);
    }
    for (const int32_t* term = job.terms; term != job.terms + 2 * job.term_count; term += 2) {
      const int64_t at = term[0];
      const Doubles b = hn::Load(kF64, job.b + term[1]);
#pragma GCC unroll 8
      for (int i = 0; i < kRows; ++i) {
        totals[i] = hn::MulAdd(hn::Load(kF64, opaque(rows[i]) + at), b, totals[i]);
      }
    }
#pragma GCC unroll 8
    for (int i = 0; i < kRows; ++i) {
      if (first + i == job.row_count) return;
      double* to = job.sums + (first + i) * job.sums_stride;
      hn::Store(job.accumulates ? hn::Add(totals[i], hn::Load(kF64, to)) : totals[i], kF64, to);
    }
  }
}

HALFULP_END_SIMD
