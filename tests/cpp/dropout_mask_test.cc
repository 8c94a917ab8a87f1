#include "cpu/dropout_mask.h"

#include <gtest/gtest.h>

#include <vector>

#include "halfulp/runtime.h"

namespace halfulp {
namespace {

// These are among the known answers that the generator's authors publish with it.
TEST(Philox, GivesTheKnownAnswers) {
  EXPECT_EQ(Philox::block(0, {}), (Philox::Block{0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8}));
  EXPECT_EQ(Philox::block(0x299F31D0A4093822, {0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344}),
            (Philox::Block{0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1}));
}

TEST(DropoutMask, IsTheSameForAnyRunOnAnyTarget) {
  constexpr uint8_t kUntouched = 0x5A;
  for (const std::string& target : cpu_targets()) {
    cpu::set_target(target);
    for (const double p : {0.0, 0.1, 0.75, 1.0}) {
      const DropoutMask mask(0x8123456789ABCDEF, p);
      // The last run crosses from one word of the counter into the next.
      for (const uint64_t first : {uint64_t{0}, uint64_t{7}, (uint64_t{1} << 34) - 42}) {
        for (const int64_t count : {0, 1, 3, 64, 201}) {
          std::vector<uint8_t> kept(count + 1, kUntouched);
          std::vector<uint8_t> expected = kept;
          for (int64_t i = 0; i < count; ++i) expected[i] = mask.keeps(first + i) ? 0xFF : 0;
          cpu::fill_dropout_mask(mask, first, count, kept.data());
          ASSERT_EQ(kept, expected) << target << ", p " << p << ", from " << first;
        }
      }
    }
  }
}

}  // namespace
}  // namespace halfulp
