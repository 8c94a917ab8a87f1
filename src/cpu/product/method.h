#pragma once

#include <cstdint>
#include <optional>

#include "cpu/function_ref.h"
#include "cpu/product/block.h"
#include "cpu/product/kernels.h"

namespace halfulp::cpu {

// A way to add up a contraction's products in doubles. It cuts the results into blocks, and each
// block's terms into steps. Any thread may sum any steps of any block.
class Method {
 public:
  Method(const Method&) = delete;
  Method& operator=(const Method&) = delete;

  int64_t blocks = 1;
  int64_t steps = 1;
  // Set by a method that measures squares: the most additions that a product goes through.
  std::optional<int64_t> depth;
  // Whether `estimate` may be called, and is likely to save time.
  bool estimates = false;

  virtual void visit_block(int64_t index, FunctionRef<void(const Block&)> visit) const = 0;

  // Sets the sums to those of some steps. It rounds in the current mode, and never negates a sum,
  // so that a directed mode gives bounds. It adds to the squares, if it measures them.
  virtual void sum(const Block& block, Range steps, const Sums& sums) const = 0;

  // The same in float32. Each square counts once for each float32 addition that its term goes
  // through, and at least once. Any other arithmetic on floating-point numbers in either function
  // would only make exact sums look inexact.
  virtual void estimate(const Block& /*block*/, Range /*steps*/, const Sums& /*sums*/) const {}

 protected:
  Method() = default;
  ~Method() = default;
};

// These make a method for a contraction, and pass it to `use`.
using UseMethod = FunctionRef<void(const Method&)>;

// Packs both factors, and multiplies them in tiles of registers.
void with_packed_method(const Contraction& product, const ProductKernels& kernels, UseMethod use);
// For a few rows. It reads b once and does not pack it.
void with_thin_method(const Contraction& product, const ProductKernels& kernels, UseMethod use);
// For a batch of small or narrow products, which it puts side by side in the lanes of a vector.
void with_lanewise_method(const Contraction& product, const ProductKernels& kernels, UseMethod use);

// The cost of a whole contraction, as parallel_for counts it.
int64_t cost_of(const Contraction& product);

// A length, cut into parts of nearly the same size. Each but the last is a multiple of `unit`.
struct Partition {
  int64_t length = 1;
  int64_t unit = 1;
  int64_t parts = 1;

  static Partition of(int64_t length, int64_t unit, int64_t longest) {
    return {length, unit, ceil_div(length, longest / unit * unit)};
  }

  [[nodiscard]] int64_t units() const { return ceil_div(length, unit); }
  [[nodiscard]] int64_t longest() const { return ceil_div(units(), parts) * unit; }

  Range operator[](int64_t part) const {
    if (parts == 1) return {0, length};
    const auto edge = [&](int64_t i) {
      return i * (units() / parts) * unit + std::min(i, units() % parts) * unit;
    };
    return {edge(part), std::min(edge(part + 1), length)};
  }
};

// The blocks of a method that cuts the rows and the columns of each product in the batch.
class GridMethod : public Method {
 public:
  void visit_block(int64_t index, FunctionRef<void(const Block&)> visit) const final;

 protected:
  // Cuts the results further, if that is the best way to give each thread an equal share.
  GridMethod(const Contraction& product, Partition rows, Partition columns, Partition terms);
  ~GridMethod() = default;

  const Contraction& product_;
  Partition rows_;
  Partition columns_;
  Partition terms_;
};

}  // namespace halfulp::cpu
