#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "halfulp/array.h"

namespace halfulp::test {

// An array with one end against a page that faults, so that a stray access ends the test.
// AddressSanitizer watches the other end. Copies share the memory.
class Array {
 public:
  Array(DType dtype, const Dims& shape, const Dims& strides, bool guard_the_start = false);
  Array(DType dtype, const Dims& shape) : Array(dtype, shape, contiguous_strides(shape)) {}

  template <class T>
  Array(DType dtype, const Dims& shape, const std::vector<T>& values) : Array(dtype, shape) {
    std::ranges::copy(values, memory<T>().begin());
  }

  operator View() const { return view_; }
  operator ConstView() const { return view_; }
  [[nodiscard]] const View& view() const { return view_; }

  // From the lowest element to the highest, with any gaps.
  template <class T = uint8_t>
  [[nodiscard]] std::span<T> memory() const {
    return {reinterpret_cast<T*>(bytes_.data()), bytes_.size() / sizeof(T)};
  }

  template <class T>
  [[nodiscard]] std::vector<T> values() const {
    return {memory<T>().begin(), memory<T>().end()};
  }

  // The same elements in new memory.
  [[nodiscard]] Array with_strides(const Dims& strides) const;

  // A write then faults.
  void freeze() const;

 private:
  struct Mapping;

  std::shared_ptr<Mapping> mapping_;
  std::span<uint8_t> bytes_;
  View view_;
};

// Of two arrays with the same strides.
bool have_same_bits(const Array& a, const Array& b);

}  // namespace halfulp::test
