#pragma once

#include <array>
#include <bit>
#include <cstdint>

#include "cpu/product/kernels.h"
#include "cpu/simd/formats.h"

// Widening factors to doubles, which is always exact.
HALFULP_BEGIN_SIMD

inline constexpr int64_t kWidth = hn::MaxLanes(kF64);
// Loads take this many elements: one vector of floats, or two of doubles.
inline constexpr int64_t kStep = 2 * kWidth;

HWY_INLINE std::array<Doubles, 2> load_doubles(const float* from) {
  return {hn::PromoteTo(kF64, hn::LoadU(kHalfF32, from)),
          hn::PromoteTo(kF64, hn::LoadU(kHalfF32, from + kWidth))};
}

template <class F>
void widen_run(const void* data, double* to, int64_t count) {
  const auto* from = static_cast<const BitsOf<F>*>(data);
  int64_t i = 0;
  for (; i + kStep <= count; i += kStep) {
    const auto [first, second] = load_doubles<F>(from + i);
    hn::StoreU(first, kF64, to + i);
    hn::StoreU(second, kF64, to + i + kWidth);
  }
  for (; i < count; ++i) to[i] = to_double<F>(from[i]);
}

// Transposes the four by four floats in each 128 bits of four vectors.
HWY_INLINE void transpose_blocks(Floats* v) {
  const auto interleave = [](Floats a, Floats b, Floats& low, Floats& high) HALFULP_INLINE {
    low = hn::InterleaveLower(kF32, a, b);
    high = hn::InterleaveUpper(kF32, a, b);
  };
  std::array<Floats, 4> mixed;
  interleave(v[0], v[2], mixed[0], mixed[1]);
  interleave(v[1], v[3], mixed[2], mixed[3]);
  interleave(mixed[0], mixed[2], v[0], v[1]);
  interleave(mixed[1], mixed[3], v[2], v[3]);
}

// Transposes a matrix with a vector for each row. Each round rotates the bits of an element's
// position by one. AVX2 has no instruction for a round, so its callers go by blocks.
template <size_t kRows>
HWY_INLINE void transpose_by_rounds(std::array<Floats, kRows>& v) {
  unrolled<std::countr_zero(size_t{kStep})>([&](int /*round*/) HALFULP_INLINE {
    const std::array<Floats, kRows> before = v;
    unrolled<kRows / 2>([&](int i) HALFULP_INLINE {
      v[i] = hn::ConcatEven(kF32, before[2 * i + 1], before[2 * i]);
      v[i + kRows / 2] = hn::ConcatOdd(kF32, before[2 * i + 1], before[2 * i]);
    });
  });
}

HWY_INLINE void transpose_square(std::array<Floats, kStep>& v) {
#if HWY_TARGET == HWY_AVX2
  transpose_blocks(&v[0]);
  transpose_blocks(&v[4]);
  unrolled<4>([&](int i) HALFULP_INLINE {
    const Floats first = v[i];
    v[i] = hn::ConcatLowerLower(kF32, v[i + 4], first);
    v[i + 4] = hn::ConcatUpperUpper(kF32, v[i + 4], first);
  });
#else
  transpose_by_rounds(v);
#endif
}

// Takes kStep terms of each of kWidth lines. Afterwards, half h of vector i has all the lines' term
// number term_in(i, h).
HWY_INLINE void transpose(std::array<Floats, kWidth>& v) {
#if HWY_TARGET == HWY_AVX2
  transpose_blocks(v.data());
#else
  transpose_by_rounds(v);
#endif
}

constexpr int64_t term_in(int vector, int half) {
  return HWY_TARGET == HWY_AVX2 ? vector + 4 * half : 2 * vector + half;
}

// Packs one panel an element at a time, with zeros for the lines that it lacks.
template <class F>
void pack_plainly(const BitsOf<F>* from, int64_t lines, int64_t line_stride, int64_t terms,
                  int64_t term_stride, double* panel) {
  for (int64_t term = 0; term < terms; ++term) {
    for (int64_t line = 0; line < kWidth; ++line) {
      panel[term * kWidth + line] =
          line < lines ? to_double<F>(from[line * line_stride + term * term_stride]) : 0;
    }
  }
}

template <size_t kCount>
HWY_INLINE void clear(std::array<Doubles, kCount>& totals) {
  unrolled<kCount>([&](int i) HALFULP_INLINE { totals[i] = hn::Zero(kF64); });
}

HWY_INLINE void add_to(double* totals, Doubles x) {
  hn::StoreU(hn::Add(hn::LoadU(kF64, totals), x), kF64, totals);
}

HWY_INLINE void measure_panel(const double* panel, int64_t terms, double* squares) {
  Doubles total = hn::Zero(kF64);
  for (int64_t term = 0; term < terms; ++term) {
    const Doubles x = hn::Load(kF64, panel + term * kWidth);
    total = hn::MulAdd(x, x, total);
  }
  add_to(squares, total);
}

template <class F, bool kMeasures>
void pack_along_terms(const Strip& strip, double* panel, int64_t panel_size, double* squares) {
  const int64_t terms = strip.terms;
  const int64_t stride = strip.stride;
  // Lines are too short for the processor's own prefetching. This is three panels ahead.
  const int64_t ahead = 3 * kWidth * stride;
  for (int64_t first = 0; first < strip.lines; first += kWidth, panel += panel_size) {
    const auto* from = static_cast<const BitsOf<F>*>(strip.data) + first * stride;
    if (terms < kStep) {
      pack_plainly<F>(from, strip.lines - first, stride, terms, 1, panel);
      if (kMeasures) measure_panel(panel, terms, squares + first);
      continue;
    }
    // The last panel repeats the last line, and the last step overlaps the one before it.
    std::array<const BitsOf<F>*, kWidth> lines;
    unrolled<kWidth>([&](int i) HALFULP_INLINE {
      lines[i] = from + std::min<int64_t>(i, strip.lines - first - 1) * stride;
    });
    std::array<Doubles, 4> totals;
    clear(totals);
    for (int64_t term = 0;; term = std::min(term + kStep, terms - kStep)) {
      std::array<Floats, kWidth> v;
      unrolled<kWidth>([&](int i) HALFULP_INLINE {
        __builtin_prefetch(lines[i] + term + ahead);
        v[i] = load_as_floats<F>(lines[i] + term);
      });
      transpose(v);
      unrolled<kStep>([&](int i) HALFULP_INLINE {
        const Doubles x = to_doubles(v[i / 2])[i % 2];
        hn::Store(x, kF64, panel + (term + term_in(i / 2, i % 2)) * kWidth);
        if (kMeasures) totals[i % 4] = hn::MulAdd(x, x, totals[i % 4]);
      });
      if (term == terms - kStep) break;
    }
    if (kMeasures) {
      add_to(squares + first,
             hn::Add(hn::Add(totals[0], totals[1]), hn::Add(totals[2], totals[3])));
    }
  }
}

// Packs a few terms of all the whole pairs of panels. That reads each term's cache lines once.
template <class F, bool kMeasures, int kTerms>
HWY_INLINE void pack_terms(const BitsOf<F>* from, int64_t stride, int64_t lines, double* to,
                           int64_t panel_size, double* squares) {
  for (int64_t line = 0; line < lines; line += kStep, to += 2 * panel_size) {
    std::array<Doubles, 2> totals{hn::Zero(kF64), hn::Zero(kF64)};
    unrolled<kTerms>([&](int term) HALFULP_INLINE {
      __builtin_prefetch(from + (term + 4 * kTerms) * stride + line);
      const std::array<Doubles, 2> x = load_doubles<F>(from + term * stride + line);
      unrolled<2>([&](int i) HALFULP_INLINE {
        hn::Store(x[i], kF64, to + i * panel_size + term * kWidth);
        if (kMeasures) totals[i] = hn::MulAdd(x[i], x[i], totals[i]);
      });
    });
    if (kMeasures)
      unrolled<2>([&](int i) HALFULP_INLINE { add_to(squares + line + i * kWidth, totals[i]); });
  }
}

template <class F, bool kMeasures>
void pack_along_lines(const Strip& strip, double* panels, int64_t panel_size, double* squares) {
  const auto* from = static_cast<const BitsOf<F>*>(strip.data);
  const int64_t terms = strip.terms;
  const int64_t stride = strip.stride;
  const int64_t whole = strip.lines / kStep * kStep;
  int64_t term = 0;
  for (; term + 4 <= terms; term += 4) {
    pack_terms<F, kMeasures, 4>(from + term * stride, stride, whole, panels + term * kWidth,
                                panel_size, squares);
  }
  for (; term < terms; ++term) {
    pack_terms<F, kMeasures, 1>(from + term * stride, stride, whole, panels + term * kWidth,
                                panel_size, squares);
  }
  for (int64_t first = whole; first < strip.lines; first += kWidth) {
    pack_plainly<F>(from + first, strip.lines - first, 1, terms, stride,
                    panels + first / kWidth * panel_size);
    if (kMeasures) measure_panel(panels + first / kWidth * panel_size, terms, squares + first);
  }
}

template <class F>
void pack(const Strip& strip, double* panels, int64_t panel_size, double* squares) {
  const auto with_squares =
      strip.is_along_terms ? pack_along_terms<F, true> : pack_along_lines<F, true>;
  const auto without =
      strip.is_along_terms ? pack_along_terms<F, false> : pack_along_lines<F, false>;
  (squares != nullptr ? with_squares : without)(strip, panels, panel_size, squares);
}

HALFULP_END_SIMD
