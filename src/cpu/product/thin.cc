#include <algorithm>

#include "cpu/product/matrix.h"
#include "cpu/product/method.h"

// With a few rows, the time is that of reading b. The kernels widen it in registers.
namespace halfulp::cpu {
namespace {

// The rows' widened terms, or else their sums, are reused for every line of b that is read. So
// many of them fit the first cache.
constexpr int64_t kCachedDoubles = 2048;
// A gathered strip has about this many elements, so that it stays there too.
constexpr int64_t kGatheredElements = 4096;
// Shorter dot products would spend their time adding up their lanes.
constexpr int64_t kShortestDot = 32;

class Thin final : public GridMethod {
 public:
  Thin(const Contraction& product, const ProductKernels& kernels, const Matrix& b,
       const Partition& columns, const Partition& terms)
      : GridMethod(product, {product.rows.size(), ProductKernels::kMostThinRows}, columns, terms),
        kernels_(kernels),
        a_(product, Contraction::kA, product.rows, product.terms),
        b_(b) {
    a_.is_along_terms = true;
  }

  void sum(const Block& block, Range steps, const Sums& sums) const override {
    Workspace& workspace = Workspace::of_this_thread();
    const int64_t rows = block.rows.size();
    double* a = workspace.wide_a.reserve<double>(rows * terms_.longest());
    std::fill_n(sums.values, rows * sums.stride, 0);
    for (int64_t step = steps.begin; step < steps.end; ++step) {
      const Range terms = terms_[step];
      const Strip strip = a_.read(block.origin, block.rows, terms, workspace);
      const int64_t stride_in_bytes = strip.stride * size_of(product_.dtype);
      for (int64_t row = 0; row < rows; ++row) {
        kernels_.widen(static_cast<const std::byte*>(strip.data) + row * stride_in_bytes,
                       a + row * terms.size(), terms.size());
      }
      const int64_t group = b_.is_along_terms && !b_.is_plain()
                                ? round_up(kGatheredElements / terms.size(), 4)
                                : block.columns.size();
      for (int64_t done = 0; done < block.columns.size(); done += group) {
        const int64_t first = block.columns.begin + done;
        const Range columns{first, std::min(first + group, block.columns.end)};
        (b_.is_along_terms ? kernels_.add_dots : kernels_.add_multiples)(
            a, rows, b_.read(block.origin, columns, terms, workspace), sums.values + done,
            sums.stride);
      }
    }
  }

 private:
  const ProductKernels& kernels_;
  Matrix a_;
  const Matrix& b_;
};

}  // namespace

void with_thin_method(const Contraction& product, const ProductKernels& kernels, UseMethod use) {
  const int64_t columns = product.columns.size();
  const int64_t terms = product.terms.size();
  const int64_t cached = kCachedDoubles / product.rows.size();
  Matrix b(product, Contraction::kB, product.columns, product.terms);
  if (terms < kShortestDot && columns >= terms) b.is_along_terms = false;

  if (b.is_along_terms) {
    // A second pass over a block of this size finds b still in the second cache.
    const int64_t most_columns = std::clamp<int64_t>((128 << 10) / terms, 64, 1024);
    use(Thin(product, kernels, b, Partition::of(columns, Sums::kPadding, most_columns),
             Partition::of(terms, 16, b.is_plain() ? 2 * cached : cached)));
  } else {
    const Partition blocks = Partition::of(columns, 32, b.is_plain() ? cached : cached / 2);
    const int64_t step =
        b.is_plain() ? 256 : std::max<int64_t>(kGatheredElements / blocks.longest(), 8);
    use(Thin(product, kernels, b, blocks, Partition::of(terms, 4, step)));
  }
}

}  // namespace halfulp::cpu
