#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <memory>
#include <random>
#include <span>
#include <vector>

#include "core/layout.h"
#include "halfulp/array.h"
#include "numeric/integer.h"

namespace halfulp::test {

// A dense array with one end against a page that faults, so that a stray access ends the test.
class Array {
 public:
  Array(DType dtype, const Dims& shape, const Dims& strides, bool guard_the_start = false)
      : size_(element_count(shape) * size_of(dtype)) {
    const int64_t page = sysconf(_SC_PAGESIZE);
    const int64_t usable = round_up(size_, page);
    const auto unmap = [=](void* memory) { munmap(memory, usable + 2 * page); };
    mapping_.reset(mmap(nullptr, usable + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0),
                   unmap);
    uint8_t* start = static_cast<uint8_t*>(mapping_.get()) + page;
    mprotect(start, usable, PROT_READ | PROT_WRITE);
    view_ = {guard_the_start ? start : start + usable - size_, dtype, shape, strides};
  }

  Array(DType dtype, const Dims& shape) : Array(dtype, shape, contiguous_strides(shape)) {}

  template <class T>
  Array(DType dtype, const Dims& shape, const std::vector<T>& values) : Array(dtype, shape) {
    std::ranges::copy(values, elements<T>().begin());
  }

  operator View() const { return view_; }
  operator ConstView() const { return view_; }
  [[nodiscard]] const View& view() const { return view_; }

  template <class T>
  [[nodiscard]] std::span<T> elements() const {
    return {static_cast<T*>(view_.data), size_ / sizeof(T)};
  }

  // In memory order.
  template <class T>
  [[nodiscard]] std::vector<T> values() const {
    return {elements<T>().begin(), elements<T>().end()};
  }

 private:
  int64_t size_;
  std::shared_ptr<void> mapping_;
  View view_;
};

class Random {
 public:
  explicit Random(uint64_t seed) : engine_(seed) {}

  int64_t below(int64_t limit) { return static_cast<int64_t>(engine_() % limit); }
  int64_t pick(std::initializer_list<int64_t> choices) {
    return choices.begin()[below(std::ssize(choices))];
  }

  Dims shape(int64_t rank, int64_t most_elements) {
    Dims shape;
    for (int axis = 0; axis < rank; ++axis)
      shape.push_back(pick({1, 2, 3, 7, 16, 33, 64, 90, 301}));
    while (element_count(shape) > most_elements) {
      int64_t& length = shape[static_cast<int>(below(rank))];
      length = (length + 1) / 2;
    }
    return shape;
  }

  // In a random order of axes, and full of bits that hurt.
  Array array(DType dtype, const Dims& shape) {
    std::vector<int> order(shape.size());
    for (int axis = 0; axis < shape.size(); ++axis) order[axis] = axis;
    const int64_t layout = below(3);
    if (layout == 1 && order.size() > 1)
      std::rotate(order.begin() + 1, order.begin() + 2, order.end());
    if (layout == 2) std::ranges::shuffle(order, engine_);
    Dims strides = shape;
    int64_t stride = 1;
    for (auto axis = order.rbegin(); axis != order.rend(); stride *= shape[*axis++])
      strides[*axis] = stride;

    Array array(dtype, shape, strides, below(2) == 0);
    if (size_of(dtype) == 1) {
      const int64_t density = pick({0, 3, 50, 100});
      for (uint8_t& byte : array.elements<uint8_t>())
        byte = below(100) < density ? 1 + below(255) : 0;
    } else {
      // Any bits; a few binades; or few values, which tie and cancel.
      const auto varying = static_cast<uint16_t>(pick({0xFFFF, 0x87FF, 0x8FFF, 0xC001, 0x8001}));
      for (uint16_t& half : array.elements<uint16_t>())
        half = (engine_() & varying) | (0x3800 & ~varying);
    }
    return array;
  }

 private:
  std::mt19937_64 engine_;
};

}  // namespace halfulp::test
