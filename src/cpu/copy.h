#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <utility>

#include "core/loop.h"
#include "cpu/target.h"

namespace halfulp::cpu {

template <class T>
void copy_line(T* to, int64_t to_step, const T* from, int64_t from_step, int64_t count) {
  if (to_step == 1 && from_step == 1) {
    std::memcpy(to, from, count * sizeof(T));
  } else if (to_step == 1 && from_step == 0 && *from == 0) {
    std::memset(to, 0, count * sizeof(T));
  } else if (to_step == 1 && from_step == 0) {
    std::fill_n(to, count, T{*from});
  } else if (to_step == 1 && from_step == 2) {  // A constant step lets the compiler vectorise.
    for (int64_t i = 0; i < count; ++i) to[i] = from[2 * i];
  } else {
    for (int64_t i = 0; i < count; ++i) to[i * to_step] = from[i * from_step];
  }
}

// Operand 0 is the destination, and operand 1 the source.
using CopyLoop = Loop<2>;

// Copies elements of `width` bytes between any two layouts, on this thread.
void copy(CopyLoop loop, void* to, const void* from, int width);

// The same on all threads.
void parallel_copy(CopyLoop loop, void* to, const void* from, int width);

// The copy from one operand of a loop into a buffer that is contiguous in the loop's order.
template <size_t kOperands>
CopyLoop packing(const Loop<kOperands>& loop, size_t operand) {
  CopyLoop result;
  int64_t stride = loop.size();
  for (int axis = 0; axis < loop.rank(); ++axis) {
    stride /= loop[axis].length;
    result.push_back({loop[axis].length, {stride, loop[axis].stride[operand]}});
  }
  return result;
}

// The copy in the other direction.
inline CopyLoop reversed(CopyLoop loop) {
  for (int axis = 0; axis < loop.rank(); ++axis)
    std::swap(loop[axis].stride[0], loop[axis].stride[1]);
  return loop;
}

struct CopyKernels {
  // Of both sides of a transposition, and of a row.
  static constexpr int64_t kShortest = 8;

  // Rows that are contiguous in the destination, and contiguous or one value in the source.
  void (*copy_rows)(const uint16_t* from, uint16_t* to, const CopyLoop::Axis& rows,
                    const CopyLoop::Axis& row);

  // to[column * to_stride + row] = from[row * from_stride + column]
  void (*transpose)(const uint16_t* from, int64_t from_stride, uint16_t* to, int64_t to_stride,
                    int64_t rows, int64_t columns);
};

HALFULP_SIMD_TABLE(CopyKernels, copy_kernels)

}  // namespace halfulp::cpu
