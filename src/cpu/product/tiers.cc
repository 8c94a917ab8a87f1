#include "cpu/product/tiers.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <mutex>

#include "cpu/float_mode.h"
#include "cpu/parallel.h"
#include "cpu/product/exact.h"
#include "cpu/product/listed.h"
#include "cpu/product/rounder.h"
#include "cpu/slow_paths.h"

// Why the results are exact.
//
// A product of two values of 16 or 32 bits is exact in a double, and no sum of them overflows. So
// only additions round, and an infinity or a NaN arises just where it does in unlimited range.
// Rounding to the dtype is monotonic, so a result is settled by any two bounds that round alike.
//
// 1. A block is summed rounding upward, which gives upper bounds. If the processor's inexact flag
//    stays clear, they are the exact values. That is usual for halves, and settles ties and zeros.
//
// 2. Otherwise the norms give lower bounds. An addition errs by less than u = 2^-52 times its
//    result. If product k goes through d_k additions, the sum of a row a and a column b errs by
//    less than the sum of ((1 + u)^d_k - 1) |a_k b_k| (Higham, Accuracy and Stability of Numerical
//    Algorithms, section 4.2). With every d_k <= D, and D u < 2^-10, Cauchy-Schwarz makes that
//
//        error < 1.01 D u |a| |b|.
//
//    D u < 2^-10 holds up to 2^48 terms. The 1.01 also covers the roundings of the norms, in either
//    direction. Rounder adds those of alpha and beta.
//
// 3. If many results are still undecided, or the method has no norms, the block is summed again
//    rounding downward. The two bounds are then equal wherever that one sum was exact.
//
// 4. What remains is summed in integers (exact.h).
//
// bfloat16 first tries an estimate in float32, which takes half the time. Its products are exact
// there too, unless they leave float32's range. So 1 and 2 hold with u = 2^-23, and with norms
// whose squares are weighted, which halves the bound:
//
//        error < 1.01 u sqrt(sum of d_k a_k^2) sqrt(sum of d_k b_k^2).
//
// The few additions in double are within the 1.01. Nothing overflows if both sums of squares are
// below 2^120, and otherwise the estimate is dropped. Below float32's normal range, each of the K
// products and their additions errs by less than 2^-149. Adding c = 2^-124 K to each sum of squares
// covers that, since sqrt(A + c) sqrt(B + c) >= sqrt(A B) + c. A line of zeros needs no such cover,
// and only such a line has squares of zero, as those round upward.
//
// A few results in a hundred stay undecided. Each of those is summed again as in 1 and 2.
namespace halfulp::cpu {
namespace {

constexpr double kDoubleError = 1.01 * 0x1p-52;
constexpr double kFloatError = 1.01 * 0x1p-23;
constexpr double kLargestFloatSquares = 0x1p120;
constexpr double kFloatSquaresForUnderflow = 0x1p-124;

// A result's own sum costs as much as this many of a block's: in doubles, and in integers.
constexpr int64_t kListedCost = 3;
constexpr int64_t kExactCost = 100;

// This is out of line, so that its additions cannot move across a change of mode.
[[gnu::noinline]] void add(double* totals, const double* terms, int64_t count) {
  for (int64_t i = 0; i < count; ++i) totals[i] += terms[i];
}

class BlockTiers {
 public:
  // The cost is zero unless threads share the block's terms.
  BlockTiers(const Contraction& product, const ProductKernels& kernels, const Method& method,
             const Block& block, int64_t shared_cost)
      : product_(product),
        kernels_(kernels),
        method_(method),
        block_(block),
        shared_cost_(shared_cost),
        results_(block.rows.size() * block.columns.size()) {}

  // Returns false if the data does not suit an estimate, and then stores nothing.
  bool settle_from_floats() {
    set_stride(2 * kernels_.lanes);
    Rounder rounder(product_, kernels_, block_, stride_);
    const Sums upper = sums_in(workspace_.upper);
    if (bound(&Method::estimate, Direction::kUp, upper, rounder)) {
      rounder.round_between(upper.values, nullptr);
    } else {
      if (!cover_float_range(upper)) return false;
      take_norms(upper);
      rounder.round_by_norms(upper, kFloatError);
      if (std::ssize(rounder.undecided()) * kListedCost > results_) return false;
      if (!rounder.undecided().empty()) refine(upper, rounder);
      if (has_many_undecided(rounder)) return false;
    }
    finish(rounder);
    return true;
  }

  void settle_from_doubles() {
    set_stride(kernels_.lanes);
    Rounder rounder(product_, kernels_, block_, stride_);
    const Sums upper = sums_in(workspace_.upper);
    if (bound(&Method::sum, Direction::kUp, upper, rounder)) {
      rounder.round_between(upper.values, nullptr);
      return finish(rounder);
    }
    count_slow_path(SlowPath::kProductBounds, results_);
    if (method_.depth) {
      take_norms(upper);
      rounder.round_by_norms(upper, double_error(*method_.depth, method_.steps));
    }
    if (!method_.depth || has_many_undecided(rounder)) {
      count_slow_path(SlowPath::kProductSecondPass, results_);
      const Sums lower = sums_in(workspace_.lower);
      bound(&Method::sum, Direction::kDown, lower, rounder);
      rounder.round_between(upper.values, lower.values);
    }
    finish(rounder);
  }

 private:
  void set_stride(int64_t lanes) {
    stride_ = round_up(block_.columns.size(), lanes);
    padded_rows_ = round_up(block_.rows.size(), Sums::kPadding);
    squares_ = method_.depth ? padded_rows_ + round_up(stride_, Sums::kPadding) : 0;
  }

  // The squares come first, and then the values.
  [[nodiscard]] Sums sums_at(double* start) const {
    return {start + squares_, stride_, start, start + (squares_ == 0 ? 0 : padded_rows_)};
  }
  [[nodiscard]] int64_t room_for_sums() const {
    return squares_ + round_up(padded_rows_ * stride_, ProductKernels::kRoundingStep);
  }
  Sums sums_in(Scratch& memory) const { return sums_at(memory.reserve<double>(room_for_sums())); }

  // What some steps add up to: `values` numbers after `squares` others, in this much room.
  struct Totals {
    double* start;
    int64_t squares;
    int64_t values;
    int64_t room;
  };

  // Calls sum(steps, totals) for all the steps, or has threads share them. Returns whether the
  // values are exact.
  [[nodiscard]] bool sum_steps(Direction direction, int64_t steps, const Totals& totals,
                               FunctionRef<void(Range, double*)> sum) const {
    const auto watch = [&](Range some, double* start) {
      std::fill_n(start, totals.squares, 0);
      const WatchedRounding rounding(direction);
      sum(some, start);
      return rounding.was_exact();
    };
    if (shared_cost_ == 0) return watch({0, steps}, totals.start);

    std::fill_n(totals.start, totals.squares + totals.values, 0);
    bool is_exact = true;
    std::mutex lock;
    parallel_for(steps, ceil_div(shared_cost_, steps), [&](int64_t begin, int64_t end) {
      auto* part = Workspace::of_this_thread().partial.reserve<double>(totals.room);
      const bool was_exact = watch({begin, end}, part);
      const std::lock_guard held(lock);
      const WatchedRounding rounding(direction);
      add(totals.start + totals.squares, part + totals.squares, totals.values);
      is_exact = is_exact && was_exact && rounding.was_exact();
      add(totals.start, part, totals.squares);
    });
    return is_exact;
  }

  // Threads that share the steps add at most one part for each.
  [[nodiscard]] double double_error(int64_t depth, int64_t steps) const {
    return static_cast<double>(depth + (shared_cost_ == 0 ? 0 : steps)) * kDoubleError;
  }

  // Bounds the results from above or from below. Returns whether the bounds are the exact values.
  bool bound(decltype(&Method::sum) sum, Direction direction, const Sums& sums,
             const Rounder& rounder) const {
    const bool is_exact = sum_steps(
        rounder.for_sums(direction), method_.steps,
        {sums.row_squares, squares_, block_.rows.size() * stride_, room_for_sums()},
        [&](Range steps, double* start) { (method_.*sum)(block_, steps, sums_at(start)); });
    return rounder.scale_all(direction, sums.values) && is_exact;
  }

  [[nodiscard]] bool cover_float_range(const Sums& sums) const {
    const double cover = static_cast<double>(product_.terms.size()) * kFloatSquaresForUnderflow;
    bool fits = true;
    for (double& squares : std::span(sums.row_squares, squares_)) {
      fits &= !(squares > kLargestFloatSquares);
      squares += squares > 0 ? cover : 0;
    }
    return fits;
  }

  // A line with an infinity or a NaN makes every one of its sums so, and those need no bound.
  void take_norms(const Sums& sums) const {
    for (double& squares : std::span(sums.row_squares, squares_)) {
      squares = std::isfinite(squares) ? std::sqrt(squares) : 0;
    }
  }

  // The weighted norms are no smaller than the plain ones, so they serve here too.
  void refine(const Sums& norms, Rounder& rounder) const {
    const int64_t count = std::ssize(rounder.undecided());
    count_slow_path(SlowPath::kProductRefined, count);
    const ListedDots dots(product_, kernels_, block_, rounder.undecided(), stride_);
    double* upper = norms.values;  // The estimates are no longer needed.
    bool is_exact =
        sum_steps(rounder.for_sums(Direction::kUp), dots.steps, {upper, 0, count, count},
                  [&](Range steps, double* sums) { dots.sum(steps, sums); });
    is_exact = rounder.scale_listed(upper) && is_exact;
    rounder.round_listed(upper, norms, is_exact ? 0 : double_error(dots.depth, dots.steps));
  }

  [[nodiscard]] bool has_many_undecided(const Rounder& rounder) const {
    return std::ssize(rounder.undecided()) * kExactCost > results_;
  }

  void finish(const Rounder& rounder) const {
    rounder.store();
    const std::span<const int32_t> undecided = rounder.undecided();
    if (undecided.empty()) return;
    count_slow_path(SlowPath::kProductExact, std::ssize(undecided));
    const int64_t cost = std::min<int64_t>(product_.terms.size(), INT32_MAX) * kScalarCost;
    parallel_for(std::ssize(undecided), cost, [&](int64_t first, int64_t end) {
      compute_exactly(product_, block_, undecided.subspan(first, end - first), stride_);
    });
  }

  const Contraction& product_;
  const ProductKernels& kernels_;
  const Method& method_;
  const Block& block_;
  int64_t shared_cost_;
  int64_t results_;
  Workspace& workspace_ = Workspace::of_this_thread();
  int64_t stride_ = 0;
  int64_t padded_rows_ = 0;
  int64_t squares_ = 0;  // How many there are, with their padding.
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
  // A negative alpha would have the squares round downward, where they could vanish. Once one
  // block's estimate has failed, the others' would probably fail too.
  std::atomic<bool> estimates = method.estimates && product.alpha >= 0;
  const auto run = [&](int64_t begin, int64_t end, int64_t shared_cost) {
    for (int64_t index = begin; index < end; ++index) {
      method.visit_block(index, [&](const Block& block) {
        BlockTiers tiers(product, kernels, method, block, shared_cost);
        if (estimates) {
          if (tiers.settle_from_floats()) return;
          estimates = false;
        }
        tiers.settle_from_doubles();
      });
    }
  };
  const int threads = threads_for(cost);
  const bool is_unbalanced = method.blocks % threads != 0 && method.blocks < 4 * threads;
  if (is_unbalanced && method.steps >= 2 * threads && threads_for(cost_of_block) > 1) {
    run(0, method.blocks, cost_of_block);
    return publish_slow_paths();
  }
  parallel_for(method.blocks, cost_of_block,
               [&](int64_t begin, int64_t end) { run(begin, end, 0); });
}

}  // namespace halfulp::cpu
