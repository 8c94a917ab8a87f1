#include "cpu/product/listed.h"

#include <algorithm>
#include <cstddef>

namespace halfulp::cpu {
namespace {

// A block's columns, for one step, stay in L2 while the rows pick from them.
constexpr int64_t kElementsInStep = 160 << 10;
constexpr int64_t kLongestStep = 1024;

}  // namespace

ListedDots::ListedDots(const Contraction& product, const ProductKernels& kernels,
                       const Block& block, std::span<const int32_t> positions, int64_t stride)
    : kernels_(kernels),
      block_(block),
      positions_(positions),
      stride_(stride),
      width_(size_of(product.dtype)),
      terms_(Partition::of(product.terms.size(), 64,
                           std::min(kElementsInStep / stride, kLongestStep))),
      a_(product, Contraction::kA, product.rows, product.terms),
      b_(product, Contraction::kB, product.columns, product.terms) {
  steps = terms_.parts;
  depth = terms_.longest() + steps;
}

void ListedDots::sum(Range some_steps, double* sums) const {
  Workspace& workspace = Workspace::of_this_thread();
  auto* row = workspace.wide_row.reserve<double>(terms_.longest());
  const int64_t count = std::ssize(positions_);
  std::fill_n(sums, count, 0);
  for (int64_t step = some_steps.begin; step < some_steps.end; ++step) {
    const Range terms = terms_[step];
    const Strip a = a_.read_lines(block_.origin, block_.rows, terms, workspace.wide_a);
    const Strip b = b_.read_lines(block_.origin, block_.columns, terms, workspace.wide_b);
    for (int64_t first = 0, end = 0; first < count; first = end) {
      const int64_t line = positions_[first] / stride_;
      while (end < count && positions_[end] < (line + 1) * stride_) ++end;
      kernels_.add_row_dots({static_cast<const std::byte*>(a.data) + line * a.stride * width_, b,
                             end - first, sums + first, row, &positions_[first], line * stride_});
    }
  }
}

}  // namespace halfulp::cpu
