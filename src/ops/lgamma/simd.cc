#include "ops/lgamma/simd.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "cpu/simd/half.h"
#include "cpu/simd/vector.h"
#include "cpu/slow_paths.h"
#include "ops/lgamma/tables.h"

HALFULP_BEGIN_SIMD
namespace {

// Loads and stores are what look-ups cost, so x is read in pairs.
HWY_INLINE std::array<uint32_t, 2> load_pair(const uint16_t* x) {
  static_assert(std::endian::native == std::endian::little);
  uint32_t pair = 0;
  std::memcpy(&pair, x, sizeof(pair));
  return {pair & 0xFFFF, pair >> 16};
}

void look_up(const uint16_t* table, const uint16_t* x, uint16_t* y, int64_t count) {
  const hn::FixedTag<uint16_t, 8> d;
  int64_t i = 0;
  for (; i + 8 <= count; i += 8) {
    prefetch_ahead(x + i, y + i);
    auto values = hn::Zero(d);
#pragma GCC unroll 4
    for (int lane = 0; lane < 8; lane += 2) {
      const auto [first, second] = load_pair(x + i + lane);
      values = hn::InsertLane(values, lane, table[first]);
      values = hn::InsertLane(values, lane + 1, table[second]);
    }
    hn::StoreU(values, d, y + i);
  }
  for (; i < count; ++i) y[i] = table[x[i]];
}

// Two roundings leave a float32 product less than 2 of its own ulps from the real one, or 3 of
// those below a power of two. So the real one rounds as both floats 3 steps away do, if they agree.
template <class F>
HWY_INLINE void gradients(const DigammaTable<F>& table, uint16_t* dx, const uint16_t* dy,
                          const uint16_t* x, const float* digammas) {
  const Widened factors = load_widened<F, Order::kMemory>(dy);
  Widened smaller;
  Widened larger;
  for (int i = 0; i < 2; ++i) {
    const Floats product = hn::Mul(factors[i], hn::LoadU(kF32, digammas + i * kLanes / 2));
    const auto size = hn::BitCast(kI32, hn::Abs(product));
    const auto steps = hn::Set(kI32, 3);
    const Floats less = hn::BitCast(kF32, hn::Sub(hn::Max(size, steps), steps));
    const auto most = hn::Set(kI32, Float32::kInfinity - 3);
    smaller[i] = hn::CopySignToAbs(less, product);
    // A NaN's two sides differ, for this one is infinite.
    larger[i] = hn::CopySignToAbs(hn::BitCast(kF32, hn::Add(hn::Min(size, most), steps)), product);
  }
  const Halves results = narrow<F, Order::kMemory>(smaller);
  store(results, dx);
  uint64_t open = lane_bits(kU16, hn::Ne(results, narrow<F, Order::kMemory>(larger)));
  if (HWY_LIKELY(open == 0)) return;
  count_slow_path(SlowPath::kDigamma, std::popcount(open));
  for (; open != 0; open &= open - 1) {
    const int lane = std::countr_zero(open);
    dx[lane] = table.gradient(dy[lane], x[lane]);
  }
}

template <class F>
void backward(const uint16_t* dy, const uint16_t* x, uint16_t* dx, int64_t count) {
  // Scalar look-ups beat gather instructions. Doing a batch first lets their stores drain.
  constexpr int64_t kLookUps = 512;
  const auto& table = DigammaTable<F>::get();
  alignas(64) std::array<float, kLookUps> digammas;
  for (int64_t done = 0; done < count; done += kLookUps) {
    const int64_t batch = std::min(kLookUps, count - done);
    constexpr int64_t kLine = 32;
    int64_t i = 0;
    for (; i + kLine <= batch; i += kLine) {
      prefetch_ahead(x + done + i, dy + done + i, dx + done + i);
#pragma GCC unroll 16
      for (int64_t j = i; j < i + kLine; j += 2) {
        const auto [first, second] = load_pair(x + done + j);
        digammas[j] = table.rough[first];
        digammas[j + 1] = table.rough[second];
      }
    }
    for (; i < batch; ++i) digammas[i] = table.rough[x[done + i]];
    map_vectors(
        batch, [&](auto*... lanes) HALFULP_INLINE { gradients<F>(table, lanes...); }, dx + done,
        dy + done, x + done, digammas.data());
  }
}

template <class F>
constexpr LgammaKernels kKernels{look_up, backward<F>};

}  // namespace

const LgammaKernels& lgamma_kernels(DType dtype) {
  return dtype == DType::kFloat16 ? kKernels<Float16> : kKernels<BFloat16>;
}

HALFULP_END_SIMD
