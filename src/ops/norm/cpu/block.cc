#include "ops/norm/cpu/block.h"

#include <cmath>

#include "core/dtype.h"
#include "ops/norm/cpu/moments.h"

namespace halfulp::norm {

using cpu::reduce::sum_into;
using cpu::reduce::sums_into;

const NormKernels* kernels_for(const Job& job) {
  for (const DType dtype : {job.weight.dtype, job.bias.dtype, job.mean.dtype, job.variance.dtype,
                            job.first.dtype, job.second.dtype}) {
    if (dtype == DType::kFloat64) return nullptr;
  }
  return cpu::norm_kernels(job.x.dtype);
}

// A term has at most five roundings of its own.
double relative_error_of_sums(const cpu::reduce::Rows& rows) {
  return static_cast<double>(rows.additions() + 5) * 0x1p-53;
}

BlockSums::BlockSums(const Plan& plan, const Job& job, const NormKernels& simd,
                     const cpu::reduce::Rows& rows, cpu::reduce::Block& block)
    : simd_(simd),
      block_(block),
      has_gradient_(job.dy.data != nullptr),
      data_{plan,
            block.size(),
            job.x.dtype,
            sums_,
            block.read(kMean),
            has_gradient_ && !plan.is_frozen ? nullptr : block.read(kVariance),
            nullptr,
            nullptr,
            has_gradient_
                ? plan.has_one_weight_per_row()
                : rows.has_one_value_per_place(kWeight) && rows.has_one_value_per_place(kBias)} {
  if (data_.is_folded) {
    data_.weight = block.read(kWeight);
    if (!has_gradient_) data_.bias = block.read(kBias);
  }
  if (plan.is_frozen && !has_gradient_) return;

  sums_.relative_error = (has_gradient_ ? 1 : 2) * relative_error_of_sums(rows);
  sums_.has_linear_sums = plan.is_centered || (has_gradient_ && job.second.data != nullptr);
  if (plan.is_frozen) sums_.shift = const_cast<double*>(data_.mean);
  sums_.d.rounded = block.per_row();
  sums_.dd.rounded = block.per_row();
  if (has_gradient_) {
    sums_.h.rounded = block.per_row();
    sums_.hd.rounded = block.per_row();
    sums_.hh = block.per_row();
  }
  if (has_gradient_ && rows.strand_length() < rows.length()) {
    strands_ = {static_cast<double>(rows.strand_length()),
                block.per_row(),
                block.per_row(),
                block.per_row(),
                block.per_row(),
                block.per_row()};
  }
  add_up();
  if (plan.is_centered && !plan.is_frozen && shift_lopsided_rows()) add_up();
}

void BlockSums::add_up() {
  const auto d = sums_into(sums_.d.rounded, strands_.d);
  const auto dd = sums_into(sums_.dd.rounded, strands_.dd);
  if (!has_gradient_) {
    const auto kernel = [&](const cpu::reduce::Tile& tile) { simd_.sum(tile, sums_); };
    sums_.is_exact = block_.pass(cpu::Direction::kUp, {kX}, {dd, d}, kernel);
    return;
  }
  block_.pass({kX, kDy, weight_operand()},
              {dd, sums_into(sums_.hd.rounded, strands_.hd), sums_into(sums_.hh, strands_.hh), d,
               sums_into(sums_.h.rounded, strands_.h)},
              [&](const cpu::reduce::Tile& tile) { simd_.sum_with_gradient(tile, sums_); });
}

// Where a mean is large against the spread, the variance cancels. Such a row is shifted by a number
// near its mean, which turns a constant row into exact zeros. Returns whether there was any.
bool BlockSums::shift_lopsided_rows() {
  const auto length = static_cast<double>(data_.plan.row_length());
  const double most_cancellation = is_half(data_.dtype) ? 0x1p12 : 0x1p4;
  const double limit = length * (1 - 1 / most_cancellation);
  const auto shift = [&](const double* sums, const double* squares, double*& shifts, auto value) {
    for (int64_t row = 0; row < data_.rows; ++row) {
      if (!(sums[row] * sums[row] > limit * squares[row])) continue;
      if (shifts == nullptr) shifts = block_.per_row();
      shifts[row] = value(row, sums[row] / length);
    }
  };
  // Veltkamp's splitting rounds the mean to about x's precision, so that many sums stay exact.
  const double splitter = is_half(data_.dtype) ? 0x1p42 + 1 : 0x1p29 + 1;
  shift(sums_.d.rounded, sums_.dd.rounded, sums_.shift, [&](int64_t /*row*/, double mean) {
    const double scaled = mean * splitter;
    return static_cast<float>(scaled - (scaled - mean));
  });
  if (has_gradient_) {
    // A constant g may have more bits than its mean keeps, so this takes the first one.
    shift(sums_.h.rounded, sums_.hh, sums_.gradient_shift, [&](int64_t row, double /*mean*/) {
      const Element first = block_.row(row).first();
      return first.read(kDy) * (data_.is_folded ? 1 : read_or(first, kWeight, 1));
    });
  }
  return sums_.shift != nullptr || sums_.gradient_shift != nullptr;
}

ColumnLine BlockSums::column_line() const {
  const ColumnLine line{block_.per_row(), block_.per_row(), block_.per_row(), block_.per_row()};
  simd_.column_line(data_, line);
  return line;
}

void BlockSums::bound_strands(Bounds weight, Bounds bias) const {
  if (strands_.d == nullptr) return simd_.bound_gradients(data_, weight, bias);
  simd_.bound_strands(data_, strands_, block_.read(weight_operand()), weight, bias);
}

bool BlockSums::refine() {
  if (sums_.d.rounded == nullptr || sums_.d.high != nullptr) return false;
  cpu::count_slow_path(cpu::SlowPath::kRefinedNorm, data_.rows);
  refine_pair(sums_.d, sums_.dd, sums_.dd.rounded, false);
  if (has_gradient_) refine_pair(sums_.h, sums_.hd, sums_.hh, true);
  return true;
}

// `squares` are those of the first sum's terms. Cauchy's inequality bounds the sizes of both sums'.
void BlockSums::refine_pair(RowSum& first, RowSum& second, const double* squares,
                            bool is_gradient) {
  double* first_size = block_.per_row();
  double* second_size = block_.per_row();
  const double root_of_length = std::sqrt(static_cast<double>(data_.plan.row_length()));
  for (int64_t row = 0; row < data_.rows; ++row) {
    const double root = std::sqrt(squares[row]);
    first_size[row] = root * root_of_length;
    second_size[row] = root * std::sqrt(sums_.dd.rounded[row]);
  }
  for (RowSum* sum : {&first, &second}) {
    for (double** part : {&sum->high, &sum->low, &sum->low_size}) *part = block_.per_row();
  }
  block_.pass({kX, is_gradient ? kDy : kNoOperand, is_gradient ? weight_operand() : kNoOperand},
              {sum_into(first.high), sum_into(first.low), sum_into(first.low_size),
               sum_into(second.high), sum_into(second.low), sum_into(second.low_size)},
              [&](const cpu::reduce::Tile& tile) {
                simd_.refine(tile, sums_, is_gradient, first_size, second_size);
              });
}

}  // namespace halfulp::norm
