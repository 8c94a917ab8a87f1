#include "ops/masked_select/simd.h"

#include <array>
#include <bit>

#include "cpu/simd/sum.h"
#include "cpu/simd/vector.h"
#include "numeric/exact_sum.h"

HALFULP_BEGIN_SIMD
namespace {

HWY_INLINE uint64_t true_lanes(const uint8_t* mask) {
  const hn::Rebind<uint8_t, hn::ScalableTag<uint16_t>> bytes;
  return lane_bits(bytes, hn::Ne(hn::LoadU(bytes, mask), hn::Zero(bytes)));
}

// Both may touch a whole vector of the packed side.
#if HALFULP_AVX512 && HWY_TARGET <= HWY_AVX3_DL

HWY_INLINE void compress_vector(const uint16_t* x, uint64_t lanes, uint16_t* packed) {
  store(Halves{_mm512_maskz_compress_epi16(lanes, load(x).raw)}, packed);
}

template <class F>
HWY_INLINE void expand_vector(const uint16_t* packed, uint64_t lanes, uint16_t* dx) {
  store(Halves{_mm512_maskz_expand_epi16(lanes, sum_of_one<F>(load(packed)).raw)}, dx);
}

#else

// For each mask of 8 lanes, a shuffle of their bytes. An index of 0x80 gives zero.
using Shuffles = std::array<std::array<uint16_t, 8>, 256>;

constexpr Shuffles make_shuffles(bool expanding) {
  Shuffles shuffles{};
  for (int mask = 0; mask < 256; ++mask) {
    shuffles[mask].fill(0x8080);
    for (int lane = 0, place = 0; lane < 8; ++lane) {
      if ((mask >> lane & 1) == 0) continue;
      shuffles[mask][expanding ? lane : place] = 0x0100 + 0x0202 * (expanding ? place : lane);
      ++place;
    }
  }
  return shuffles;
}

alignas(16) constexpr Shuffles kCompress = make_shuffles(false);
alignas(16) constexpr Shuffles kExpand = make_shuffles(true);

template <class D>
HWY_INLINE hn::Vec<D> load_shuffled(D d, const uint16_t* from,
                                    const std::array<uint16_t, 8>& shuffle) {
  return hn::TableLookupBytesOr0(hn::LoadU(d, from), hn::Load(d, shuffle.data()));
}

HWY_INLINE void compress_vector(const uint16_t* x, uint64_t lanes, uint16_t* packed) {
  const hn::FixedTag<uint16_t, 8> d;
  for (int i = 0; i < kLanes; i += 8) {
    const auto eight = static_cast<uint8_t>(lanes >> i);
    hn::StoreU(load_shuffled(d, x + i, kCompress[eight]), d, packed);
    packed += std::popcount(eight);
  }
}

template <class D>
HWY_INLINE hn::Vec<D> load_expanded(D d, const uint16_t* packed, uint64_t lanes) {
  constexpr int kHalf = hn::MaxLanes(D()) / 2;
  if constexpr (kHalf == 4) {
    return load_shuffled(d, packed, kExpand[lanes]);
  } else {
    const uint64_t first = lanes & ((1 << kHalf) - 1);
    return hn::Combine(d,
                       load_expanded(hn::Half<D>(), packed + std::popcount(first), lanes >> kHalf),
                       load_expanded(hn::Half<D>(), packed, first));
  }
}

template <class F>
HWY_INLINE void expand_vector(const uint16_t* packed, uint64_t lanes, uint16_t* dx) {
  store(sum_of_one<F>(load_expanded(kU16, packed, lanes)), dx);
}

#endif

int64_t count_true(const uint8_t* mask, int64_t count) {
  int64_t zeros = 0;
  int64_t i = 0;
  for (; i + 2 * kLanes <= count; i += 2 * kLanes) {
    zeros +=
        static_cast<int64_t>(hn::CountTrue(kU8, hn::Eq(hn::LoadU(kU8, mask + i), hn::Zero(kU8))));
  }
  for (; i < count; ++i) zeros += mask[i] == 0 ? 1 : 0;
  return count - zeros;
}

int64_t compress(const uint16_t* x, const uint8_t* mask, int64_t count, uint16_t* packed,
                 int64_t room) {
  int64_t used = 0;
  const auto one_by_one = [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      if (mask[i] != 0) packed[used++] = x[i];
    }
  };
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    const uint64_t lanes = true_lanes(mask + i);
    if (lanes == 0) continue;
    prefetch_ahead(x + i, mask + i, packed + used);
    if (HWY_LIKELY(used + kLanes <= room)) {
      compress_vector(x + i, lanes, packed + used);
      used += std::popcount(lanes);
    } else {
      one_by_one(i, i + kLanes);
    }
  }
  one_by_one(i, count);
  return used;
}

template <class F>
int64_t expand(const uint16_t* packed, int64_t room, const uint8_t* mask, int64_t count,
               uint16_t* dx) {
  int64_t used = 0;
  const auto one_by_one = [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i)
      dx[i] = mask[i] != 0 ? halfulp::sum_of_one<F>(packed[used++]) : 0;
  };
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    const uint64_t lanes = true_lanes(mask + i);
    if (HWY_LIKELY(used + kLanes <= room)) {
      prefetch_ahead(packed + used, mask + i, dx + i);
      expand_vector<F>(packed + used, lanes, dx + i);
      used += std::popcount(lanes);
    } else if (lanes == 0) {
      store(hn::Zero(kU16), dx + i);
    } else {
      one_by_one(i, i + kLanes);
    }
  }
  one_by_one(i, count);
  return used;
}

template <class F>
constexpr MaskRuns<uint16_t> kKernels{count_true, compress, expand<F>};

}  // namespace

const MaskRuns<uint16_t>& mask_kernels(DType dtype) {
  return dtype == DType::kFloat16 ? kKernels<Float16> : kKernels<BFloat16>;
}

HALFULP_END_SIMD
