#include "ops/cast/simd.h"

#include <type_traits>

#include "cpu/simd/half.h"
#include "cpu/simd/vector.h"

HALFULP_BEGIN_SIMD
namespace {

template <class F>
using Element = std::conditional_t<Half<F>, uint16_t,
                                   std::conditional_t<std::is_same_v<F, Float32>, float, double>>;

template <class F>
HWY_INLINE Widened load_as_floats(const Element<F>* from) {
  if constexpr (Half<F>) {
    return load_widened<F, Order::kMemory>(from);
  } else if constexpr (std::is_same_v<F, Float32>) {
    return {hn::LoadU(kF32, from), hn::LoadU(kF32, from + kLanes / 2)};
  } else {
    const auto quarter = [&](int i) HALFULP_INLINE {
      return round_to_odd(hn::LoadU(kF64, from + i * kLanes / 4));
    };
    return {to_floats(quarter(0), quarter(1)), to_floats(quarter(2), quarter(3))};
  }
}

template <class F>
HWY_INLINE void store_floats(Widened x, Element<F>* to) {
  // The canonical NaN converts to the canonical NaN.
  const Floats nan = hn::BitCast(kF32, hn::Set(kU32, Float32::kNaN));
  for (Floats& part : x) part = hn::IfThenElse(hn::IsNaN(part), nan, part);
  if constexpr (Half<F>) {
    store(narrow<F, Order::kMemory>(x), to);
  } else if constexpr (std::is_same_v<F, Float32>) {
    for (int i = 0; i < 2; ++i) hn::StoreU(x[i], kF32, to + i * kLanes / 2);
  } else {
    for (int i = 0; i < 4; ++i) hn::StoreU(to_doubles(x[i / 2])[i % 2], kF64, to + i * kLanes / 4);
  }
}

template <class From, class To>
void cast_run(const void* from, void* to, int64_t count) {
  map_vectors(
      count,
      [](Element<To>* out, const Element<From>* in)
          HALFULP_INLINE { store_floats<To>(load_as_floats<From>(in), out); },
      static_cast<Element<To>*>(to), static_cast<const Element<From>*>(from));
}

template <class F>
constexpr CastKernels kKernels{
    {cast_run<F, Float16>, cast_run<F, BFloat16>, cast_run<F, Float32>, cast_run<F, Float64>},
    {cast_run<Float16, F>, cast_run<BFloat16, F>, cast_run<Float32, F>, cast_run<Float64, F>}};

}  // namespace

const CastKernels& cast_kernels(DType dtype) {
  return dtype == DType::kFloat16 ? kKernels<Float16> : kKernels<BFloat16>;
}

HALFULP_END_SIMD
