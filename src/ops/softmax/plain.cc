#include "ops/softmax/plain.h"

#include <cmath>
#include <limits>
#include <mutex>
#include <vector>

#include "cpu/reduce/settle_row.h"
#include "cpu/settle.h"

namespace halfulp::cpu::scores {
namespace {

using reduce::Element;
using reduce::Row;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

bool is_finite(const Ball& x) { return std::isfinite(x.nearest()); }
bool is_finite(const Interval& x) { return mpfr_number_p(x.upper()) != 0; }

// The formulas of one row.
template <class Number>
class RowFormulas {
 public:
  RowFormulas(const Job& job, const Row& row, const RowSums<Number>* known = nullptr)
      : job_(job), row_(row) {
    if (job.loss) read_target();
    if (is_ignored_) return;
    if (known != nullptr) {
      sums_ = *known;
    } else if (!job.loss || job.loss->takes_logits) {
      find_sums();
    }
    total_ = sums_.rest + sums_.ties;
    factors_ = sums_.top_factors + sums_.other_factors;
    if (!is_gradient_of_x() && job.formula != Formula::kSoftmax) {
      log_total_ = log1p(sums_.rest + (sums_.ties - 1));
    }
  }

  // An element's result, before a loss's division. Nothing stands for a zero that is not divided.
  [[nodiscard]] std::optional<Number> result(const Element& element) const {
    if (is_ignored_) return std::nullopt;
    if (job_.formula == Formula::kLogGradient && job_.loss && !job_.loss->takes_logits) {
      return element.index == index_ ? std::optional(factor(element)) : std::nullopt;
    }
    const double x = element.read(kX);
    if (job_.formula == Formula::kSoftmax) return probability(x);
    if (job_.formula == Formula::kLogSoftmax) return log_probability(x);
    if (job_.formula == Formula::kTargetGradient) return term(element);
    const Number g = factor(element);
    if (job_.formula == Formula::kLogGradient) {
      return g - factors_ * (is_finite(factors_) ? probability(x) : kind_of_probability(x));
    }
    if (!is_finite(factors_)) return (g - factors_) * kind_of_probability(x);
    return probability(x) * (centered(g) - sums_.moment / total_) / sums_.ties;
  }

  // Calls visit(class, g log p) for each term of the loss.
  template <class Visit>
  void for_each_term(const Visit& visit) const {
    if (is_ignored_) return;
    if (job_.loss->is_one_hot()) {
      Element target = row_.first();
      target.offsets[kX] += index_ * job_.x.strides[job_.axis];
      target.index = index_;
      return visit(index_, term(target));
    }
    row_.for_each([&](const Element& element) { visit(element.index, term(element)); });
  }

  [[nodiscard]] Number loss() const {
    Number sum = 0.0;
    for_each_term([&](int64_t /*index*/, const Number& term) { sum += term; });
    return sum;
  }

 private:
  [[nodiscard]] bool is_gradient_of_x() const {
    return job_.formula == Formula::kSoftmaxGradient || job_.formula == Formula::kLogGradient;
  }

  void read_target() {
    const Loss& loss = *job_.loss;
    const Element first = row_.first();
    if (loss.has_indices()) {
      index_ = job_.class_of(with_integers(loss.target.data, loss.target.dtype, [&](auto read) {
        return read(first.offsets[kTarget]);
      }));
    }
    is_ignored_ = loss.has_indices() ? index_ == kIgnored : row_.length() == 0;
    if (is_ignored_) return;
    scale_ = job_.formula == Formula::kLoss ? -1 : -first.read(kDy);
    kept_share_ = Number(1.0) - loss.options.label_smoothing;
    spread_share_ = Number(loss.options.label_smoothing) / static_cast<double>(job_.classes());
  }

  [[nodiscard]] Number factor(const Element& element) const {
    if (!job_.loss) {
      const bool is_masked =
          job_.formula == Formula::kSoftmaxGradient && element.read(kX) == -kInfinity;
      return is_masked ? 0 : element.read(kDy);
    }
    if (job_.loss->is_one_hot() && element.index != index_) return 0.0;
    Number share = kept_share_;
    if (job_.formula != Formula::kTargetGradient) {
      const double hit = element.index == index_ ? 1 : 0;
      share = share * (job_.loss->has_indices() ? hit : element.read(kTarget)) + spread_share_;
    }
    if (job_.formula != Formula::kWeightGradient) share *= job_.weight_of(element.index);
    return share * scale_;
  }

  // ties (g - the mean of g over the tops), which is exactly zero if g is constant.
  [[nodiscard]] Number centered(const Number& g) const {
    return g * sums_.ties - sums_.top_factors;
  }

  void find_top() {
    double top = -kInfinity;
    double ties = 0;
    row_.for_each([&](const Element& element) {
      const double x = element.read(kX);
      if (x > top || std::isnan(x)) {
        top = x;
        ties = 0;
      }
      ties += x == top ? 1 : 0;
    });
    sums_.ties = std::isfinite(top) ? ties : 1;
    sums_.top = top != -kInfinity ? top : job_.masked_rows == MaskedRows::kZero ? 0 : kNaN;
  }

  void find_sums() {
    find_top();
    if (is_gradient_of_x()) {
      row_.for_each([&](const Element& element) {
        (element.read(kX) == sums_.top ? sums_.top_factors : sums_.other_factors) +=
            factor(element);
      });
      if (!is_finite(sums_.top_factors + sums_.other_factors)) {
        // An infinite top has p = inf / inf, which softmax's gradient spreads over the row.
        if (job_.formula == Formula::kSoftmaxGradient && sums_.top == kInfinity) sums_.top = kNaN;
        return;
      }
    }
    if (!std::isfinite(sums_.top)) {
      sums_.moment = kNaN;
      return;
    }
    row_.for_each([&](const Element& element) {
      const double x = element.read(kX);
      if (x == sums_.top || x == -kInfinity) return;
      const Number e = exp(Number(x) - sums_.top);
      sums_.rest += e;
      if (job_.formula == Formula::kSoftmaxGradient) sums_.moment += e * centered(factor(element));
    });
  }

  [[nodiscard]] Number probability(double x) const {
    if (!std::isfinite(sums_.top)) return kind_of_probability(x);
    return exp(Number(x) - sums_.top) / total_;
  }

  // NaN, 0, or 1 for any positive p. That is all that a product with an infinity depends on.
  [[nodiscard]] Number kind_of_probability(double x) const {
    if (std::isnan(x - sums_.top)) return kNaN;
    return is_impossible(x) ? 0 : 1;
  }

  [[nodiscard]] bool is_impossible(double x) const {
    return (x == -kInfinity && !std::isnan(sums_.top)) || (sums_.top == kInfinity && x < kInfinity);
  }

  [[nodiscard]] Number log_probability(double x) const {
    return Number(x) - sums_.top - log_total_;
  }

  // As is usual in an entropy, 0 log 0 is 0.
  [[nodiscard]] Number term(const Element& element) const {
    const double x = element.read(kX);
    const Number g = factor(element);
    return g.is_zero() && is_impossible(x) ? g : g * log_probability(x);
  }

  const Job& job_;
  const Row& row_;
  int64_t index_ = kIgnored;
  bool is_ignored_ = false;
  double scale_ = 0;
  Number kept_share_;
  Number spread_share_;
  RowSums<Number> sums_;
  Number total_;
  Number log_total_;
  Number factors_;
};

// The function from an element to its result.
template <class Number>
auto results_of(const Job& job, const Row& row, const RowSums<Number>* known = nullptr) {
  return [formulas = RowFormulas<Number>(job, row, known), is_divided = job.loss.has_value(),
          divisor = job.divisor.as<Number>()](const Element& element) -> Number {
    const std::optional<Number> result = formulas.result(element);
    return !result ? Number(0.0) : is_divided ? *result / divisor : *result;
  };
}

template <class Number>
bool round_sums(const Job& job, std::span<const Number> sums) {
  const auto divisor = job.divisor.as<Number>();
  const auto write = [&](int64_t offset, const Number& value) {
    const auto bits = rounded(value, job.out.dtype, Zeros::kPositive);
    if (bits) write_element(job.out.data, job.out.dtype, offset, *bits);
    return bits.has_value();
  };
  if (job.formula == Formula::kLoss) return write(0, sums[0] / divisor);

  const Loss& loss = *job.loss;
  const auto has_terms = [&](int64_t index) {
    return loss.is_one_hot() ? job.counts[index] > 0 : job.has_rows;
  };
  // The mean is a sum over a sum of weights, and the quotient rule gives it a second term.
  const bool divides_by_weights =
      loss.has_indices() && loss.options.reduction == LossReduction::kMean;
  Number mean = 0.0;
  for (int64_t index = 0; divides_by_weights && index < job.classes(); ++index) {
    const double weight = job.weight_of(index);
    if (has_terms(index) && weight != 0) mean += sums[index] * weight;
  }
  mean /= divisor;
  for (int64_t index = 0; index < job.classes(); ++index) {
    Number gradient = sums[index];
    if (divides_by_weights && job.counts[index] > 0) {
      gradient -= mean * static_cast<double>(job.counts[index]);
    }
    if (!write(index * job.out.strides[0], has_terms(index) ? gradient / divisor : Number(0.0))) {
      return false;
    }
  }
  return true;
}

}  // namespace

void settle_row(const Job& job, const Row& row) {
  if (job.formula == Formula::kLoss) {
    const auto loss = [&]<class Number>(Tier<Number>) {
      return RowFormulas<Number>(job, row).loss();
    };
    return row.first().write(kOut, settle(job.out.dtype, Zeros::kPositive, loss));
  }
  reduce::settle_open(row, kOut,
                      [&]<class Number>(Tier<Number>) { return results_of<Number>(job, row); });
}

void settle_row(const Job& job, const Row& row, const RowSums<Ball>& sums) {
  count_slow_path(SlowPath::kRefinedSoftmax);
  const auto result = results_of(job, row, &sums);
  bool is_settled = true;
  row.for_each_open([&](const Element& element) {
    const auto bits = rounded(result(element), job.out.dtype, Zeros::kPositive);
    if (bits) element.write(kOut, *bits);
    is_settled &= bits.has_value();
  });
  if (!is_settled) settle_row(job, row);
}

Ball loss_of_row(const Job& job, const Row& row) {
  count_slow_path(SlowPath::kDoubleDouble);
  return RowFormulas<Ball>(job, row).loss();
}

void settle_totals(const Job& job, const reduce::Rows& rows) {
  raise_precision([&]<class Number>(Tier<Number>) {
    const bool is_loss = job.formula == Formula::kLoss;
    std::vector<Number> sums(is_loss ? 1 : job.classes());
    std::mutex adding;
    const auto add_row = [&](const Row& row) {
      const RowFormulas<Number> formulas(job, row);
      const std::lock_guard lock(adding);
      formulas.for_each_term(
          [&](int64_t index, const Number& term) { sums[is_loss ? 0 : index] += term; });
    };
    // A cost of zero keeps the work on this thread, which alone has the intervals' precision.
    const bool is_shared = std::is_same_v<Number, Ball> && job.loss->takes_logits;
    rows.for_each_row(add_row, is_shared ? 256 : 0);
    return round_sums<Number>(job, sums);
  });
}

bool round_totals(const Job& job, std::span<const Ball> sums) { return round_sums(job, sums); }

void settle_squared_error(const SquaredError& problem, const Row& row, bool is_summed) {
  const auto term = [&]<class Number>(Tier<Number>, const Element& element) {
    const Number difference = Number(element.read(kX)) - element.read(kTarget);
    return difference * (problem.dy ? Number(element.read(kDy)) * 2.0 : difference);
  };
  if (!is_summed) {
    return reduce::settle_open(row, kOut, [&](auto tier) {
      return [&, tier](const Element& element) { return term(tier, element) / problem.divisor; };
    });
  }
  const auto total = [&]<class Number>(Tier<Number> tier) {
    Number sum = 0.0;
    row.for_each([&](const Element& element) { sum += term(tier, element); });
    // The mean of nothing is NaN, but it depends on no input.
    return problem.dy && row.length() == 0 ? sum : sum / problem.divisor;
  };
  row.first().write(kOut, settle(problem.out.dtype, Zeros::kPositive, total));
}

}  // namespace halfulp::cpu::scores
