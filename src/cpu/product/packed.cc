#include <algorithm>

#include "cpu/float_mode.h"
#include "cpu/product/matrix.h"
#include "cpu/product/method.h"

// For each step, a block's rows are packed for the second cache. Its columns are packed a group at
// a time, just before they are used, so the widened weights never travel further than that.
namespace halfulp::cpu {
namespace {

// A tile's columns, for one step, take this much of the first cache, which has at least 32 KiB.
constexpr int64_t kColumnBytes = 18 << 10;
// A block's rows, for one step, take this much of the second, which has at least 512 KiB.
constexpr int64_t kRowBytes = 288 << 10;
// Packing an element costs about as much as four products, so a block is some hundreds each way.
constexpr int64_t kMostRows = 192;
constexpr int64_t kMostColumns = 384;
// A group spans whole cache lines of b even when its columns are adjacent in memory.
constexpr int64_t kColumnsInGroup = 96;

class Packed final : public GridMethod {
 public:
  Packed(const Contraction& product, const ProductKernels& kernels, const Partition& terms)
      : GridMethod(product,
                   Partition::of(product.rows.size(), Sums::kPadding,
                                 std::min(kMostRows, kRowBytes / 8 / terms.longest())),
                   Partition::of(product.columns.size(), 24, kMostColumns), terms),
        kernels_(kernels),
        a_(product, Contraction::kA, product.rows, product.terms),
        b_(product, Contraction::kB, product.columns, product.terms) {
    depth = terms.longest() + steps;
  }

  void sum(const Block& block, Range steps, const Sums& sums) const override {
    Workspace& workspace = Workspace::of_this_thread();
    const int64_t rows = block.rows.size();
    const int64_t group =
        b_.is_along_terms && b_.is_plain() ? kernels_.tile_columns : kColumnsInGroup;
    double* a = workspace.wide_a.reserve<double>(round_up(rows, Sums::kPadding) * terms_.longest());
    double* b = workspace.wide_b.reserve<double>(group * terms_.longest());
    for (int64_t step = steps.begin; step < steps.end; ++step) {
      const Range terms = terms_[step];
      pack(a_.read(block.origin, block.rows, terms, workspace), a, sums.row_squares);
      for (int64_t done = 0; done < block.columns.size(); done += group) {
        const int64_t first = block.columns.begin + done;
        const Range columns{first, std::min(first + group, block.columns.end)};
        pack(b_.read(block.origin, columns, terms, workspace), b, sums.column_squares + done);
        kernels_.multiply(a, rows, b, columns.size(), terms.size(), sums.values + done, sums.stride,
                          step > steps.begin);
      }
    }
  }

 private:
  void pack(const Strip& strip, double* panels, double* squares) const {
    const IgnoreRoundings of_the_squares;
    kernels_.pack(strip, panels, squares);
  }

  const ProductKernels& kernels_;
  Matrix a_;
  Matrix b_;
};

}  // namespace

void with_packed_method(const Contraction& product, const ProductKernels& kernels, UseMethod use) {
  const int64_t longest_step = std::max<int64_t>(kColumnBytes / 8 / kernels.tile_columns, 128);
  use(Packed(product, kernels,
             Partition::of(product.terms.size(), 2 * kernels.lanes, longest_step)));
}

}  // namespace halfulp::cpu
