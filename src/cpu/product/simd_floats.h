#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "cpu/product/simd_multiply.h"
#include "cpu/product/simd_pack.h"

// Products of bfloat16 in float32, which has twice a double's lanes. A panel has kStep lines.
HALFULP_BEGIN_SIMD

HWY_INLINE void add_floats_to(double* totals, Floats x) {
  const auto [first, second] = to_doubles(x);
  add_to(totals, first);
  add_to(totals + kWidth, second);
}

HWY_INLINE Floats add_square(Floats x, float weight, Floats total) {
  return hn::MulAdd(hn::Mul(x, hn::Set(kF32, weight)), x, total);
}

// Packs one panel an element at a time, with zeros for the lines that it lacks.
inline void pack_floats_plainly(const uint16_t* from, int64_t lines, int64_t line_stride,
                                int64_t terms, int64_t term_stride, const float* weights,
                                float* panel, double* squares) {
  for (int64_t term = 0; term < terms; ++term) {
    hn::Store(hn::Zero(kF32), kF32, panel + term * kStep);
    for (int64_t line = 0; line < std::min(lines, kStep); ++line) {
      panel[term * kStep + line] =
          std::bit_cast<float>(uint32_t{from[line * line_stride + term * term_stride]} << 16);
    }
  }
  Floats total = hn::Zero(kF32);
  for (int64_t term = 0; term < terms; ++term) {
    total = add_square(hn::Load(kF32, panel + term * kStep), weights[term], total);
  }
  add_floats_to(squares, total);
}

// Each line's pairs of terms are transposed as 32-bit words, and only then taken apart.
inline void pack_floats_along_terms(const Strip& strip, const float* weights, float* panel,
                                    double* squares) {
  const int64_t terms = strip.terms;
  const int64_t stride = strip.stride;
  for (int64_t first = 0; first < strip.lines; first += kStep, panel += terms * kStep) {
    const auto* from = static_cast<const uint16_t*>(strip.data) + first * stride;
    if (terms < kLanes) {
      pack_floats_plainly(from, strip.lines - first, stride, terms, 1, weights, panel,
                          squares + first);
      continue;
    }
    // The last panel repeats the last line, and the last step overlaps the one before it.
    const int64_t last_line = strip.lines - first - 1;
    std::array<Floats, 2> totals{hn::Zero(kF32), hn::Zero(kF32)};
    for (int64_t term = 0;; term = std::min(term + kLanes, terms - kLanes)) {
      std::array<Floats, kStep> pairs;
      const uint16_t* line = from + term;
      unrolled<kStep>([&](int i) HALFULP_INLINE {
        __builtin_prefetch(opaque(line) + kTileVectors * kStep * stride);
        pairs[i] = hn::BitCast(kF32, load(line));
        line += i < last_line ? stride : 0;
      });
      transpose_square(pairs);
      unrolled<kLanes>([&](int i) HALFULP_INLINE {
        const Floats x = widen<BFloat16>(hn::BitCast(kU16, pairs[i / 2]))[i % 2];
        hn::Store(x, kF32, panel + (term + i) * kStep);
        totals[i % 2] = add_square(x, weights[term + i], totals[i % 2]);
      });
      if (term == terms - kLanes) break;
    }
    add_floats_to(squares + first, hn::Add(totals[0], totals[1]));
  }
}

inline void pack_floats_along_lines(const Strip& strip, const float* weights, float* panels,
                                    double* squares) {
  constexpr int64_t kTermsAtOnce = 8;  // Their cache lines last until all the panels have had them.
  const auto* from = static_cast<const uint16_t*>(strip.data);
  const int64_t terms = strip.terms;
  const int64_t stride = strip.stride;
  const int64_t whole = strip.lines / kStep * kStep;
  for (int64_t first = 0; first < terms; first += kTermsAtOnce) {
    const int64_t end = std::min(first + kTermsAtOnce, terms);
    for (int64_t line = 0; line < whole; line += kStep) {
      const uint16_t* source = from + first * stride + line;
      float* to = panels + line * terms;
      Floats total = hn::Zero(kF32);
      const auto pack_term = [&](int64_t term) HALFULP_INLINE {
        __builtin_prefetch(source + 2 * kTermsAtOnce * stride);
        const Floats x = load_floats<BFloat16>(opaque(source));
        hn::Store(x, kF32, to + term * kStep);
        total = add_square(x, weights[term], total);
        source += stride;
      };
      if (end - first == kTermsAtOnce) {
        unrolled<kTermsAtOnce>([&](int i) HALFULP_INLINE { pack_term(first + i); });
      } else {
        for (int64_t term = first; term < end; ++term) pack_term(term);
      }
      add_floats_to(squares + line, total);
    }
  }
  if (whole == strip.lines) return;
  pack_floats_plainly(from + whole, strip.lines - whole, 1, terms, stride, weights,
                      panels + whole * terms, squares + whole);
}

inline void pack_floats(const Strip& strip, const float* weights, float* panels, double* squares) {
  (strip.is_along_terms ? pack_floats_along_terms : pack_floats_along_lines)(strip, weights, panels,
                                                                             squares);
}

// `a` points at the tile's first row within its panel.
template <int kRows, int kVectors>
HWY_INLINE void multiply_float_tile(const float* a, const float* b, int64_t terms, double* sums,
                                    int64_t stride, bool accumulates) {
  constexpr int kSums = kRows * kVectors;
  constexpr int64_t kRun = ProductKernels::kFloatRun * kStep;
  const int64_t panel_size = terms * kStep;
  HWY_ALIGN std::array<float, kSums * kStep> totals;
  const auto place = [&](int i) { return sums + i / kVectors * stride + i % kVectors * kStep; };
  unrolled<kSums>([&](int i) HALFULP_INLINE {
    hn::Store(hn::Zero(kF32), kF32, &totals[i * kStep]);
    __builtin_prefetch(place(i), 1);
  });
  for (int64_t at = 0; at < panel_size;) {
    std::array<Floats, kSums> run;
    unrolled<kSums>([&](int i) HALFULP_INLINE { run[i] = hn::Zero(kF32); });
    const int64_t end = std::min(at + kRun, panel_size);
    do {
      std::array<Floats, kVectors> columns;
      unrolled<kVectors>([&](int j) HALFULP_INLINE {
        columns[j] = in_register(hn::Load(kF32, b + j * panel_size + at));
      });
      unrolled<kRows>([&](int i) HALFULP_INLINE {
        const Floats row = hn::Set(kF32, a[i / kStep * panel_size + at + i % kStep]);
        unrolled<kVectors>([&](int j) HALFULP_INLINE {
          run[i * kVectors + j] = hn::MulAdd(row, columns[j], run[i * kVectors + j]);
        });
      });
      at += kStep;
    } while (at != end);
    asm("" : "+m"(totals));  // They stay in memory, since the run needs the registers.
    unrolled<kSums>([&](int i) HALFULP_INLINE {
      hn::Store(hn::Add(run[i], hn::Load(kF32, &totals[i * kStep])), kF32, &totals[i * kStep]);
    });
  }
  unrolled<kSums>([&](int i) HALFULP_INLINE {
    const std::array<Doubles, 2> total = load_doubles(&totals[i * kStep]);
    unrolled<2>([&](int half) HALFULP_INLINE {
      double* to = place(i) + half * kWidth;
      hn::Store(accumulates ? hn::Add(total[half], hn::Load(kF64, to)) : total[half], kF64, to);
    });
  });
}

inline void multiply_floats(const float* a, int64_t rows, const float* b, int64_t columns,
                            int64_t terms, double* sums, int64_t stride, bool accumulates) {
  for (int64_t column = 0; column < columns; column += kTileVectors * kStep) {
    with_count<1, kTileVectors, 1>(ceil_div(columns - column, kStep), [&](auto vectors) {
      for (int64_t row = 0; row < rows; row += kTileRows) {
        const float* first_row = a + row / kStep * kStep * terms + row % kStep;
        with_count<kTileRows / 2, kTileRows, kTileRows / 2>(
            rows - row, [&](auto count) HALFULP_INLINE {
              multiply_float_tile<count(), decltype(vectors)::value>(
                  first_row, b + column * terms, terms, sums + row * stride + column, stride,
                  accumulates);
            });
      }
    });
  }
}

HALFULP_END_SIMD
