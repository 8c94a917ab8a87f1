#include <algorithm>
#include <array>

#include "cpu/float_mode.h"
#include "cpu/product/matrix.h"
#include "cpu/product/method.h"

// For each step, a block's rows are packed for L2. Its columns are packed a group at
// a time, just before they are used, so the widened weights never travel further than that.
namespace halfulp::cpu {
namespace {

// A tile's columns, for one step, take this much of L1, which has at least 32 KiB.
constexpr int64_t kColumnBytes = 18 << 10;
// Shorter steps would spend too long on the sums, and longer ones would loosen the bounds.
constexpr int64_t kShortestStep = 128;
constexpr int64_t kLongestStep = 192;
// Estimates pay for sums of these lengths. With more terms, too many results stay undecided.
constexpr Range kEstimatedTerms{64, 16384};
// Packing an element costs about as much as four products, so a block is some hundreds each way.
// Its rows, for one step, take 288 KiB of L2, which has at least 512.
constexpr int64_t kMostRows = 192;
constexpr int64_t kMostColumns = 384;
// A group spans whole cache lines of b even when its columns are adjacent in memory.
constexpr int64_t kColumnsInGroup = 96;

class Packed final : public GridMethod {
 public:
  Packed(const Contraction& product, const ProductKernels& kernels, const Partition& terms)
      : GridMethod(product, Partition::of(product.rows.size(), 8, kMostRows),
                   Partition::of(product.columns.size(), 2 * kernels.tile_columns, kMostColumns),
                   terms),
        kernels_(kernels),
        a_(product, Contraction::kA, product.rows, product.terms),
        b_(product, Contraction::kB, product.columns, product.terms) {
    depth = terms.longest() + steps;
    estimates = kernels.pack_floats != nullptr && kEstimatedTerms.contains(terms.length);
    if (estimates) weigh_terms();
  }

  void sum(const Block& block, Range steps, const Sums& sums) const override {
    multiply(block, steps, sums, kernels_.multiply,
             [&](const Strip& strip, double* panels, double* squares) {
               kernels_.pack(strip, panels, strip.terms * kernels_.lanes, squares);
             });
  }

  void estimate(const Block& block, Range steps, const Sums& sums) const override {
    multiply(block, steps, sums, kernels_.multiply_floats,
             [&](const Strip& strip, float* panels, double* squares) {
               kernels_.pack_floats(strip, weights_.data(), panels, squares);
             });
  }

 private:
  // The first addition of a sum is to zero, so it does not round.
  void weigh_terms() {
    constexpr int64_t kRun = ProductKernels::kFloatRun;
    const int64_t runs = ceil_div(terms_.longest(), kRun);
    for (int64_t term = 0; term < terms_.longest(); ++term) {
      weights_[term] = static_cast<float>(kRun - std::max<int64_t>(term % kRun, 1) + runs -
                                          std::max<int64_t>(term / kRun, 1));
    }
  }

  template <class T, class Pack>
  void multiply(const Block& block, Range steps, const Sums& sums,
                void (*kernel)(const T*, int64_t, const T*, int64_t, int64_t, double*, int64_t,
                               bool),
                const Pack& pack) const {
    Workspace& workspace = Workspace::of_this_thread();
    const int64_t rows = block.rows.size();
    const int64_t tile_columns = kernels_.tile_columns * (sizeof(T) == sizeof(float) ? 2 : 1);
    const int64_t group = b_.is_along_terms && b_.is_plain() ? tile_columns : kColumnsInGroup;
    T* a = workspace.wide_a.reserve<T>(round_up(rows, Sums::kPadding) * terms_.longest());
    T* b = workspace.wide_b.reserve<T>(group * terms_.longest());
    for (int64_t step = steps.begin; step < steps.end; ++step) {
      const Range terms = terms_[step];
      const auto pack_lines = [&](const Matrix& matrix, Range lines, T* panels, double* squares) {
        const IgnoreRoundings of_the_squares;
        pack(matrix.read(block.origin, lines, terms, workspace.gathered), panels, squares);
      };
      pack_lines(a_, block.rows, a, sums.row_squares);
      for (int64_t done = 0; done < block.columns.size(); done += group) {
        const int64_t first = block.columns.begin + done;
        const Range columns{first, std::min(first + group, block.columns.end)};
        pack_lines(b_, columns, b, sums.column_squares + done);
        kernel(a, rows, b, columns.size(), terms.size(), sums.values + done, sums.stride,
               step > steps.begin);
      }
    }
  }

  const ProductKernels& kernels_;
  Matrix a_;
  Matrix b_;
  std::array<float, kLongestStep> weights_;
};

}  // namespace

void with_packed_method(const Contraction& product, const ProductKernels& kernels, UseMethod use) {
  const int64_t longest_step =
      std::clamp(kColumnBytes / 8 / kernels.tile_columns, kShortestStep, kLongestStep);
  use(Packed(product, kernels,
             Partition::of(product.terms.size(), 4 * kernels.lanes, longest_step)));
}

}  // namespace halfulp::cpu
