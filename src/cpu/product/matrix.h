#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "cpu/function_ref.h"
#include "cpu/product/block.h"
#include "cpu/product/kernels.h"
#include "cpu/product/workspace.h"

namespace halfulp::cpu {

// One factor of a contraction, seen as lines by terms. Reading a part of it gives a strip, which is
// the array's own memory where that is possible, and otherwise a gathered copy. So a convolution's
// patches only ever exist a strip at a time.
class Matrix {
 public:
  // An offset, then the coordinates.
  using Side = Loop<1 + Contraction::kCoordinates>;

  Matrix(const Contraction& product, size_t factor, const Axes& lines, const Axes& terms);

  // Whether strips are quicker to read along the terms than along the lines. This sets the
  // direction of all the strips, unless the owner chooses another.
  bool is_along_terms;

  // Whether a strip of any size needs no copy.
  [[nodiscard]] bool is_plain() const;

  // A copy goes into `memory`.
  Strip read(const Point& origin, Range lines, Range terms, Scratch& memory) const;
  // The same, but the strip runs along the terms, even if that takes a transposition.
  Strip read_lines(const Point& origin, Range lines, Range terms, Scratch& memory) const;
  // Calls visit(strip, its first term) for strips that cover all the terms. They are the array's
  // own runs where those are long, and then a strip of padding has no data.
  void for_each_strip(const Point& origin, Range lines,
                      FunctionRef<void(const Strip&, int64_t)> visit) const;

 private:
  template <class T>
  void gather(const Side::Offsets& origin, const Side& along, Range run_range, const Side& across,
              Range across_range, T* to, Scratch& scratch) const;

  const void* data_;
  int width_;
  size_t factor_;
  bool has_coordinates_ = false;
  std::array<int64_t, Contraction::kCoordinates> extents_;
  Side lines_;
  Side terms_;
};

// Copies a block of the addend into rows of this stride, and such rows into the result.
void load_addends(const Contraction& product, const Block& block, void* to, int64_t stride);
void store_results(const Contraction& product, const Block& block, const void* from,
                   int64_t stride);

}  // namespace halfulp::cpu
