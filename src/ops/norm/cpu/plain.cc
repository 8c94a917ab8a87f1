#include "ops/norm/cpu/plain.h"

#include <algorithm>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "core/loop.h"
#include "ops/norm/cpu/block.h"

namespace halfulp::norm {
namespace {

using cpu::Tier;
using cpu::reduce::Block;
using cpu::reduce::input;
using cpu::reduce::Rows;

template <class Number>
Moments<Number> moments_by_definition(const Plan& plan, const Row& row, bool has_gradient) {
  Moments<Number> moments;
  bool is_gradient_finite = true;
  if (plan.is_centered) {
    row.for_each([&](const Element& element) {
      moments.mean += element.read(kX);
      if (!has_gradient) return;
      moments.gradient_mean += gradient_of<Number>(element);
      is_gradient_finite &=
          std::isfinite(element.read(kDy)) && std::isfinite(read_or(element, kWeight, 1));
    });
    moments.mean /= plan.divisor;
    moments.gradient_mean /= plan.divisor;
  }
  // Taking out g's mean changes no real value, and shows an exact zero if g is constant.
  const Number gradient_shift = is_gradient_finite ? moments.gradient_mean : Number(0);
  row.for_each([&](const Element& element) {
    const Number d = Number(element.read(kX)) - moments.mean;
    moments.variance += d * d;
    if (has_gradient) moments.covariance += (gradient_of<Number>(element) - gradient_shift) * d;
  });
  moments.variance /= plan.divisor;
  moments.covariance /= plan.divisor;
  return moments;
}

// A refined sum, if it is finite. An Interval takes only an exact one.
template <class Number>
std::optional<Number> refined(const RowSum& sum, const RowSums& sums, int64_t row) {
  if (sum.high == nullptr || !std::isfinite(sum.high[row] + sum.low_size[row])) return std::nullopt;
  if constexpr (std::is_same_v<Number, Ball>) {
    return Ball::around(sum.low[row], sum.low_size[row] * 3 * sums.relative_error) + sum.high[row];
  } else {
    return sum.low_size[row] == 0 ? std::optional(Interval(sum.high[row])) : std::nullopt;
  }
}

template <class Number>
std::optional<Moments<Number>> moments_from_sums(const Plan& plan, const Row& row,
                                                 const RowSums& sums, bool has_gradient) {
  const int64_t place = row.place();
  const auto d = refined<Number>(sums.d, sums, place);
  const auto dd = refined<Number>(sums.dd, sums, place);
  if (!d || !dd) return std::nullopt;
  const auto at = [&](const double* shifts) { return shifts == nullptr ? 0 : shifts[place]; };
  const Number shifted_mean = plan.is_centered ? *d / plan.divisor : Number(0);
  Moments<Number> moments{shifted_mean + at(sums.shift), (*dd - shifted_mean * *d) / plan.divisor};
  if (!has_gradient) return moments;

  const auto h = refined<Number>(sums.h, sums, place);
  const auto hd = refined<Number>(sums.hd, sums, place);
  const double weight = plan.has_one_weight_per_row() ? read_or(row.first(), kWeight, 1) : 1;
  if (!h || !hd || !std::isfinite(weight)) return std::nullopt;
  if (plan.is_centered) {
    moments.gradient_mean = (*h / plan.divisor + at(sums.gradient_shift)) * weight;
  }
  moments.covariance = (*hd - shifted_mean * *h) / plan.divisor * weight;
  return moments;
}

// One result that is a sum over the rows of a group: those that differ only along axes on which
// the weight does not vary. Offsets are in the job's `first`, x and dy.
struct Share {
  int64_t group;  // The offset in `first` at which its rows start.
  int64_t at;
  int64_t x_offset;  // These two go from the start of a row to that of its part of the column.
  int64_t dy_offset;
  int operand = kFirst;
};

// Settles results that are in the order of their groups. Each is finish(share, total), for the
// total of term(share, row, moments) over the rows of its group.
template <class Term, class Finish>
void settle_shares(const Plan& plan, const Job& job, std::vector<Share> open, const Term& term,
                   const Finish& finish) {
  const Rows rows(plan.shape, plan.reduced,
                  {input(job.x), input(job.dy), {}, {}, {}, {}, {}, input(job.first)}, kVectorCost);
  const NormKernels* simd = kernels_for(job);
  const auto shares_of = [&](const Row& row) {
    // clang 14 cannot compile the subrange that equal_range returns.
    const int64_t group = row.first().offsets[kFirst];
    return std::span(std::ranges::lower_bound(open, group, {}, &Share::group),
                     std::ranges::upper_bound(open, group, {}, &Share::group));
  };
  const cpu::DefaultFloatMode mode;
  cpu::raise_precision([&]<class Number>(Tier<Number>) {
    std::vector<Number> totals(open.size());
    const auto bits = static_cast<int>(mpfr_get_prec(Interval().lower()));
    std::mutex adding;
    const auto add_row = [&](const Row& row, const RowSums* sums) {
      const auto shares = shares_of(row);
      if (shares.empty()) return;
      const Interval::Precision on_this_thread(bits);
      const Moments<Number> moments = moments_of<Number>(plan, row, sums, false);
      std::vector<Number> terms;
      terms.reserve(shares.size());
      for (const Share& share : shares) terms.push_back(term(share, row, moments));
      const std::scoped_lock lock(adding);
      auto total = totals.begin() + (shares.data() - open.data());
      for (const Number& it : terms) *total++ += it;
    };
    if (simd == nullptr) {
      rows.for_each_row([&](const Row& row) { add_row(row, nullptr); });
    } else {
      rows.for_each_block([&](Block& block) {
        for (int64_t place = 0; place < block.size(); ++place) {
          if (!shares_of(block.row(place)).empty()) block.leave_open(place);
        }
        if (!block.has_open()) return;
        BlockSums sums(plan, {.x = job.x}, *simd, rows, block);
        sums.refine();
        block.for_each_open([&](const Row& row) { add_row(row, &sums.data().sums); });
      });
    }
    std::vector<Share> left;
    for (size_t i = 0; i < open.size(); ++i) {
      const View& to = open[i].operand == kFirst ? job.first : job.second;
      const auto result = rounded(finish(open[i], totals[i]), to.dtype, Zeros::kPositive);
      result ? write_element(to.data, to.dtype, open[i].at, *result) : left.push_back(open[i]);
    }
    open = std::move(left);
    return open.empty();
  });
}

// A loop over some of a plan's axes.
template <class... Views>
Loop<sizeof...(Views)> loop_over(const Plan& plan, AxisSet axes, const Views&... views) {
  Loop<sizeof...(Views)> loop;
  for (int axis = 0; axis < plan.shape.size(); ++axis) {
    if (has_axis(axes, axis)) loop.push_back({plan.shape[axis], {views.strides[axis]...}});
  }
  loop.sort_by(0);
  loop.merge();
  return loop;
}

}  // namespace

template <class Number>
Moments<Number> moments_of(const Plan& plan, const Row& row, const RowSums* sums,
                           bool has_gradient) {
  std::optional<Moments<Number>> moments;
  if (plan.is_frozen) {
    moments = {read_or(row.first(), kMean, 0), row.first().read(kVariance)};
  } else if (sums != nullptr) {
    moments = moments_from_sums<Number>(plan, row, *sums, has_gradient);
  }
  if (!moments) moments = moments_by_definition<Number>(plan, row, has_gradient);
  moments->spread = moments->variance + plan.eps;
  moments->deviation = sqrt(moments->spread);
  return *moments;
}

void settle_result(const Plan& plan, const Row& row, const RowSums* sums) {
  RowTiers tiers(plan, row, sums, false);
  row.for_each_open([&](const Element& element) {
    tiers.write(element, kResult, [&](const auto& moments) { return moments.result(element); });
  });
}

void settle_gradient(const Plan& plan, const Row& row, const RowSums* sums) {
  RowTiers tiers(plan, row, sums, true);
  row.for_each_open([&](const Element& element) {
    tiers.write(element, kResult, [&](const auto& moments) { return moments.gradient(element); });
  });
}

void settle_running(const Plan& plan, const Row& row, const RowSums* sums) {
  RowTiers tiers(plan, row, sums, false);
  const Element first = row.first();
  tiers.write(first, kFirst, [&](const auto& moments) {
    return running_average(first.read(kMean), moments.mean, plan.momentum);
  });
  tiers.write(first, kSecond, [&](const auto& moments) {
    return running_average(first.read(kVariance), moments.unbiased_variance(row.length()),
                           plan.momentum);
  });
}

void settle_statistics(const Plan& plan, const Row& row, const RowSums* sums) {
  RowTiers tiers(plan, row, sums, false);
  tiers.write(row.first(), kFirst, [](const auto& moments) { return moments.mean; });
  tiers.write(row.first(), kSecond, []<class Number>(const Moments<Number>& moments) {
    return Number(1) / moments.deviation;
  });
}

void settle_own_weight(const Plan& plan, const Row& row, const RowSums* sums) {
  RowTiers tiers(plan, row, sums, false);
  tiers.write(row.first(), kFirst, [&]<class Number>(const Moments<Number>& moments) {
    Number products = 0;
    row.for_each([&](const Element& element) {
      products += (Number(element.read(kX)) - moments.mean) * element.read(kDy);
    });
    return products / moments.deviation;
  });
}

void settle_bias(const Row& column) {
  const Element first = column.first();
  const auto total = [&]<class Number>(Tier<Number>) {
    Number sum = 0;
    column.for_each([&](const Element& element) { sum += element.read(kDy); });
    return sum;
  };
  first.write(kSecond, cpu::settle(first.operands[kSecond].view.dtype, Zeros::kPositive, total));
}

void settle_shared_weights(const Plan& plan, const Job& job, std::span<const uint8_t> is_open) {
  std::vector<Share> open;
  const auto columns = loop_over(plan, plan.reduced & plan.weighted, job.first, job.x, job.dy);
  loop_over(plan, ~plan.reduced & plan.weighted, job.first).for_each([&](const auto& group) {
    columns.for_each([&](const auto& column) {
      const int64_t at = group[0] + column[0];
      if (is_open[at] != 0) open.push_back({group[0], at, column[1], column[2]});
    });
  });
  if (open.empty()) return;
  const auto part = loop_over(plan, plan.reduced & ~plan.weighted, job.x, job.dy);
  const auto term = [&]<class Number>(const Share& share, const Row& row,
                                      const Moments<Number>& moments) {
    const int64_t x_start = row.first().offsets[kX] + share.x_offset;
    const int64_t dy_start = row.first().offsets[kDy] + share.dy_offset;
    Number products = 0;
    part.for_each([&](const auto& at) {
      const Number x = read_element(job.x.data, job.x.dtype, x_start + at[0]);
      products += (x - moments.mean) * read_element(job.dy.data, job.dy.dtype, dy_start + at[1]);
    });
    return products / moments.deviation;
  };
  settle_shares(plan, job, std::move(open), term,
                [](const Share& /*share*/, const auto& total) { return total; });
}

// Here a share's x_offset is that of its old value.
void settle_shared_running(const Plan& plan, const Job& job) {
  std::vector<Share> open;
  loop_over(plan, plan.weighted, job.first, job.second, job.mean, job.variance)
      .for_each([&](const auto& at) {
        open.push_back({at[0], at[0], at[2], 0, kFirst});
        open.push_back({at[0], at[1], at[3], 0, kSecond});
      });
  const auto samples = static_cast<double>(plan.count(~plan.reduced & ~plan.weighted));
  const auto term = [](const Share& share, const Row& row, const auto& moments) {
    return share.operand == kFirst ? moments.mean : moments.unbiased_variance(row.length());
  };
  const auto finish = [&](const Share& share, const auto& total) {
    const ConstView& old = share.operand == kFirst ? job.mean : job.variance;
    return running_average(read_element(old.data, old.dtype, share.x_offset), total / samples,
                           plan.momentum);
  };
  settle_shares(plan, job, std::move(open), term, finish);
}

}  // namespace halfulp::norm
