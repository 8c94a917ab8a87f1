#include <algorithm>
#include <array>

#include "cpu/copy.h"
#include "cpu/simd/vector.h"

HALFULP_BEGIN_SIMD
namespace {

// Transposes the 8x8 matrix that 8 vectors hold in each of their 16-byte blocks.
template <class D>
HWY_INLINE void transpose_within_blocks(D d, hn::Vec<D>* v) {
  const auto zip = [&](auto tag, hn::Vec<D>& a, hn::Vec<D>& b) HALFULP_INLINE {
    const auto lower = hn::InterleaveLower(tag, hn::BitCast(tag, a), hn::BitCast(tag, b));
    b = hn::BitCast(d, hn::InterleaveUpper(tag, hn::BitCast(tag, a), hn::BitCast(tag, b)));
    a = hn::BitCast(d, lower);
  };
  for (const int i : {0, 2, 4, 6}) zip(d, v[i], v[i + 1]);
  for (const int i : {0, 1, 4, 5}) zip(hn::Repartition<uint32_t, D>(), v[i], v[i + 2]);
  for (const int i : {0, 1, 2, 3}) zip(hn::Repartition<uint64_t, D>(), v[i], v[i + 4]);
  std::swap(v[1], v[4]);
  std::swap(v[3], v[6]);
}

// Puts the even blocks of both vectors in the first, and the odd ones in the second.
template <class D>
HWY_INLINE void unzip_blocks(D d, hn::Vec<D>& a, hn::Vec<D>& b) {
  const hn::Vec<D> first = a;
#if HALFULP_AVX512
  if constexpr (hn::MaxLanes(D()) == 32) {
    a.raw = _mm512_shuffle_i64x2(first.raw, b.raw, 0x88);
    b.raw = _mm512_shuffle_i64x2(first.raw, b.raw, 0xDD);
    return;
  }
#endif
  a = hn::ConcatLowerLower(d, b, first);
  b = hn::ConcatUpperUpper(d, b, first);
}

// Whole vectors in and out, so that each cache line is touched once however the strides alias.
template <int kSide>
HWY_INLINE void transpose_square(const uint16_t* from, int64_t from_stride, uint16_t* to,
                                 int64_t to_stride) {
  const hn::FixedTag<uint16_t, kSide> d;
  std::array<hn::Vec<decltype(d)>, kSide> v;
#pragma GCC unroll 4
  for (int group = 0; group < kSide; group += 8) {
    for (int i = group; i < group + 8; ++i, from += from_stride) v[i] = hn::LoadU(d, from);
    transpose_within_blocks(d, &v[group]);
  }
#pragma GCC unroll 8
  for (int i = 0; i < 8; ++i) {
    if constexpr (kSide >= 16) unzip_blocks(d, v[i], v[i + 8]);
    if constexpr (kSide == 32) {
      unzip_blocks(d, v[i + 16], v[i + 24]);
      unzip_blocks(d, v[i], v[i + 16]);
      unzip_blocks(d, v[i + 8], v[i + 24]);
    }
    for (int row = i; row < kSide; row += 8) hn::StoreU(v[row], d, to + row * to_stride);
  }
}

// Uses the largest squares that fit. Those at the ends overlap their neighbours.
template <int kSide>
void transpose(const uint16_t* from, int64_t from_stride, uint16_t* to, int64_t to_stride,
               int64_t rows, int64_t columns) {
  if constexpr (kSide > CopyKernels::kSmallestTranspose) {
    if (std::min(rows, columns) < kSide) {
      return transpose<kSide / 2>(from, from_stride, to, to_stride, rows, columns);
    }
  }
  const auto square = [&](int64_t row, int64_t column) HALFULP_INLINE {
    row = std::min(row, rows - kSide);
    column = std::min(column, columns - kSide);
    transpose_square<kSide>(from + row * from_stride + column, from_stride,
                            to + column * to_stride + row, to_stride);
  };
  for (int64_t column = 0; column < columns; column += kSide) {
    for (int64_t row = 0; row < rows; row += kSide) square(row, column);
  }
}

constexpr CopyKernels kKernels{transpose<kLanes>};

}  // namespace

const CopyKernels& copy_kernels(DType /*dtype*/) { return kKernels; }

HALFULP_END_SIMD
