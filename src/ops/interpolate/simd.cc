#include "ops/interpolate/simd.h"

#include <bit>
#include <cmath>

#include "cpu/simd/formats.h"

HALFULP_BEGIN_SIMD
namespace {

constexpr int kWidth = hn::MaxLanes(kF64);

template <class F>
void widen_tile(const void* x, int64_t count, double error, TileSums to) {
  constexpr int64_t kStep = 2 * kWidth;
  const Doubles more = hn::Set(kF64, 1 + error);
  const Doubles less = hn::Set(kF64, 1 - error);
  const auto above = [&](Doubles v)
                         HALFULP_INLINE { return hn::Max(hn::Mul(v, more), hn::Mul(v, less)); };
  const auto step = [&](const BitsOf<F>* from, int64_t i) HALFULP_INLINE {
    const std::array<Doubles, 2> values = load_doubles<F>(from);
    unrolled<2>([&](int half) HALFULP_INLINE {
      const int64_t at = i + half * kWidth;
      if (to.negated == nullptr) return hn::Store(values[half], kF64, to.upper + at);
      hn::Store(above(values[half]), kF64, to.upper + at);
      hn::Store(above(hn::Neg(values[half])), kF64, to.negated + at);
    });
  };
  const auto* from = static_cast<const BitsOf<F>*>(x);
  int64_t i = 0;
  for (; i + kStep <= count; i += kStep) {
    prefetch_ahead(from + i);
    step(from + i, i);
  }
  if (i == count) return;
  std::array<BitsOf<F>, kStep> rest{};
  std::memcpy(rest.data(), from + i, (count - i) * sizeof(rest[0]));
  step(rest.data(), i);
}

// Under a negative weight, the bounds on a number and on its negative change places.
template <int kVectors, bool kIsBounded>
HWY_INLINE void combine_vectors(std::span<const Tap> taps, int64_t inner, TileSums from,
                                int64_t from_offset, TileSums to, int64_t to_offset) {
  std::array<Doubles, kVectors> upper;
  std::array<Doubles, kVectors> negated;
  unrolled<kVectors>([&](int v) HALFULP_INLINE { upper[v] = negated[v] = hn::Zero(kF64); });
  for (const Tap& tap : taps) {
    const int64_t offset = from_offset + tap.source * inner;
    const bool swaps = kIsBounded && std::signbit(tap.weight);
    const Doubles weight = hn::Set(kF64, kIsBounded ? std::abs(tap.weight) : tap.weight);
    const auto add = [&](const double* terms, std::array<Doubles, kVectors>& sums) HALFULP_INLINE {
      unrolled<kVectors>([&](int v) HALFULP_INLINE {
        sums[v] = hn::MulAdd(weight, hn::LoadU(kF64, terms + offset + v * kWidth), sums[v]);
      });
    };
    add(swaps ? from.negated : from.upper, upper);
    if constexpr (kIsBounded) add(swaps ? from.upper : from.negated, negated);
  }
  unrolled<kVectors>([&](int v) HALFULP_INLINE {
    hn::StoreU(upper[v], kF64, to.upper + to_offset + v * kWidth);
    if constexpr (kIsBounded) hn::StoreU(negated[v], kF64, to.negated + to_offset + v * kWidth);
  });
}

// The last vector of a row may spill into the next rows, which are written after it.
template <bool kIsBounded>
void combine_rows(const Band& band, int64_t outer, int64_t inner, TileSums from, TileSums to) {
  constexpr int kVectors = 4;
  constexpr int64_t kStep = int64_t{kVectors} * kWidth;
  const int64_t rows = band.results().size();
  const int64_t sources = band.source_count();
  for (int64_t slice = 0; slice < outer; ++slice) {
    for (int64_t row = 0; row < rows; ++row) {
      const std::span<const Tap> taps = band.taps(row);
      const auto combine_at = [&]<int kCount>(int64_t i, Count<kCount>) HALFULP_INLINE {
        combine_vectors<kCount, kIsBounded>(taps, inner, from, slice * sources * inner + i, to,
                                            (slice * rows + row) * inner + i);
      };
      int64_t i = 0;
      for (; i + kStep < inner; i += kStep) combine_at(i, Count<kVectors>());
      with_count<1, kVectors, 1>((inner - i + kWidth - 1) / kWidth,
                                 [&](auto count) HALFULP_INLINE { combine_at(i, count); });
    }
  }
}

void combine(const Band& band, int64_t outer, int64_t inner, TileSums from, TileSums to) {
  (from.negated != nullptr ? combine_rows<true> : combine_rows<false>)(band, outer, inner, from,
                                                                       to);
}

// The last row stands in for those that would fill its vector. What they spill into the next column
// is written over, since each column is written from its end.
void transpose(const double* from, int64_t from_stride, int64_t rows, int64_t columns, double* to,
               int64_t to_stride) {
  using Square = std::array<Doubles, kWidth>;
  const auto transpose_square = [&](int64_t row, int64_t column, int64_t last) HALFULP_INLINE {
    const double* corner = from + row * from_stride + column;
    Square square;
    unrolled<kWidth>([&](int i) HALFULP_INLINE {
      square[i] = hn::LoadU(kF64, corner + std::min<int64_t>(i, last) * from_stride);
    });
    // Each round moves one bit of an element's column into its row.
    unrolled<std::countr_zero(unsigned{kWidth})>([&](int /*round*/) HALFULP_INLINE {
      const Square before = square;
      unrolled<kWidth / 2>([&](int i) HALFULP_INLINE {
        square[i] = hn::ConcatEven(kF64, before[2 * i + 1], before[2 * i]);
        square[kWidth / 2 + i] = hn::ConcatOdd(kF64, before[2 * i + 1], before[2 * i]);
      });
    });
    unrolled<kWidth>([&](int i) HALFULP_INLINE {
      hn::StoreU(square[i], kF64, to + (column + i) * to_stride + row);
    });
  };
  const int64_t whole = rows - rows % kWidth;
  for (int64_t column = 0; column < columns; column += kWidth) {
    if (whole < rows) transpose_square(whole, column, rows - whole - 1);
    for (int64_t row = 0; row < whole; row += kWidth) transpose_square(row, column, kWidth - 1);
  }
}

// Two bounds that differ are both strict, since the first operation that rounded moved both. A tie
// is a double whose last bit is zero. So a strict upper bound may step down to an odd double, which
// settles a tie that is broken by a term too small to register.
HWY_INLINE Doubles tightened(Doubles bound, Doubles opposite) {
  const auto bits = hn::BitCast(kU64, bound);
  const auto is_positive = hn::BitCast(kU64, hn::VecFromMask(kF64, hn::Gt(bound, hn::Zero(kF64))));
  const auto odd = hn::Or(hn::Add(bits, is_positive), hn::Set(kU64, 1));
  return hn::IfThenElse(hn::Gt(bound, hn::Neg(opposite)), hn::BitCast(kF64, odd), bound);
}

// Every tie of a half dtype is a float that ends in 12 zero bits. Any other float rounds to a half
// as the numbers near it do, so a quotient that errs by a few ulps of a double is good enough
// there.
HWY_INLINE hn::Mask<hn::ScalableTag<float>> may_be_tie(Floats x) {
  const auto is_short = hn::Eq(hn::ShiftLeft<20>(hn::BitCast(kU32, x)), hn::Zero(kU32));
  return hn::AndNot(hn::Eq(x, hn::Zero(kF32)), hn::RebindMask(kF32, is_short));
}

// A tie times the divisor is a double. Any other double differs from that by over 2^-53 relatively,
// so its quotient does not round onto the tie, and rounding twice is as good as rounding once.
template <class F, bool kIsBounded>
int64_t round_sums(TileSums sums, int64_t count, double divisor, BitsOf<F>* results,
                   int64_t* undecided) {
  const Doubles divisors = hn::Set(kF64, divisor);
  const bool divides = divisor != 1;
  const auto quotients = [&](DoubleLanes x) HALFULP_INLINE {
    if (divides) unrolled<4>([&](int v) HALFULP_INLINE { x[v] = hn::Div(x[v], divisors); });
    return to_floats_for<F>(x);
  };
  const Doubles reciprocals = all(1 / divisor);
  int64_t listed = 0;
  cover_with_vectors(count, [&](int64_t i) HALFULP_INLINE {
    DoubleLanes lower;
    DoubleLanes upper;
    unrolled<4>([&](int v) HALFULP_INLINE {
      upper[v] = hn::LoadU(kF64, sums.upper + i + v * kWidth);
      if constexpr (kIsBounded) {
        const Doubles negated = hn::LoadU(kF64, sums.negated + i + v * kWidth);
        lower[v] = hn::Neg(tightened(negated, upper[v]));
        upper[v] = tightened(upper[v], negated);
      }
    });
    if constexpr (Half<F> && !kIsBounded) {
      if (divides) {
        const Widened near{to_floats(upper[0] * reciprocals, upper[1] * reciprocals),
                           to_floats(upper[2] * reciprocals, upper[3] * reciprocals)};
        if (HWY_LIKELY(hn::AllFalse(kF32, hn::Or(may_be_tie(near[0]), may_be_tie(near[1])))))
          return void(store_rounded<F>(near, near, results + i));
      }
    }
    const Widened high = quotients(upper);
    if constexpr (kIsBounded) {
      uint64_t open = store_rounded<F>(quotients(lower), high, results + i);
      for (; open != 0; open &= open - 1) undecided[listed++] = i + std::countr_zero(open);
    } else {
      store_rounded<F>(high, high, results + i);
    }
  });
  return listed;
}

template <class F>
int64_t round_tile(TileSums sums, int64_t count, double divisor, void* results,
                   int64_t* undecided) {
  const auto round = sums.negated != nullptr ? round_sums<F, true> : round_sums<F, false>;
  if (count >= kLanes) {
    return round(sums, count, divisor, static_cast<BitsOf<F>*>(results), undecided);
  }
  std::array<BitsOf<F>, kLanes> whole;
  int64_t listed = round(sums, kLanes, divisor, whole.data(), undecided);
  std::memcpy(results, whole.data(), count * sizeof(whole[0]));
  while (listed > 0 && undecided[listed - 1] >= count) --listed;
  return listed;
}

void clear_negative_zeros(uint16_t* halves, int64_t count) {
  const auto clear = [](uint16_t* to, const uint16_t* from) HALFULP_INLINE {
    const Halves x = load(from);
    store(hn::IfThenZeroElse(hn::Eq(x, splat(Float16::kSign)), x), to);
  };
  map_vectors(count, clear, halves, halves);
}

template <class F>
constexpr InterpolateKernels kKernels{kWidth,    widen_tile<F>, combine,
                                      transpose, round_tile<F>, clear_negative_zeros};

}  // namespace

const InterpolateKernels& interpolate_kernels(DType dtype) {
  if (dtype == DType::kFloat32) return kKernels<Float32>;
  return dtype == DType::kFloat16 ? kKernels<Float16> : kKernels<BFloat16>;
}

HALFULP_END_SIMD
