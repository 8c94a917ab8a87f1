#include "ops/isclose/simd.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cfloat>

#include "cpu/simd/half.h"
#include "cpu/simd/vector.h"
#include "cpu/slow_paths.h"
#include "ops/isclose/element.h"

HALFULP_BEGIN_SIMD
namespace {

// Writes bit i as the bool at i.
HWY_INLINE void store_bools(uint64_t bits, uint8_t* to) {
  const hn::Rebind<uint8_t, hn::ScalableTag<uint16_t>> bytes;
  const auto mask = hn::LoadMaskBits(bytes, reinterpret_cast<const uint8_t*>(&bits));
  hn::StoreU(hn::IfThenElseZero(mask, hn::Set(bytes, 1)), bytes, to);
}

// Settles the lanes that float32 left open, and returns those that are close.
template <class F>
HWY_NOINLINE uint64_t settle(uint64_t open, const uint16_t* x, const uint16_t* y,
                             const CloseOptions& options) {
  const Halves a = load(x);
  const Halves b = load(y);
  const Keys size_a = magnitude<F>(a);
  const Keys size_b = magnitude<F>(b);
  const Mask both_nan = hn::And(is_nan<F>(a), is_nan<F>(b));
  const Mask both_zero = hn::Eq(as_bits(hn::Or(size_a, size_b)), hn::Zero(kU16));
  const uint64_t equal = lane_bits(kU16, hn::AndNot(both_nan, hn::Or(hn::Eq(a, b), both_zero)));
  const Mask finite = greater(as_signed(splat(F::kInfinity)), hn::Max(size_a, size_b));
  uint64_t close = equal | (options.equal_nan ? lane_bits(kU16, both_nan) : 0);
  open &= lane_bits(kU16, finite) & ~equal;
  if (open != 0) count_slow_path(SlowPath::kIsClose, std::popcount(open));
  for (; open != 0; open &= open - 1) {
    const int lane = std::countr_zero(open);
    close |= uint64_t{is_close(to_double<F>(x[lane]), to_double<F>(y[lane]), options)} << lane;
  }
  return close;
}

// In float32 the difference is off by one rounding and the tolerance by three, so a margin of
// 2^-20 covers them and the definition's own roundings. FLT_MIN covers underflow: even an rtol that
// is lost to it moves the tolerance by only 2^-150 |y|, where unequal values differ by 2^-12 |y|.
struct Tolerance {
  Floats relative;
  Floats absolute;

  // A little less than the real one if `side` is -1, and a little more if it is 1.
  HWY_INLINE Tolerance(const CloseOptions& options, double side)
      : relative(hn::Set(kF32, static_cast<float>(options.rtol * (1 + side * 0x1p-20)))),
        absolute(hn::Set(
            kF32, static_cast<float>(options.atol * (1 + side * 0x1p-20) + side * FLT_MIN))) {}

  [[nodiscard]] HWY_INLINE Floats at(Floats y) const {
    return hn::MulAdd(hn::Abs(y), relative, absolute);
  }
};

template <class F>
bool surely_close(const uint16_t* x, const uint16_t* y, const CloseOptions& options,
                  int64_t count) {
  if (count < kLanes) return false;
  const Tolerance low(options, -1);
  auto within = hn::FirstN(kF32, kLanes);
  cover_with_vectors(count, [&](int64_t first) HALFULP_INLINE {
    prefetch_ahead(x + first, y + first);
    const Widened a = load_widened<F>(x + first);
    const Widened b = load_widened<F>(y + first);
    for (int i = 0; i < 2; ++i)
      within = hn::And(within, hn::Lt(hn::Abs(hn::Sub(a[i], b[i])), low.at(b[i])));
  });
  return hn::AllTrue(kF32, within);
}

template <class F>
void isclose_run(const uint16_t* x, const uint16_t* y, const CloseOptions& options, uint8_t* close,
                 int64_t count) {
  const Tolerance low(options, -1);
  const Tolerance high(options, 1);
  map_vectors(
      count,
      [&](uint8_t* out, const uint16_t* x_lanes, const uint16_t* y_lanes) HALFULP_INLINE {
        const Widened a = load_widened<F, Order::kMemory>(x_lanes);
        const Widened b = load_widened<F, Order::kMemory>(y_lanes);
        uint64_t within = 0;
        uint64_t beyond = 0;
        for (int i = 0; i < 2; ++i) {
          const Floats distance = hn::Abs(hn::Sub(a[i], b[i]));
          within |= lane_bits(kF32, hn::Lt(distance, low.at(b[i]))) << (i * kLanes / 2);
          beyond |= lane_bits(kF32, hn::Gt(distance, high.at(b[i]))) << (i * kLanes / 2);
        }
        const uint64_t open = (within | beyond) ^ ((uint64_t{1} << kLanes) - 1);
        if (HWY_UNLIKELY(open != 0)) within |= settle<F>(open, x_lanes, y_lanes, options);
        store_bools(within, out);
      },
      close, x, y);
}

template <class F>
void widen_halves(const uint16_t* from, int64_t count, double* to) {
  map_vectors(
      count,
      [](double* out, const uint16_t* in) HALFULP_INLINE {
        const Widened floats = load_widened<F, Order::kMemory>(in);
        for (int i = 0; i < 4; ++i)
          hn::StoreU(to_doubles(floats[i / 2])[i % 2], kF64, out + i * kLanes / 4);
      },
      to, from);
}

// Elements [first, first + count) as doubles, which are in `buffer` unless they are so already.
const double* as_doubles(const void* data, DType dtype, int64_t first, int64_t count,
                         double* buffer) {
  if (dtype == DType::kFloat64) return static_cast<const double*>(data) + first;
  if (dtype == DType::kFloat32) {
    map_vectors(
        count,
        [](double* out, const float* in) HALFULP_INLINE {
          for (int i = 0; i < kLanes; i += kLanes / 4)
            hn::StoreU(hn::PromoteTo(kF64, hn::LoadU(kHalfF32, in + i)), kF64, out + i);
        },
        buffer, static_cast<const float*>(data) + first);
  } else {
    const auto widen_all =
        dtype == DType::kFloat16 ? widen_halves<Float16> : widen_halves<BFloat16>;
    widen_all(static_cast<const uint16_t*>(data) + first, count, buffer);
  }
  return buffer;
}

// The definition itself. Only a difference that is not finite needs its special cases.
void compare_doubles(const double* x, const double* y, const CloseOptions& options, uint8_t* close,
                     int64_t count) {
  const Doubles relative = hn::Set(kF64, options.rtol);
  const Doubles absolute = hn::Set(kF64, options.atol);
  map_vectors(
      count,
      [&](uint8_t* out, const double* x_lanes, const double* y_lanes) HALFULP_INLINE {
        uint64_t within = 0;
        auto finite = hn::FirstN(kF64, kLanes);
        for (int i = 0; i < kLanes; i += kLanes / 4) {
          const Doubles b = hn::LoadU(kF64, y_lanes + i);
          const Doubles distance = hn::Abs(hn::Sub(hn::LoadU(kF64, x_lanes + i), b));
          const Doubles tolerance = hn::Add(absolute, hn::Mul(relative, hn::Abs(b)));
          within |= lane_bits(kF64, hn::Le(distance, tolerance)) << i;
          finite = hn::And(finite, hn::Le(distance, hn::Set(kF64, DBL_MAX)));
        }
        if (HWY_LIKELY(hn::AllTrue(kF64, finite))) return store_bools(within, out);
        for (int i = 0; i < kLanes; ++i) out[i] = is_close(x_lanes[i], y_lanes[i], options);
      },
      close, x, y);
}

void isclose_in_doubles(const void* x, DType x_dtype, const void* y, DType y_dtype,
                        const CloseOptions& options, uint8_t* close, int64_t count) {
  constexpr int64_t kBatch = 512;
  alignas(64) std::array<std::array<double, kBatch>, 2> buffers;
  for (int64_t done = 0; done < count; done += kBatch) {
    const int64_t batch = std::min(kBatch, count - done);
    compare_doubles(as_doubles(x, x_dtype, done, batch, buffers[0].data()),
                    as_doubles(y, y_dtype, done, batch, buffers[1].data()), options, close + done,
                    batch);
  }
}

template <class F>
constexpr CloseKernels kKernels{isclose_run<F>, surely_close<F>, isclose_in_doubles};

}  // namespace

const CloseKernels& close_kernels(DType dtype) {
  return dtype == DType::kFloat16 ? kKernels<Float16> : kKernels<BFloat16>;
}

HALFULP_END_SIMD
