// What attention's results cannot show: its memory, and radii far below a float32's last bit.

#include <gtest/gtest.h>
#include <omp.h>

#include <cmath>
#include <thread>

#include "allocations.h"
#include "arrays.h"
#include "cpu/target.h"
#include "draw.h"
#include "halfulp/attention.h"
#include "halfulp/runtime.h"
#include "numeric/ball.h"
#include "ops/attention/cpu/loops.h"

namespace halfulp::test {
namespace {

// The peak of both passes over one head of float32, which needs the second tier.
int64_t attention_bytes(int64_t length) {
  std::vector<Array> arrays;
  Bits bits{1};
  for (int i = 0; i < 7; ++i) {
    const Array& array = arrays.emplace_back(DType::kFloat32, Dims{length, 8});
    for (float& x : array.memory<float>()) x = static_cast<float>(bits.next() >> 40) * 0x1p-23F - 1;
  }
  int64_t peak = 0;
  // A new thread has kept no buffers from earlier calls.
  std::thread([&] {
    omp_set_num_threads(2);
    peak = allocations::peak_bytes_of([&] {
      const AttentionOptions causal{.is_causal = true};
      scaled_dot_product_attention(arrays[0], arrays[1], arrays[2], {}, causal, arrays[3]);
      scaled_dot_product_attention_backward(arrays[3], arrays[0], arrays[1], arrays[2], {}, causal,
                                            {arrays[4], arrays[5], arrays[6]});
    });
  }).join();
  return peak;
}

TEST(AttentionScratch, IsLinearInTheSequence) {
  if (cpu_targets().size() == 1) GTEST_SKIP() << "the plain code would take minutes";
  cpu::set_target(cpu_targets().front());
  // A float32 matrix of scores would take 16 KiB for each query of the longer one.
  for (const int64_t length : {2048, 4096}) EXPECT_LE(attention_bytes(length), length << 12);
}

using attention::kChunk;

// Calls check(loops, bits) many times on each SIMD target.
template <class Check>
void for_each_attention_target(const Check& check) {
  for (const std::string& target : cpu_targets()) {
    cpu::set_target(target);
    SCOPED_TRACE(target);
    Bits bits{2};
    const attention::Loops* loops = cpu::attention_loops(DType::kFloat32);
    for (int i = 0; i < 100 && loops != nullptr; ++i) check(*loops, bits);
  }
}

// A number of either sign, whose exponent is at most `most` and at least that less `range`.
double scattered(Bits& bits, int most, int range) {
  const auto exponent = static_cast<int>(most - bits.next() % (range + 1));
  return std::ldexp(static_cast<double>(static_cast<int64_t>(bits.next())), exponent - 63);
}

struct alignas(64) BallChunk {
  attention::BallArray array() { return {high.data(), low.data(), radius.data()}; }
  Ball center(int64_t i) const { return Ball(high[i]) + low[i]; }

  void fill(Bits& bits, int most, int range) {
    for (int64_t i = 0; i < kChunk; ++i) {
      high[i] = scattered(bits, most, range);
      low[i] = high[i] * scattered(bits, -53, 0);
    }
  }

  std::array<double, kChunk> high{};
  std::array<double, kChunk> low{};
  std::array<double, kChunk> radius{};
};

// The ball holds the number, and has a radius that is no more than `useful`.
void expect_tight(const Ball& center, double radius, const Ball& exact, double useful) {
  EXPECT_LE(abs(center - exact).lower(), radius) << exact.nearest();
  EXPECT_LE(radius, useful) << exact.nearest();
}

TEST(AttentionBalls, HoldTheWeightsAndTheirGradients) {
  for_each_attention_target([](const attention::Loops& loops, Bits& bits) {
    BallChunk dots;
    BallChunk products;
    dots.fill(bits, 10, 40);
    products.fill(bits, 5, 5);
    for (double& high : dots.high) high = -std::abs(high);
    alignas(64) const std::array<double, kChunk> scores{};
    BallChunk weights = dots;
    BallChunk gradients = products;
    const attention::PreciseRow row{scores.data(), kChunk, weights.array(), gradients.array()};
    loops.precise_weights(row, {0, 0, 0}, 0.3, nullptr, 0, cpu::powers_of_two());
    loops.center_gradients(row, {1.0 / 3, 0x1p-60, 0});
    loops.precise_gradients(row, {7.1, 0x1p-55, 0}, {0.7, 0x1p-58, 0});
    for (int64_t i = 0; i < kChunk; ++i) {
      const Ball weight = exp(dots.center(i) * 0.3);
      expect_tight(weights.center(i), weights.radius[i], weight, 0x1p-67 * weight.nearest());
      const Ball spread =
          (products.center(i) - 1.0 / 3 - 0x1p-60) * (Ball(7.1) + 0x1p-55) - 0.7 - 0x1p-58;
      expect_tight(gradients.center(i), gradients.radius[i], weight * spread,
                   0x1p-59 * weight.nearest());
    }
  });
}

TEST(AttentionBalls, HoldTheDotProducts) {
  for_each_attention_target([](const attention::Loops& loops, Bits& bits) {
    const int64_t lanes = cpu::product_kernels(DType::kFloat32)->lanes;
    alignas(64) std::array<double, kChunk> row;
    alignas(64) std::array<double, kChunk * attention::kCellWidth> panel;
    std::array<double, attention::kCellWidth> squares{};
    const auto range = static_cast<int>(bits.next() % 40);
    for (double& x : row) x = static_cast<float>(scattered(bits, 0, range));
    for (int64_t i = 0; i < kChunk * lanes; ++i) {
      panel[i] = static_cast<float>(scattered(bits, 0, range));
      squares[i % lanes] += panel[i] * panel[i];
    }
    const double norm = loops.norm_of_line(row.data(), kChunk);
    const std::array<double, 4> norms{norm, norm, norm, norm};
    const std::array<double, 4> units{loops.least_of_line(row.data(), kChunk) * 0x1p-24};
    BallChunk dots;
    loops.precise_dots({row.data(), 0, 1, norms.data(), units.data(), panel.data(), squares.data(),
                        lanes, kChunk, 0x1p-24, dots.array(), lanes});
    for (int64_t lane = 0; lane < lanes; ++lane) {
      Ball exact;
      for (int64_t i = 0; i < kChunk; ++i) exact += row[i] * panel[i * lanes + lane];
      expect_tight(dots.center(lane), dots.radius[lane], exact, 0x1p-84);
    }
  });
}

TEST(AttentionBalls, HoldTheWeightedSums) {
  for_each_attention_target([](const attention::Loops& loops, Bits& bits) {
    constexpr int64_t kLanes = attention::kCellWidth;
    BallChunk weights;
    weights.fill(bits, 0, 20);
    alignas(64) std::array<double, kChunk * kLanes> lines;
    for (double& x : lines) x = static_cast<float>(scattered(bits, 0, 20));
    attention::ListedWeights listed{{}, kChunk, 0};
    for (int64_t j = 0; j < kChunk; ++j) {
      listed.terms[j] = {{weights.high[j], weights.low[j], 0x1p-52 * std::abs(weights.low[j])},
                         &lines[j * kLanes]};
    }
    const double* center = bits.next() % 2 == 0 ? lines.data() : nullptr;
    attention::CellSums sums;
    loops.add_weighted(listed, 0, 0xFF, center, sums);
    for (int64_t lane = 0; lane < kLanes; ++lane) {
      Ball exact;
      for (int64_t j = 0; j < kChunk; ++j) {
        exact += weights.center(j) *
                 (Ball(lines[j * kLanes + lane]) - (center == nullptr ? 0 : center[lane]));
      }
      expect_tight(Ball(sums.high[lane]) + sums.low[lane], sums.radius[lane], exact, 0x1p-92);
    }
  });
}

}  // namespace
}  // namespace halfulp::test
