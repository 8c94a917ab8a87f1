#pragma once

#include <array>
#include <cmath>
#include <cstdint>

namespace halfulp {

// Philox4x32-10, the counter-based generator of Salmon, Moraes, Dror and Shaw, "Parallel random
// numbers: as easy as 1, 2, 3" (2011).
struct Philox {
  using Block = std::array<uint32_t, 4>;

  static constexpr int kRounds = 10;
  static constexpr std::array<uint32_t, 2> kMultipliers{0xD2511F53, 0xCD9E8D57};
  static constexpr std::array<uint32_t, 2> kKeySteps{0x9E3779B9, 0xBB67AE85};

  // One of the two words of the key, as a round uses it.
  static constexpr uint32_t round_key(uint64_t key, int word, int round) {
    return static_cast<uint32_t>(key >> (32 * word)) + kKeySteps[word] * round;
  }

  static constexpr Block block(uint64_t key, Block counter) {
    for (int round = 0; round < kRounds; ++round) {
      const uint64_t first = uint64_t{kMultipliers[0]} * counter[0];
      const uint64_t second = uint64_t{kMultipliers[1]} * counter[2];
      counter = {static_cast<uint32_t>(second >> 32) ^ counter[1] ^ round_key(key, 0, round),
                 static_cast<uint32_t>(second),
                 static_cast<uint32_t>(first >> 32) ^ counter[3] ^ round_key(key, 1, round),
                 static_cast<uint32_t>(first)};
    }
    return counter;
  }
};

// Which elements dropout keeps. An element's index is its row-major position in the logical shape,
// so the mask is the same for any strides and threads, and a backward pass can make it again.
//
// Element i takes word i % 4 of Philox's block number i / 4, and is dropped if word / 2^32 < p.
class DropoutMask {
 public:
  // p is from 0 to 1.
  DropoutMask(uint64_t key, double p)
      : key_(key), threshold_(static_cast<uint64_t>(std::ceil(p * 0x1p32))) {}

  [[nodiscard]] uint64_t key() const { return key_; }
  // The least word that keeps its element. It is 2^32 if none does.
  [[nodiscard]] uint64_t threshold() const { return threshold_; }

  [[nodiscard]] Philox::Block block(uint64_t number) const {
    return Philox::block(key_,
                         {static_cast<uint32_t>(number), static_cast<uint32_t>(number >> 32)});
  }

  // For a run of elements, cpu/dropout_mask.h is far quicker.
  [[nodiscard]] bool keeps(uint64_t index) const {
    return block(index / 4)[index % 4] >= threshold_;
  }

 private:
  uint64_t key_;
  uint64_t threshold_;
};

}  // namespace halfulp
