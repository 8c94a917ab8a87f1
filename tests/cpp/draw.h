#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <span>

#include "arrays.h"

namespace halfulp::test {

// SplitMix64. The standard library's distributions differ between its implementations.
struct Bits {
  uint64_t state;

  uint64_t next() {
    uint64_t z = state += 0x9E3779B97F4A7C15;
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9;
    z = (z ^ z >> 27) * 0x94D049BB133111EB;
    return z ^ z >> 31;
  }
};

// The choices that make up a test. They come from a seed, or from a fuzzer's bytes, and then zeros.
// Every compiler must make them in one order, so no expression may hold two, except a braced list.
class Draw {
 public:
  explicit Draw(uint64_t seed) : bits_(Bits{seed}) {}
  explicit Draw(std::span<const uint8_t> script) : script_(script) {}

  int64_t below(int64_t limit);
  bool one_in(int64_t cases) { return below(cases) == cases - 1; }
  template <class T = int64_t>
  T pick(std::initializer_list<std::type_identity_t<T>> choices) {
    return choices.begin()[below(std::ssize(choices))];
  }

  Dims shape(int64_t rank, int64_t most_elements);

  // Sets the order of axes that most of the next arrays share, as those of a real call do.
  void choose_layout() { layout_ = below(kLayouts); }

  // Dense, in some order of axes.
  Array result(DType dtype, const Dims& shape);
  // Read-only, with any strides, and full of bits that hurt.
  Array input(DType dtype, const Dims& shape);

  // Sets the kind of values that most of the next factors share.
  void choose_factors() { factors_ = below(kKindsOfFactors); }
  // An input of a product. Its long sums stay finite, and tie or cancel, far more often.
  Array factor(DType dtype, const Dims& shape);

 private:
  static constexpr int kLayouts = 16;
  static constexpr int kKindsOfFactors = 7;

  Dims strides(const Dims& shape, bool dense);
  void fill(const Array& array);

  std::optional<Bits> bits_;
  std::span<const uint8_t> script_;
  int64_t layout_ = 0;
  int64_t factors_ = 0;
};

}  // namespace halfulp::test
