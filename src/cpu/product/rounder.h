#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "cpu/float_mode.h"
#include "cpu/product/block.h"
#include "cpu/product/kernels.h"
#include "cpu/product/workspace.h"

namespace halfulp::cpu {

// Turns bounds on a block's sums into its results, and keeps the list of those still undecided.
// tiers.cc says where the bounds come from.
class Rounder {
 public:
  // The stride is that of the block's sums.
  Rounder(const Contraction& product, const ProductKernels& kernels, const Block& block,
          int64_t stride);

  // The way to round the sums, for a bound on the results in this direction.
  [[nodiscard]] Direction for_sums(Direction direction) const;

  // Applies alpha, beta and the addend to all the sums, or to a list with one sum for each
  // undecided result. Each returns whether that was exact.
  bool scale_all(Direction direction, double* sums) const;
  bool scale_listed(double* sums) const;

  // These round all the results. `lower` is null if the upper bounds are exact.
  void round_between(const double* upper, const double* lower);
  // The sums' squares have become norms, and a sum errs by less than `error` times their product.
  void round_by_norms(const Sums& upper, double error);

  // Rounds the undecided results again, from their listed upper bounds, and in the same way.
  void round_listed(const double* upper, const Sums& norms, double error);

  // Positions are row * stride + column, in ascending order.
  [[nodiscard]] std::span<const int32_t> undecided() const { return {undecided_, count_}; }

  void store() const;

 private:
  void drop_padding();

  const Contraction& product_;
  const ProductKernels& kernels_;
  const Block& block_;
  Workspace& workspace_ = Workspace::of_this_thread();
  int width_;
  int64_t rows_;
  int64_t stride_;
  int64_t size_;  // How many values are rounded. Those after the last row are zeros.
  std::byte* addends_ = nullptr;
  std::byte* results_;
  int32_t* undecided_;
  size_t count_ = 0;
};

}  // namespace halfulp::cpu
