#pragma once

#include <cstdint>
#include <span>

#include "cpu/product/kernels.h"
#include "cpu/product/matrix.h"
#include "cpu/product/method.h"

namespace halfulp::cpu {

// Sums a few results of a block again in doubles, each as a dot product of its own.
class ListedDots {
 public:
  // The positions are in ascending order, and each is row * stride + column.
  ListedDots(const Contraction& product, const ProductKernels& kernels, const Block& block,
             std::span<const int32_t> positions, int64_t stride);

  int64_t steps;
  int64_t depth;  // The most additions that a product goes through.

  // Sets one sum for each position to that of some steps, in the current mode.
  void sum(Range some_steps, double* sums) const;

 private:
  const ProductKernels& kernels_;
  const Block& block_;
  std::span<const int32_t> positions_;
  int64_t stride_;
  int width_;
  Partition terms_;
  Matrix a_;
  Matrix b_;
};

}  // namespace halfulp::cpu
