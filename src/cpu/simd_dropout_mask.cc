#include "cpu/dropout_mask.h"
#include "cpu/simd/vector.h"

HALFULP_BEGIN_SIMD
namespace {

// Each 64-bit lane holds one word of one Philox block in its low half. Nothing reads the high half.
using Words = hn::Vec<hn::ScalableTag<uint64_t>>;
using RoundKeys = std::array<std::array<Words, 2>, Philox::kRounds>;

// The rounds of so many vectors are interleaved, which hides the latency of their products.
constexpr int kChains = 2;
constexpr int64_t kBlocksPerVector = hn::MaxLanes(kU64);
constexpr int64_t kStep = 4 * kBlocksPerVector * kChains;

// Writes the kStep bytes of the mask that start with this block.
HWY_INLINE void fill_step(const RoundKeys& keys, uint64_t threshold, uint64_t block,
                          uint8_t* kept) {
  std::array<std::array<Words, 4>, kChains> chains;
  unrolled<kChains>([&](int i) HALFULP_INLINE {
    const Words number = hn::Add(hn::Set(kU64, block + i * kBlocksPerVector), hn::Iota(kU64, 0));
    chains[i] = {number, hn::ShiftRight<32>(number), hn::Zero(kU64), hn::Zero(kU64)};
  });
  unrolled<Philox::kRounds>([&](int round) HALFULP_INLINE {
    unrolled<kChains>([&](int i) HALFULP_INLINE {
      std::array<Words, 4>& words = chains[i];
      const Words first =
          hn::MulEven(hn::BitCast(kU32, words[0]), hn::Set(kU32, Philox::kMultipliers[0]));
      const Words second =
          hn::MulEven(hn::BitCast(kU32, words[2]), hn::Set(kU32, Philox::kMultipliers[1]));
      words = {hn::Xor(hn::ShiftRight<32>(second), hn::Xor(words[1], keys[round][0])), second,
               hn::Xor(hn::ShiftRight<32>(first), hn::Xor(words[3], keys[round][1])), first};
    });
  });
  const auto least = hn::Set(kU32, static_cast<uint32_t>(threshold));
  unrolled<kChains>([&](int i) HALFULP_INLINE {
    auto bytes = hn::Zero(kU32);
    unrolled<4>([&](int word) HALFULP_INLINE {
      const auto is_dropped = hn::Lt(hn::BitCast(kU32, chains[i][word]), least);
      bytes = hn::Or(bytes, hn::IfThenZeroElse(is_dropped, hn::Set(kU32, 0xFFU << (8 * word))));
    });
    constexpr hn::Half<hn::ScalableTag<uint8_t>> kHalfU8;
    hn::StoreU(hn::LowerHalf(kHalfU8, hn::BitCast(kU8, hn::ConcatEven(kU32, bytes, bytes))),
               kHalfU8, kept + 4 * kBlocksPerVector * i);
  });
}

void fill(const DropoutMask& mask, uint64_t first, int64_t count, uint8_t* kept) {
  if (mask.threshold() > UINT32_MAX) {
    std::fill_n(kept, count, 0);
    return;
  }
  RoundKeys keys;
  for (int round = 0; round < Philox::kRounds; ++round) {
    for (int word = 0; word < 2; ++word) {
      keys[round][word] = hn::Set(kU64, Philox::round_key(mask.key(), word, round));
    }
  }
  std::array<uint8_t, kStep> partial;
  for (int64_t done = 0; done < count;) {
    const uint64_t index = first + done;
    const auto skipped = static_cast<int64_t>(index % 4);
    const int64_t taken = std::min(kStep - skipped, count - done);
    fill_step(keys, mask.threshold(), index / 4, taken == kStep ? kept + done : partial.data());
    if (taken < kStep) std::memcpy(kept + done, partial.data() + skipped, taken);
    done += taken;
  }
}

constexpr DropoutMaskKernels kKernels{fill};

}  // namespace

const DropoutMaskKernels& dropout_mask_kernels(DType /*dtype*/) { return kKernels; }

HALFULP_END_SIMD
