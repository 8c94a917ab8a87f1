#pragma once

#include <cstdint>

#include "core/contraction.h"
#include "numeric/integer.h"

namespace halfulp::cpu {

using Axes = Contraction::Axes;
using Point = Contraction::Point;

inline Point operator+(Point a, const Point& b) {
  for (size_t i = 0; i < a.size(); ++i) a[i] += b[i];
  return a;
}

// The results that a thread sums and rounds together. The ranges count points of the axes, in
// row-major order.
struct Block {
  Point origin;
  const Axes& row_axes;
  Range rows;
  const Axes& column_axes;
  Range columns;
};

// A block's sums in doubles, row by row. Rows and columns are padded, so that kernels can write
// whole tiles. The padding's columns hold sums too, of zeros or of a real column.
struct Sums {
  static constexpr int64_t kPadding = 16;

  double* values;
  int64_t stride;
  // The sum of the squares of each row of a and each column of b, if the method measures them.
  double* row_squares;
  double* column_squares;
};

}  // namespace halfulp::cpu
