// The reductions that are algebraic in a row's sums, and their gradients.

#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>

#include "core/layout.h"
#include "cpu/copy.h"
#include "cpu/reduce/settle_row.h"
#include "ops/reduce/kernels.h"
#include "ops/reduce/moments.h"

namespace halfulp::cpu {
namespace reduction {
namespace {

using reduce::Block;
using reduce::Element;
using reduce::input;
using reduce::output;
using reduce::Row;
using reduce::Rows;
using reduce::Tile;

constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();
constexpr int64_t kSumCost = 1;
constexpr int64_t kSpreadCost = 2;
constexpr int64_t kGradientCost = 4;

// The constants of a reduction's formula, in any type of number.
struct Formula {
  Reduction kind;
  double count;  // The length of a row.
  double correction;

  [[nodiscard]] bool is_spread() const {
    return kind == Reduction::kVariance || kind == Reduction::kDeviation;
  }
  [[nodiscard]] bool takes_root() const {
    return kind == Reduction::kDeviation || kind == Reduction::kNorm2;
  }
  [[nodiscard]] Moment moment() const {
    if (is_spread()) return Moment::kSpread;
    if (kind == Reduction::kNorm2) return Moment::kSquares;
    return kind == Reduction::kNorm1 ? Moment::kMagnitudes : Moment::kSum;
  }

  // The result is the moment over this, or the root of that.
  template <class Number>
  [[nodiscard]] Number divisor() const {
    if (!is_spread()) return kind == Reduction::kMean ? count : 1;
    return count <= correction ? Number(0) : (count - Number(correction)) * count;
  }

  // With that divisor d, the variance's gradient is dy (n x - sum) / (d / 2), and the deviation's
  // is dy (n x - sum) / sqrt(d spread), which is NaN without degrees of freedom. The norm's is dy x
  // / sqrt(squares).
  template <class Number>
  [[nodiscard]] Number gradient_factor() const {
    if (kind == Reduction::kVariance) return divisor<Number>() * 0.5;
    return kind == Reduction::kDeviation && count <= correction ? Number(kNaN) : divisor<Number>();
  }

  // Whether doubles hold all that the vector kernels make of it.
  [[nodiscard]] bool suits_vectors() const { return count > 0 && std::abs(correction) < 0x1p64; }
};

Formula formula_of(const ReducePlan& plan) {
  return {plan.kind, static_cast<double>(plan.length), plan.correction};
}

Scaling::Constant bounds_of(const Ball& constant) { return {constant.lower(), constant.upper()}; }

Bounds scaled(const ReduceKernels& simd, const Scaling& scaling, Bounds from, Block& block) {
  const Bounds to{block.per_row(), block.per_row()};
  const RoundUpward upward;
  simd.scale(scaling, from, to, block.size());
  return to;
}

reduce::Operand first_of_each_row(ConstView x, AxisSet axes) {
  x.shape = reduced_shape(x.shape, axes, true);
  return input(x);
}

void reduce_moments(const Formula& formula, AxisSet axes, const ConstView& x, const View& y) {
  const Moment moment = formula.moment();
  const Rows rows(x.shape, axes, {input(x), output(y), first_of_each_row(x, axes)},
                  formula.is_spread() ? kSpreadCost : kSumCost);
  const auto settle_row = [&](const Row& row, const BlockMoment* known) {
    row.first().write(kY, settle(y.dtype, Zeros::kPositive, [&]<class Number>(Tier<Number>) {
                        const Number quotient =
                            exact_moment<Number>(row, moment, known) / formula.divisor<Number>();
                        return formula.takes_root() ? sqrt(quotient) : quotient;
                      }));
  };
  const ReduceKernels* simd = reduce_kernels(x.dtype);
  if (simd == nullptr || !formula.suits_vectors()) {
    return rows.for_each_row([&](const Row& row) { settle_row(row, nullptr); });
  }

  const Scaling scaling{.divisor = bounds_of(formula.divisor<Ball>()),
                        .takes_root = formula.takes_root()};
  const bool is_scaled = formula.kind != Reduction::kSum && formula.kind != Reduction::kNorm1;
  const bool starts_in_floats =
      is_half(x.dtype) && is_half(y.dtype) && !formula.is_spread() && rows.length() > 1;
  rows.for_each_block([&](Block& block) {
    const auto write = [&](Bounds bounds) {
      if (is_scaled) bounds = scaled(*simd, scaling, bounds, block);
      if (block.has_open()) block.clear_open();
      block.write(kY, bounds.lower, bounds.upper);
    };
    if (starts_in_floats) {
      write(bounds_from(block, simd->float_sums[static_cast<int>(moment)]));
      if (!block.has_open()) return;
    }
    BlockMoment known(rows, block, *simd, moment);
    write(known.bounds());
    if (block.has_open() && known.round_downward()) write(known.bounds());
    if (block.has_open() && known.needs_digits() && known.add_digits()) write(known.bounds());
    block.for_each_open([&](const Row& row) { settle_row(row, &known); });
  });
}

// Each row of dx is one number, which is the mean or the sum of a row that holds only dy.
void uniform_gradient(const Formula& formula, const ConstView& dy, const View& dx) {
  if (dy.shape == dx.shape) return reduce_moments(formula, 0, dy, dx);
  Scratch memory;
  const int width = size_of(dx.dtype);
  const View values{memory.reserve<std::byte>(element_count(dy.shape) * width), dx.dtype, dy.shape,
                    contiguous_strides(dy.shape)};
  reduce_moments(formula, 0, dy, values);
  const Dims strides = broadcast_strides(values.shape, values.strides, dx.shape);
  parallel_copy(CopyLoop(dx.shape, {dx.strides, strides}), dx.data, values.data, width);
}

void settle_centered(const Formula& formula, const Row& row, const BlockMoment* sums,
                     const BlockMoment* moments) {
  reduce::settle_open(row, kY, [&]<class Number>(Tier<Number>) {
    const double dy = row.first().read(kDy);
    const double count = formula.is_spread() ? formula.count : 1;
    const bool has_mean = row.first().operands[kDmean].view.data != nullptr;
    const Number offset = has_mean ? Number(row.first().read(kDmean)) / count : 0;
    const Number sum = formula.is_spread() ? exact_moment<Number>(row, Moment::kSum, sums) : 0;
    Number divisor = formula.gradient_factor<Number>();
    if (formula.takes_root()) {
      divisor = sqrt(divisor * exact_moment<Number>(row, formula.moment(), moments));
    }
    const bool is_zero = formula.takes_root() && divisor.is_zero();
    return [=](const Element& element) {
      return is_zero ? offset : (Number(element.read(kX)) * count - sum) * dy / divisor + offset;
    };
  });
}

void centered_gradient(const Formula& formula, AxisSet axes, const ConstView& dy,
                       const ConstView& dmean, const ConstView& x, const View& dx) {
  const Rows rows(x.shape, axes,
                  {input(x), output(dx), first_of_each_row(x, axes), input(dy), input(dmean)},
                  kGradientCost);
  const ReduceKernels* simd = reduce_kernels_for({x.dtype, dy.dtype, dmean.dtype, dx.dtype});
  if (simd == nullptr || !formula.suits_vectors()) {
    return rows.for_each_row(
        [&](const Row& row) { settle_centered(formula, row, nullptr, nullptr); });
  }

  const Scaling::Constant factor = bounds_of(formula.gradient_factor<Ball>());
  rows.for_each_block([&](Block& block) {
    double* zeros = block.per_row();
    Centered centered{.count = formula.is_spread() ? formula.count : 1,
                      .dy = block.read(kDy),
                      .dmean = dmean.data != nullptr ? block.read(kDmean) : zeros,
                      .sum = {zeros, zeros},
                      .divisor = {},
                      .is_zero_without_divisor = formula.takes_root()};
    for (double** array : {&centered.factor, &centered.offset, &centered.relative,
                           &centered.absolute, &centered.short_divisor, &centered.short_offset}) {
      *array = block.per_row();
    }
    if (is_half(dx.dtype) && formula.count <= 0x1p28) {
      const auto floats = [&] { return reinterpret_cast<float*>(block.per_row()); };
      centered.floats = {floats(), floats(), floats(), floats(), floats(), floats()};
    }
    std::optional<BlockMoment> sums;
    std::optional<BlockMoment> moments;
    if (formula.is_spread()) {
      sums.emplace(rows, block, *simd, Moment::kSum);
      centered.sum = sums->bounds();
    }
    if (formula.takes_root()) {
      moments.emplace(rows, block, *simd, formula.moment());
      centered.divisor =
          scaled(*simd, {.factor = factor, .takes_root = true}, moments->bounds(), block);
    } else {
      centered.divisor = {block.per_row(), block.per_row()};
      std::fill_n(centered.divisor.lower, block.size(), factor.lower);
      std::fill_n(centered.divisor.upper, block.size(), factor.upper);
    }
    simd->prepare_centered(centered, block.size());
    for (int64_t i = 0; i < block.size(); ++i) {
      if (std::isinf(centered.absolute[i])) block.leave_open(i);
    }
    block.pass({kX, kY}, {}, [&](const Tile& tile) { simd->centered(tile, centered); });

    const auto refined = [](std::optional<BlockMoment>& known) -> const BlockMoment* {
      if (known && known->needs_digits()) known->add_digits();
      return known ? &*known : nullptr;
    };
    if (!block.has_open()) return;
    const BlockMoment* exact_sums = refined(sums);
    const BlockMoment* exact_moments = refined(moments);
    block.for_each_open(
        [&](const Row& row) { settle_centered(formula, row, exact_sums, exact_moments); });
  });
}

double largest_magnitude(const Row& row) {
  double largest = 0;
  row.for_each([&](const Element& element) {
    const double size = std::abs(element.read(kX));
    if (size > largest || std::isnan(size)) largest = size;
  });
  return largest;
}

double* largest_magnitudes(const ReduceKernels& simd, Block& block) {
  double* largest = block.per_row();
  double* has_nan = block.per_row();
  block.pass({kX}, {reduce::maximum_into(largest), reduce::sum_into(has_nan)}, simd.largest);
  for (int64_t i = 0; i < block.size(); ++i)
    largest[i] = std::isnan(has_nan[i]) ? kNaN : largest[i];
  return largest;
}

void infinity_norm(AxisSet axes, const ConstView& x, const View& y) {
  const Rows rows(x.shape, axes, {input(x), output(y)}, kSumCost);
  const ReduceKernels* simd = reduce_kernels(x.dtype);
  if (simd == nullptr) {
    return rows.for_each_row([&](const Row& row) {
      const double largest = largest_magnitude(row);
      row.first().write(kY, settle(y.dtype, Zeros::kPositive, [&](auto) { return largest; }));
    });
  }
  rows.for_each_block([&](Block& block) {
    const double* largest = largest_magnitudes(*simd, block);
    block.write(kY, largest, largest);
  });
}

// The gradient of a norm of order 1 or infinity. As in PyTorch, the sign of NaN is 0.
void sign_gradient(bool is_of_maxima, AxisSet axes, const ConstView& dy, const ConstView& x,
                   const View& dx) {
  const Rows rows(x.shape, axes, {input(x), output(dx), {}, input(dy)}, kGradientCost);
  const auto settle_row = [&](const Row& row) {
    const double least = is_of_maxima ? largest_magnitude(row) : 0;
    double shares = 0;
    if (is_of_maxima)
      row.for_each([&](const Element& it) { shares += std::abs(it.read(kX)) == least; });
    reduce::settle_open(row, kY, [&]<class Number>(Tier<Number>) {
      const Number share = Number(row.first().read(kDy)) / std::max(shares, 1.0);
      return [=](const Element& element) {
        const double value = element.read(kX);
        return share * (std::abs(value) >= least && value != 0 ? std::copysign(1.0, value) : 0);
      };
    });
  };
  const ReduceKernels* simd = reduce_kernels_for({x.dtype, dy.dtype, dx.dtype});
  if (simd == nullptr) return rows.for_each_row(settle_row);

  rows.for_each_block([&](Block& block) {
    double* values = block.read(kDy);
    const double* least = is_of_maxima ? largest_magnitudes(*simd, block) : block.per_row();
    if (is_of_maxima) {
      double* shares = block.per_row();
      block.pass({kX}, {reduce::sum_into(shares)},
                 [&](const Tile& tile) { simd->count_magnitudes(tile, least); });
      // As center_exactly argues, a quotient by so few shares may be rounded to a double first.
      for (int64_t i = 0; i < block.size(); ++i) {
        values[i] /= std::max(shares[i], 1.0);
        if (shares[i] > 0x1p28) block.leave_open(i);
      }
    }
    block.pass({kX, kY}, {}, [&](const Tile& tile) { simd->signs(tile, least, values); });
    block.for_each_open(settle_row);
  });
}

}  // namespace
}  // namespace reduction

void reduce_rows(const ReducePlan& plan, const ConstView& x, const View& y) {
  if (element_count(y.shape) == 0) return;
  const DefaultFloatMode mode;
  switch (plan.kind) {
    case Reduction::kLogSumExp:
      return log_sum_exp(plan.axes, x, y);
    case Reduction::kRunningSum:
      return running_sums(plan.axes, x, y);
    case Reduction::kNormInfinity:
      return reduction::infinity_norm(plan.axes, x, y);
    default:
      return reduce_moments(reduction::formula_of(plan), plan.axes, x, y);
  }
}

void reduce_rows_backward(const ReducePlan& plan, const ConstView& dy, const ConstView& dmean,
                          const ConstView& x, const View& dx) {
  if (element_count(dx.shape) == 0) return;
  const DefaultFloatMode mode;
  const reduction::Formula formula = reduction::formula_of(plan);
  switch (plan.kind) {
    case Reduction::kLogSumExp:
      return log_sum_exp_backward(plan.axes, dy, x, dx);
    case Reduction::kRunningSum:
      return running_sums_backward(plan.axes, dy, dx);
    case Reduction::kSum:
    case Reduction::kMean:
      return uniform_gradient(formula, dy, dx);
    case Reduction::kNorm1:
    case Reduction::kNormInfinity:
      return reduction::sign_gradient(plan.kind == Reduction::kNormInfinity, plan.axes, dy, x, dx);
    default:
      return centered_gradient(formula, plan.axes, dy, dmean, x, dx);
  }
}

}  // namespace halfulp::cpu
