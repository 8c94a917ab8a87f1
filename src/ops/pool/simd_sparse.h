#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <span>

#include "cpu/simd/bounds.h"
#include "cpu/simd/sum.h"
#include "ops/pool/cpu_sparse.h"

HALFULP_BEGIN_SIMD

template <class F>
void add_to_slots(std::span<const uint16_t> terms, const int32_t* slots, SumBounds* sums) {
  constexpr int64_t kBatch = 256;
  std::array<float, kBatch> widened;
  for (int64_t done = 0; done < std::ssize(terms); done += kBatch) {
    const int64_t count = std::min(kBatch, std::ssize(terms) - done);
    map_vectors(
        count,
        [](float* to, const uint16_t* from) HALFULP_INLINE {
          const Widened x = load_widened<F, Order::kMemory>(from);
          for (int i = 0; i < 2; ++i) hn::StoreU(x[i], kF32, to + i * kLanes / 2);
        },
        widened.data(), terms.data() + done);
    for (int64_t i = 0; i < count; ++i) {
      SumBounds& sum = sums[slots[done + i]];
      sum.upper += widened[i];
      sum.negated_lower -= widened[i];
    }
  }
}

template <class F>
void round_slots(std::span<const SumBounds> sums, FunctionRef<uint16_t(int64_t)> exactly,
                 uint16_t* results) {
  for (int64_t first = 0; first < std::ssize(sums); first += kLanes) {
    std::array<std::array<double, kLanes>, 2> lanes;
    for (int64_t i = 0; i < kLanes; ++i) {
      const int64_t slot = first + lane_of<F>(i);
      const SumBounds sum = slot < std::ssize(sums) ? sums[slot] : SumBounds{};
      lanes[0][i] = sum.upper;
      lanes[1][i] = sum.negated_lower;
    }
    store(settle(round_carefully<F>(std::bit_cast<Bounds<double>>(lanes)),
                 [&](int lane) { return exactly(first + lane); }),
          results + first);
  }
}

HALFULP_END_SIMD
