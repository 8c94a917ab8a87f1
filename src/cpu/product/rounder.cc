#include "cpu/product/rounder.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "core/dtype.h"
#include "cpu/product/matrix.h"

namespace halfulp::cpu {
namespace {

constexpr int64_t kStep = ProductKernels::kRoundingStep;
// Lower bounds are made and used this many at a time, so that they stay in L1.
constexpr int64_t kResultsAtOnce = 1024;

// V = alpha * S + beta * c takes three roundings. With u = 2^-52, they err by less than u times
// |alpha S|, |beta c| and |V|. As |beta c| <= |V| + |alpha S|, to first order that is at most
// 2 u |alpha S| + 2 u |V|, and |S| is at most the product of the norms. Subtracting the error from
// V rounds by u |V| / 2. These two constants leave room for all that, and for the higher orders.
constexpr double kErrorOfScaling = 3 * 0x1p-52;
constexpr double kRelativeError = 4 * 0x1p-52;

}  // namespace

Rounder::Rounder(const Contraction& product, const ProductKernels& kernels, const Block& block,
                 int64_t stride)
    : product_(product),
      kernels_(kernels),
      block_(block),
      width_(size_of(product.dtype)),
      rows_(block.rows.size()),
      stride_(stride),
      size_(round_up(rows_ * stride, kStep)),
      results_(workspace_.results.reserve<std::byte>(size_ * width_)),
      undecided_(workspace_.undecided.reserve<int32_t>(size_)) {
  if (product.addend == nullptr) return;
  addends_ = workspace_.addends.reserve<std::byte>(size_ * width_);
  if (size_ != rows_ * block.columns.size()) std::memset(addends_, 0, size_ * width_);
  load_addends(product, block, addends_, stride);
}

Direction Rounder::for_sums(Direction direction) const {
  return (direction == Direction::kUp) != (product_.alpha < 0) ? Direction::kUp : Direction::kDown;
}

bool Rounder::scale_all(Direction direction, double* sums) const {
  std::fill(sums + rows_ * stride_, sums + size_, 0);
  if (product_.alpha == 1 && addends_ == nullptr) return true;
  const WatchedRounding rounding(direction);
  kernels_.scale_and_add(sums, size_, product_.alpha, product_.beta, addends_);
  return rounding.was_exact();
}

bool Rounder::scale_listed(double* sums) const {
  const int64_t size = round_up(static_cast<int64_t>(count_), kStep);
  std::fill(sums + count_, sums + size, 0);
  if (product_.alpha == 1 && addends_ == nullptr) return true;
  const void* addends = nullptr;
  if (addends_ != nullptr) {
    addends = with_width(width_, [&]<class T>(T) -> const void* {
      T* listed = workspace_.listed.reserve<T>(size);
      for (size_t i = 0; i < count_; ++i) listed[i] = reinterpret_cast<T*>(addends_)[undecided_[i]];
      std::fill(listed + count_, listed + size, 0);
      return listed;
    });
  }
  const WatchedRounding rounding(Direction::kUp);
  kernels_.scale_and_add(sums, size, product_.alpha, product_.beta, addends);
  return rounding.was_exact();
}

void Rounder::round_between(const double* upper, const double* lower) {
  count_ = kernels_.round(upper, lower, size_, results_, undecided_);
  drop_padding();
}

void Rounder::round_by_norms(const Sums& upper, double error) {
  const double scaled_error = (error + kErrorOfScaling) * std::abs(product_.alpha);
  // This many rows are a multiple of the rounding step, whatever the stride.
  const int64_t unit = kStep / std::gcd(stride_, kStep);
  const int64_t rows_at_once = round_up(ceil_div(kResultsAtOnce, stride_), unit);
  auto* lower = workspace_.listed.reserve<double>(rows_at_once * stride_);
  count_ = 0;
  for (int64_t first = 0; first < rows_; first += rows_at_once) {
    const int64_t rows = std::min(rows_at_once, rows_ - first);
    const int64_t start = first * stride_;
    const int64_t size = std::min(rows_at_once * stride_, size_ - start);
    for (int64_t row = 0; row < rows; ++row) {
      kernels_.bound_below(upper.values + start + row * stride_, stride_,
                           scaled_error * upper.row_squares[first + row], upper.column_squares,
                           kRelativeError, lower + row * stride_);
    }
    std::fill(lower + rows * stride_, lower + size, 0);
    int32_t* found = undecided_ + count_;
    count_ += kernels_.round(upper.values + start, lower, size, results_ + start * width_, found);
    for (; found != undecided_ + count_; ++found) *found += static_cast<int32_t>(start);
  }
  drop_padding();
}

void Rounder::round_listed(const double* upper, const Sums& norms, double error) {
  const int64_t size = round_up(static_cast<int64_t>(count_), kStep);
  auto* lower = workspace_.listed.reserve<double>(2 * size);
  auto* again = reinterpret_cast<int32_t*>(lower + size);
  void* rounded = again + size;
  if (error != 0) {
    const auto stride = static_cast<int32_t>(stride_);
    for (size_t i = 0; i < count_; ++i) {
      lower[i] =
          norms.row_squares[undecided_[i] / stride] * norms.column_squares[undecided_[i] % stride];
    }
    std::fill(lower + count_, lower + size, 0);
    kernels_.bound_below(upper, size, (error + kErrorOfScaling) * std::abs(product_.alpha), lower,
                         kRelativeError, lower);
  }
  const int64_t left = kernels_.round(upper, error != 0 ? lower : nullptr, size, rounded, again);
  with_width(width_, [&]<class T>(T) {
    for (size_t i = 0; i < count_; ++i) {
      reinterpret_cast<T*>(results_)[undecided_[i]] = static_cast<const T*>(rounded)[i];
    }
  });
  for (int64_t i = 0; i < left; ++i) undecided_[i] = undecided_[again[i]];
  count_ = left;
}

void Rounder::store() const { store_results(product_, block_, results_, stride_); }

void Rounder::drop_padding() {
  const auto columns = static_cast<int32_t>(block_.columns.size());
  const auto stride = static_cast<int32_t>(stride_);
  if (columns == stride) return;
  count_ = std::remove_if(undecided_, undecided_ + count_,
                          [&](int32_t at) { return at % stride >= columns; }) -
           undecided_;
}

}  // namespace halfulp::cpu
