// The last tier, and the only one for float64 and the scalar target. It evaluates the formulas of
// refine.cc in plain code, with Ball and then with Interval, for the rows that reach an open cell.

#include <cmath>

#include "core/element.h"
#include "cpu/settle.h"
#include "numeric/dropout_mask.h"
#include "ops/attention/cpu/task.h"

namespace halfulp::attention {
namespace {

// These only choose the top key, so they need not be certain.
bool seems_positive(const Ball& x) { return x.nearest() > 0; }
bool seems_positive(const Interval& x) { return mpfr_cmp_si(x.lower(), 0) > 0; }

Ball weight_for(const Ball& exponent) { return exp(exponent); }

// Raising a weight to e^(-2^20) changes no result, and keeps it positive within MPFR's range.
Interval weight_for(const Interval& exponent) {
  constexpr int kLeast = -(1 << 20);
  return exp(mpfr_cmp_si(exponent.upper(), kLeast) < 0 ? Interval(kLeast) : exponent);
}

std::vector<double> read_line(const Matrices& array, int64_t start) {
  std::vector<double> line(array.columns);
  for (int64_t i = 0; i < array.columns; ++i) {
    line[i] = read_element(array.data, array.dtype, start + i * array.column_stride);
  }
  return line;
}

// The sum of a dot product's infinite and NaN terms, which is 0 if it has none.
double non_finite_part(const std::vector<double>& a, const std::vector<double>& b) {
  double sum = 0;
  for (size_t i = 0; i < a.size(); ++i) {
    if (!std::isfinite(a[i]) || !std::isfinite(b[i])) sum += a[i] * b[i];
  }
  return sum;
}

template <class Number>
Number dot(const std::vector<double>& a, const std::vector<double>& b, DType dtype) {
  Ball quick;
  for (size_t i = 0; i < a.size(); ++i) {
    quick += dtype == DType::kFloat64 ? Ball(a[i]) * b[i] : Ball(a[i] * b[i]);
  }
  if constexpr (std::is_same_v<Number, Ball>) {
    return quick;
  } else {
    if (quick.radius() == 0) return Number(quick.nearest()) + quick.low();
    Number sum;
    for (size_t i = 0; i < a.size(); ++i) sum += Number(a[i]) * b[i];
    return sum;
  }
}

// The terms of one row.
template <class Number>
class RowTerms {
 public:
  struct Key {
    int64_t index;
    double mask;
    bool is_kept;
    bool is_weightless = false;  // Its score is -inf.
    Number weight{};             // q . k until it is weighed.
    Number gradient{};           // L^2 (1 - p) dS.
  };

  RowTerms(const Plan& plan, const Row& row) : plan_(plan), row_(row) {
    const Matrices& mask = plan[kMask];
    const DropoutMask dropout(plan.dropout_key, plan.dropout_p);
    for (int64_t j = row.keys.begin; j < row.keys.end; ++j) {
      const int64_t at = row.line_in(plan, kMask) + j * mask.column_stride;
      double added = 0;
      if (mask.is_present && mask.dtype != DType::kBool) {
        added = read_element(mask.data, mask.dtype, at);
      } else if (mask.is_present && static_cast<const uint8_t*>(mask.data)[at] == 0) {
        added = -kInfinity;
      }
      if (added != -kInfinity)
        keys.push_back({j, added, !plan.drops() || dropout.keeps(row.number * plan.keys + j)});
    }
  }

  [[nodiscard]] std::vector<double> own_line(Array array) const {
    return read_line(plan_[array], row_.line_in(plan_, array));
  }
  [[nodiscard]] std::vector<double> line_of(const Key& key, Array array) const {
    return read_line(plan_[array], row_.head[array] + key.index * plan_[array].line_stride);
  }

  void weigh() {
    const std::vector<double> query = own_line(kQuery);
    const auto exponent_of = [&](const Key& key, const Key& other) {
      return (key.weight - other.weight) * plan_.scale + (Number(key.mask) - other.mask);
    };
    for (Key& key : keys) {
      const std::vector<double> line = line_of(key, kKey);
      const double special =
          plan_.scale * non_finite_part(query, line) + (std::isfinite(key.mask) ? 0 : key.mask);
      key.is_weightless = special == -kInfinity;
      if (key.is_weightless) continue;
      if (special != 0) {
        top = nullptr;
        break;
      }
      key.weight = dot<Number>(query, line, plan_.dtype());
      if (top == nullptr || seems_positive(exponent_of(key, *top))) top = &key;
    }
    if (top == nullptr) {
      for (Key& key : keys) key.weight = key.gradient = kNaN;
      total = 1;
      return;
    }
    for (Key& key : keys) {
      if (&key == top || key.is_weightless) continue;
      key.weight = weight_for(exponent_of(key, *top));
      total += key.weight;
    }
    top->weight = 1;
    total += 1;
  }

  void differentiate() {
    if (top == nullptr) return;
    const std::vector<double> dy = own_line(kDy);
    // If any dP is not finite, no dS is, and the finite parts do not matter.
    std::vector<double> specials;
    double special_mean = 0;
    for (const Key& key : keys) {
      specials.push_back(key.is_kept ? non_finite_part(dy, line_of(key, kValue)) : 0);
      special_mean += (key.is_weightless ? 0 : 1) * specials.back();
    }
    if (special_mean != 0) {
      for (size_t j = 0; j < keys.size(); ++j) {
        keys[j].gradient = (keys[j].is_weightless ? 0 : 1) * (specials[j] - special_mean);
      }
      return;
    }

    has_finite_gradients = true;
    const auto product_with = [&](const Key& key) {
      return key.is_kept ? dot<Number>(dy, line_of(key, kValue), plan_.dtype()) : Number();
    };
    const Number pivot = product_with(*top);
    Number moment;
    for (Key& key : keys) {
      if (&key == top || key.is_weightless) continue;
      key.gradient = product_with(key) - pivot;
      moment += key.weight * key.gradient;
    }
    for (Key& key : keys) {
      if (!key.is_weightless) key.gradient = key.weight * (total * key.gradient - moment);
    }
  }

  std::vector<Key> keys;  // The visible ones.
  Key* top = nullptr;     // This is null in a row of NaN.
  Number total;
  bool has_finite_gradients = false;

 private:
  const Plan& plan_;
  const Row& row_;
};

template <class Number>
class Evaluation {
 public:
  Evaluation(const Plan& plan, const OpenCells& open) : plan_(plan), open_(open) {
    for (const Array output : kOutputs) sums[output].resize(open[output].size() * kCellWidth);
  }

  void add_row(const Row& row) {
    if (!open_.is_reached_by(row)) return;
    RowTerms<Number> terms(plan_, row);
    terms.weigh();
    if (open_.needs_score_gradients()) terms.differentiate();
    const Number kept_share = Number(1) - plan_.rescaled_p();
    for (const Array output : kOutputs) {
      const Range cells = open_.reached_by(output, row);
      if (cells.empty()) continue;
      const Number divisor = is_from_score_gradients(output)
                                 ? terms.total * terms.total * kept_share
                                 : terms.total * kept_share;
      if (is_per_key(output)) {
        add_to_keys(output, cells, terms, divisor);
      } else if (output == kDmask) {
        add_to_mask(cells, terms, divisor);
      } else {
        add_to_line(output, cells, terms, divisor);
      }
    }
  }

  std::array<std::vector<Number>, kArrays> sums;

 private:
  using Terms = RowTerms<Number>;
  using Key = typename Terms::Key;

  // Calls visit(the element's position in `sums`, its column) for the open elements of some cells.
  template <class Visit>
  void for_each_open(Array output, Range cells, const Visit& visit) const {
    for (int64_t position = cells.begin; position < cells.end; ++position) {
      const Cell& cell = open_[output][position];
      for (int64_t lane = 0; lane < kCellWidth; ++lane) {
        if (cell.is_open(lane)) visit(position * kCellWidth + lane, cell.column + lane);
      }
    }
  }

  void add_to_line(Array output, Range cells, const Terms& terms, const Number& divisor) {
    const int64_t first = cells.begin * kCellWidth;
    std::vector<Number> line(cells.size() * kCellWidth);
    const bool is_centered = output == kDq && terms.top != nullptr;
    const std::vector<double> center =
        is_centered ? terms.line_of(*terms.top, kKey) : std::vector<double>();
    for (const Key& key : terms.keys) {
      if (output == kY && !key.is_kept) continue;
      const std::vector<double> x = terms.line_of(key, output == kY ? kValue : kKey);
      const Number& factor = output == kY ? key.weight : key.gradient;
      for_each_open(output, cells, [&](int64_t i, int64_t column) {
        line[i - first] +=
            factor * (is_centered ? Number(x[column]) - center[column] : Number(x[column]));
      });
    }
    for_each_open(output, cells, [&](int64_t i, int64_t /*column*/) {
      sums[output][i] += line[i - first] * (output == kY ? 1 : plan_.scale) / divisor;
    });
  }

  void add_to_keys(Array output, Range cells, const Terms& terms, const Number& divisor) {
    const std::vector<double> x = terms.own_line(output == kDk ? kQuery : kDy);
    const std::vector<Cell>& list = open_[output];
    Range of_key{cells.begin, cells.begin};
    for (const Key& key : terms.keys) {
      while (of_key.begin < cells.end && list[of_key.begin].line < key.index) ++of_key.begin;
      of_key.end = of_key.begin;
      while (of_key.end < cells.end && list[of_key.end].line == key.index) ++of_key.end;
      if (of_key.empty() || (output == kDv && !key.is_kept)) continue;
      const Number factor = (output == kDk ? key.gradient * plan_.scale : key.weight) / divisor;
      for_each_open(output, of_key,
                    [&](int64_t i, int64_t column) { sums[output][i] += factor * x[column]; });
    }
  }

  void add_to_mask(Range cells, const Terms& terms, const Number& divisor) {
    for_each_open(kDmask, cells, [&](int64_t i, int64_t column) {
      if (plan_[kDmask].columns != plan_.keys) {
        // A mask that is the same for all keys gets the sum of dS, which is 0 if they are finite.
        if (!terms.has_finite_gradients) sums[kDmask][i] = kNaN;
        return;
      }
      const auto key = std::ranges::lower_bound(terms.keys, column, {}, &Key::index);
      if (key != terms.keys.end() && key->index == column)
        sums[kDmask][i] += key->gradient / divisor;
    });
  }

  const Plan& plan_;
  const OpenCells& open_;
};

}  // namespace

void settle_plainly(const Task& task, OpenCells& open) {
  cpu::raise_precision([&]<class Number>(cpu::Tier<Number>) {
    Evaluation<Number> evaluation(task.plan, open);
    task.for_each_row(task.rows, [&](const Row& row) { evaluation.add_row(row); });
    open.settle([&](Array output, int64_t position, int64_t lane) {
      return rounded(evaluation.sums[output][position * kCellWidth + lane], task.plan[output].dtype,
                     Zeros::kPositive);
    });
    return open.empty();
  });
}

}  // namespace halfulp::attention
