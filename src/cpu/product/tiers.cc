#include "cpu/product/tiers.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <mutex>
#include <numeric>

#include "cpu/float_mode.h"
#include "cpu/parallel.h"
#include "cpu/product/exact.h"
#include "cpu/product/matrix.h"
#include "cpu/slow_paths.h"

// Why the results are exact.
//
// A product of two values of 16 or 32 bits is exact in a double, and no sum of them overflows. So
// only additions round, and an infinity or a NaN arises just where it does in unlimited range.
// Rounding to the dtype is monotonic, so a result is settled by any two bounds that round alike.
//
// 1. The block is summed rounding upward, which gives upper bounds. If the processor's inexact flag
//    stays clear, they are the exact values. That is usual for halves, and settles ties and zeros.
//
// 2. Otherwise the norms give lower bounds. Let u = 2^-52. An addition errs by less than u times
//    its result, and each product goes through at most D of them. So the sum S of a row a and a
//    column b errs by less than ((1 + u)^D - 1) * sum |a_k b_k| (Higham, Accuracy and Stability of
//    Numerical Algorithms, section 4.2). By Cauchy-Schwarz, sum |a_k b_k| <= |a| |b|.
//
//    V = alpha * S + beta * c takes three more roundings, which err by less than u times
//    |alpha S|, |beta c| and |V|. As |beta c| <= |V| + |alpha S|, to first order in u the whole
//    error is below
//
//        (D + 2) u |alpha| |a| |b| + 2 u |V|.
//
//    The code takes (D + 3) * 1.01 and 4. That covers the higher orders, as D u < 2^-10, and the
//    roundings in the bound's own arithmetic, of which only the last subtraction's is of first
//    order: u |V| / 2. The squares were added upward, so they are no smaller than the true ones.
//
// 3. If many results are still undecided, or the method has no norms, the block is summed again
//    rounding downward. The two bounds are then equal wherever that one sum was exact.
//
// 4. What remains is summed in integers (exact.h).
namespace halfulp::cpu {
namespace {

constexpr double kUnit = 0x1p-52;
// Summing one result in integers costs about as much as summing this many in vectors.
constexpr int64_t kExactCost = 100;
// The passes from sums to results take this many at a time, which stay in the first cache.
constexpr int64_t kResultsAtOnce = 1024;

// A line with an infinity or a NaN makes every one of its sums so, and those need no bound.
void take_norms(double* squares, int64_t count, double factor) {
  for (int64_t i = 0; i < count; ++i) {
    squares[i] = std::isfinite(squares[i]) ? std::sqrt(squares[i]) * factor : 0;
  }
}

class BlockTiers {
 public:
  BlockTiers(const Contraction& product, const ProductKernels& kernels, const Method& method,
             const Block& block, int64_t cost_of_step)
      : product_(product),
        kernels_(kernels),
        method_(method),
        block_(block),
        cost_of_step_(cost_of_step),
        rows_(block.rows.size()),
        columns_(block.columns.size()),
        stride_(round_up(columns_, kernels.lanes)),
        size_(round_up(rows_ * stride_, ProductKernels::kRoundingStep)),
        undecided_(workspace_.undecided.reserve<int32_t>(size_)),
        elements_(workspace_.elements.reserve<std::byte>(size_ * size_of(product.dtype))) {}

  void run() {
    const Sums upper = sums_in(workspace_.upper);
    if (bound(Direction::kUp, upper)) {
      kernels_.round(upper.values, nullptr, size_, elements_, nullptr);
      return store_results(product_, block_, elements_, stride_);
    }
    count_slow_path(SlowPath::kProductBounds, rows_ * columns_);
    if (method_.depth) round_by_norms(upper);
    if (!method_.depth || undecided_count_ * kExactCost > rows_ * columns_) {
      count_slow_path(SlowPath::kProductSecondPass, rows_ * columns_);
      const Sums lower = sums_in(workspace_.lower);
      bound(Direction::kDown, lower);
      undecided_count_ = kernels_.round(upper.values, lower.values, size_, elements_, undecided_);
    }
    store_results(product_, block_, elements_, stride_);
    settle_undecided();
  }

 private:
  Sums sums_in(Scratch& memory) const {
    const int64_t rows = round_up(rows_, Sums::kPadding);
    const int64_t values = round_up(rows * stride_, ProductKernels::kRoundingStep);
    auto* start = memory.reserve<double>(values + rows + stride_);
    return {start, stride_, start + values, start + values + rows};
  }

  // Returns whether nothing was rounded.
  [[nodiscard]] bool sum_steps(Direction direction, Range steps, const Sums& sums) const {
    if (method_.depth) std::fill(sums.row_squares, sums.column_squares + stride_, 0);
    const WatchedRounding rounding(direction);
    method_.sum(block_, steps, sums);
    return rounding.was_exact();
  }

  // The same for all the steps, which threads share if they have no blocks of their own.
  [[nodiscard]] bool sum(Direction direction, const Sums& sums) const {
    if (cost_of_step_ == 0) return sum_steps(direction, {0, method_.steps}, sums);
    std::fill(sums.values, sums.column_squares + stride_, 0);
    bool is_exact = true;
    std::mutex lock;
    parallel_for(method_.steps, cost_of_step_, [&](int64_t begin, int64_t end) {
      const Sums part = sums_in(Workspace::of_this_thread().partial);
      const bool was_exact = sum_steps(direction, {begin, end}, part);
      const std::lock_guard held(lock);
      const WatchedRounding rounding(direction);
      add(sums.values, part.values, rows_ * stride_);
      is_exact = is_exact && was_exact && rounding.was_exact();
      if (method_.depth)
        add(sums.row_squares, part.row_squares, part.column_squares + stride_ - part.row_squares);
    });
    return is_exact;
  }

  // This is out of line, so that its additions cannot move across a change of mode.
  [[gnu::noinline]] static void add(double* totals, const double* terms, int64_t count) {
    for (int64_t i = 0; i < count; ++i) totals[i] += terms[i];
  }

  // Bounds the results from above or from below. Returns whether the bounds are the exact values.
  bool bound(Direction direction, const Sums& sums) {
    const bool flips = product_.alpha < 0;
    const bool is_exact =
        sum((direction == Direction::kUp) != flips ? Direction::kUp : Direction::kDown, sums);
    std::fill(sums.values + rows_ * stride_, sums.values + size_, 0);
    if (product_.alpha == 1 && product_.addend == nullptr) return is_exact;

    if (product_.addend != nullptr) {
      if (size_ != rows_ * columns_) std::memset(elements_, 0, size_ * size_of(product_.dtype));
      load_addends(product_, block_, elements_, stride_);
    }
    const WatchedRounding rounding(direction);
    kernels_.scale_and_add(sums.values, size_, product_.alpha, product_.beta,
                           product_.addend != nullptr ? elements_ : nullptr);
    return is_exact && rounding.was_exact();
  }

  void round_by_norms(const Sums& upper) {
    // Threads that share the steps add at most one part for each.
    const auto depth =
        static_cast<double>(*method_.depth + (cost_of_step_ == 0 ? 0 : method_.steps));
    take_norms(upper.row_squares, rows_, (depth + 3) * 1.01 * kUnit * std::abs(product_.alpha));
    take_norms(upper.column_squares, stride_, 1);

    // So many rows are a multiple of the rounding step, whatever the stride.
    const int64_t unit =
        ProductKernels::kRoundingStep / std::gcd(stride_, ProductKernels::kRoundingStep);
    const int64_t rows_at_once = round_up(ceil_div(kResultsAtOnce, stride_), unit);
    double* lower = workspace_.lower.reserve<double>(rows_at_once * stride_);
    for (int64_t first = 0; first < rows_; first += rows_at_once) {
      const int64_t rows = std::min(rows_at_once, rows_ - first);
      const int64_t start = first * stride_;
      const int64_t count = std::min(rows_at_once * stride_, size_ - start);
      for (int64_t row = 0; row < rows; ++row) {
        kernels_.bound_below(upper.values + start + row * stride_, stride_,
                             upper.row_squares[first + row], upper.column_squares, 4 * kUnit,
                             lower + row * stride_);
      }
      std::fill(lower + rows * stride_, lower + count, 0);
      int32_t* found = undecided_ + undecided_count_;
      undecided_count_ += kernels_.round(upper.values + start, lower, count,
                                         elements_ + start * size_of(product_.dtype), found);
      for (; found != undecided_ + undecided_count_; ++found) *found += static_cast<int32_t>(start);
    }
  }

  void settle_undecided() {
    const int32_t* end = std::remove_if(undecided_, undecided_ + undecided_count_,
                                        [&](int32_t at) { return at % stride_ >= columns_; });
    const int64_t count = end - undecided_;
    if (count == 0) return;
    count_slow_path(SlowPath::kProductExact, count);
    const int64_t cost = std::min<int64_t>(product_.terms.size(), INT32_MAX) * kScalarCost;
    parallel_for(count, cost, [&](int64_t first, int64_t last) {
      compute_exactly(product_, block_, {undecided_ + first, undecided_ + last}, stride_);
    });
  }

  const Contraction& product_;
  const ProductKernels& kernels_;
  const Method& method_;
  const Block& block_;
  int64_t cost_of_step_;  // Zero unless threads share the steps.
  Workspace& workspace_ = Workspace::of_this_thread();
  int64_t rows_;
  int64_t columns_;
  int64_t stride_;
  int64_t size_;  // How many values are rounded. Those after the last row are zeros.
  int32_t* undecided_;
  int64_t undecided_count_ = 0;
  std::byte* elements_;  // The block's addends, and then its results.
};

}  // namespace

bool suits_tiers(const Contraction& product) {
  const auto is_moderate = [](double x) {
    return x == 0 || (std::abs(x) >= 0x1p-300 && std::abs(x) <= 0x1p300);
  };
  return is_moderate(product.alpha) && is_moderate(product.beta);
}

void run_tiers(const Contraction& product, const ProductKernels& kernels, const Method& method) {
  const int64_t cost = cost_of(product);
  const int64_t cost_of_block = std::max<int64_t>(cost / method.blocks, 1);
  const auto run = [&](int64_t begin, int64_t end, int64_t cost_of_step) {
    for (int64_t index = begin; index < end; ++index) {
      method.visit_block(index, [&](const Block& block) {
        BlockTiers(product, kernels, method, block, cost_of_step).run();
      });
    }
  };
  const int threads = threads_for(cost);
  const bool is_unbalanced = method.blocks % threads != 0 && method.blocks < 4 * threads;
  if (is_unbalanced && method.steps >= 2 * threads && threads_for(cost_of_block) > 1) {
    run(0, method.blocks, std::max<int64_t>(cost_of_block / method.steps, 1));
    return publish_slow_paths();
  }
  parallel_for(method.blocks, cost_of_block,
               [&](int64_t begin, int64_t end) { run(begin, end, 0); });
}

}  // namespace halfulp::cpu
