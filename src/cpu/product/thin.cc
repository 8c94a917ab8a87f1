#include <algorithm>

#include "cpu/product/matrix.h"
#include "cpu/product/method.h"

// With a few rows, the time is that of reading b. The kernels widen it in registers.
namespace halfulp::cpu {
namespace {

// Dot products reuse the widened rows, and sums of multiples reuse the sums. This many of either
// stay in L1.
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
    std::fill_n(sums.values, block.rows.size() * sums.stride, 0);
    for (int64_t step = steps.begin; step < steps.end; ++step) {
      const Range terms = terms_[step];
      const Strip a = a_.read(block.origin, block.rows, terms, Workspace::of_this_thread().wide_b);
      b_.is_along_terms ? add_dots(block, a, terms, sums) : add_multiples(block, a, terms, sums);
    }
  }

 private:
  const double* widen(const Strip& a, Scratch& memory) const {
    auto* wide = memory.reserve<double>(a.lines * a.terms);
    for (int64_t row = 0; row < a.lines; ++row) {
      kernels_.widen(static_cast<const std::byte*>(a.data) + row * a.stride * width_,
                     wide + row * a.terms, a.terms);
    }
    return wide;
  }

  void add_dots(const Block& block, const Strip& a, Range terms, const Sums& sums) const {
    Workspace& workspace = Workspace::of_this_thread();
    const double* rows = a.lines > 1 ? widen(a, workspace.wide_a) : nullptr;
    const int64_t group =
        b_.is_plain() ? block.columns.size() : round_up(kGatheredElements / a.terms + 1, 16);
    for (int64_t done = 0; done < block.columns.size(); done += group) {
      const int64_t first = block.columns.begin + done;
      const Strip b = b_.read(block.origin, {first, std::min(first + group, block.columns.end)},
                              terms, workspace.gathered);
      if (a.lines > 1) {
        kernels_.add_dots(rows, a.lines, b, sums.values + done, sums.stride);
      } else {
        kernels_.add_row_dots(
            {a.data, b, b.lines, sums.values + done, workspace.wide_row.reserve<double>(a.terms)});
      }
    }
  }

  void add_multiples(const Block& block, const Strip& a, Range terms, const Sums& sums) const {
    Workspace& workspace = Workspace::of_this_thread();
    const double* rows = widen(a, workspace.wide_a);
    Strip b = b_.read(block.origin, block.columns, terms, workspace.gathered);
    int64_t done = 0;
    if (a.lines == 1 && a.terms >= kShortestDot) {
      done = kernels_.add_row_multiples(rows, b, sums.values,
                                        workspace.wide_row.reserve<double>(b.lines));
      b.data = static_cast<const std::byte*>(b.data) + done * width_;
      b.lines -= done;
    }
    if (b.lines > 0) kernels_.add_multiples(rows, a.lines, b, sums.values + done, sums.stride);
  }

  const ProductKernels& kernels_;
  Matrix a_;
  const Matrix& b_;
  int width_ = size_of(product_.dtype);
};

}  // namespace

void with_thin_method(const Contraction& product, const ProductKernels& kernels, UseMethod use) {
  const int64_t columns = product.columns.size();
  const int64_t terms = product.terms.size();
  const int64_t cached = kCachedDoubles / product.rows.size();
  Matrix b(product, Contraction::kB, product.columns, product.terms);
  if (terms < kShortestDot && columns >= terms) b.is_along_terms = false;

  if (b.is_along_terms) {
    // A second pass over a block of this size finds b still in L2.
    const int64_t most_columns = std::clamp<int64_t>((128 << 10) / terms, 64, 1024);
    use(Thin(product, kernels, b, Partition::of(columns, 8, most_columns),
             Partition::of(terms, 32, cached)));
  } else {
    const Partition blocks = Partition::of(columns, 32, b.is_plain() ? cached : cached / 2);
    const int64_t step =
        b.is_plain() ? 256 : std::max<int64_t>(kGatheredElements / blocks.longest(), 8);
    use(Thin(product, kernels, b, blocks, Partition::of(terms, 4, step)));
  }
}

}  // namespace halfulp::cpu
