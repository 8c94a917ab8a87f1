#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>

// Marks a function that runs on both the CPU and a CUDA device.
#ifdef __CUDACC__
#define HALFULP_PORTABLE __host__ __device__
#else
#define HALFULP_PORTABLE
#endif

// The few parts of the standard library that such functions need. nvcc's --expt-relaxed-constexpr
// would let them call the real ones, but miscompiles some without a word: with it,
// std::countl_zero is always 64.
namespace halfulp::portable {

template <class T>
HALFULP_PORTABLE constexpr T min(T a, T b) {
  return b < a ? b : a;
}
template <class T>
HALFULP_PORTABLE constexpr T max(T a, T b) {
  return a < b ? b : a;
}
template <class T>
HALFULP_PORTABLE constexpr T clamp(T x, T least, T most) {
  return portable::min(portable::max(x, least), most);
}

template <class To, class From>
HALFULP_PORTABLE constexpr To bit_cast(From from) {
  return __builtin_bit_cast(To, from);
}

HALFULP_PORTABLE constexpr int countl_zero(uint64_t x) {
#ifdef __CUDA_ARCH__
  if (!__builtin_is_constant_evaluated()) return __clzll(static_cast<int64_t>(x));
  int zeros = 64;
  for (; x != 0; x >>= 1) --zeros;
  return zeros;
#else
  return std::countl_zero(x);
#endif
}

template <class T, size_t kSize>
struct Array {
  T items[kSize];

  HALFULP_PORTABLE static constexpr size_t size() { return kSize; }
  HALFULP_PORTABLE constexpr T& operator[](size_t i) { return items[i]; }
  HALFULP_PORTABLE constexpr const T& operator[](size_t i) const { return items[i]; }
  HALFULP_PORTABLE constexpr T* begin() { return items; }
  HALFULP_PORTABLE constexpr T* end() { return items + kSize; }
  [[nodiscard]] HALFULP_PORTABLE constexpr const T* begin() const { return items; }
  [[nodiscard]] HALFULP_PORTABLE constexpr const T* end() const { return items + kSize; }
};

template <class T>
class Span {
 public:
  Span() = default;
  HALFULP_PORTABLE constexpr Span(T* data, size_t size) : data_(data), size_(size) {}
  template <class U, size_t kSize>
  HALFULP_PORTABLE constexpr Span(Array<U, kSize>& array) : Span(array.items, kSize) {}
  template <class U, size_t kSize>
  HALFULP_PORTABLE constexpr Span(const Array<U, kSize>& array) : Span(array.items, kSize) {}
  // From the standard containers, on the CPU.
  template <class Container>
  requires requires(Container c) { c.data(); }
  constexpr Span(Container&& container)  // NOLINT(bugprone-forwarding-reference-overload)
      : Span(container.data(), container.size()) {}

  [[nodiscard]] HALFULP_PORTABLE constexpr size_t size() const { return size_; }
  HALFULP_PORTABLE constexpr T& operator[](size_t i) const { return data_[i]; }
  [[nodiscard]] HALFULP_PORTABLE constexpr T* begin() const { return data_; }
  [[nodiscard]] HALFULP_PORTABLE constexpr T* end() const { return data_ + size_; }

 private:
  T* data_ = nullptr;
  size_t size_ = 0;
};

}  // namespace halfulp::portable
