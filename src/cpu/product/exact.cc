#include "cpu/product/exact.h"

#include <algorithm>
#include <array>
#include <memory>
#include <numeric>

#include "core/dtype.h"
#include "cpu/parallel.h"
#include "cpu/product/matrix.h"
#include "cpu/product/method.h"
#include "numeric/exact_dot.h"

namespace halfulp::cpu {
namespace {

// The results in a square cell of this side share the work of gathering their lines.
constexpr int64_t kCellSide = 16;
constexpr int64_t kTermsAtOnce = 512;

// Widened lines of one factor, for some terms. It keeps the last line that it read into each slot.
class Lines {
 public:
  Lines(const Contraction& product, size_t factor, Scratch& memory)
      : product_(product),
        factor_(factor),
        kernels_(product_kernels(product.dtype)),
        matrix_(product, factor, Axes(), product.terms),
        values_(memory.reserve<double>(kCellSide * kTermsAtOnce)) {
    matrix_.is_along_terms = true;
  }

  void select(Range terms) {
    terms_ = terms;
    is_filled_.fill(false);
  }

  // The line that the result at this point reads.
  const double* through(const Point& point, int64_t slot) {
    Point key{point[factor_]};
    if (factor_ == product_.windowed) {
      std::copy_n(&point[Contraction::kFirstCoordinate], Contraction::kCoordinates, &key[1]);
    }
    double* line = values_ + slot * kTermsAtOnce;
    if (is_filled_[slot] && keys_[slot] == key) return line;
    is_filled_[slot] = true;
    keys_[slot] = key;
    const void* data = matrix_.read(point, {0, 1}, terms_, Workspace::of_this_thread()).data;
    if (kernels_ != nullptr) {
      kernels_->widen(data, line, terms_.size());
      return line;
    }
    with_format(product_.dtype, [&]<class F>(F) {
      std::transform(static_cast<const BitsOf<F>*>(data),
                     static_cast<const BitsOf<F>*>(data) + terms_.size(), line, to_double<F>);
    });
    return line;
  }

 private:
  const Contraction& product_;
  size_t factor_;
  const ProductKernels* kernels_;
  Matrix matrix_;
  double* values_;
  Range terms_;
  std::array<bool, kCellSide> is_filled_{};
  std::array<Point, kCellSide> keys_;
};

struct Pending {
  Point point;
  int64_t row_slot;
  int64_t column_slot;
  ExactDot sum;
};

void finish(const Contraction& product, Pending& result) {
  with_format(product.dtype, [&]<class F>(F) {
    if (product.alpha != 1) result.sum.scale(product.alpha);
    if (const auto* addend = static_cast<const BitsOf<F>*>(product.addend)) {
      result.sum.add_product(product.beta,
                             to_double<F>(addend[result.point[Contraction::kAddend]]));
    }
    static_cast<BitsOf<F>*>(product.result)[result.point[Contraction::kResult]] =
        result.sum.round<F>();
  });
}

void compute_cell(const Contraction& product, std::span<Pending> cell, Lines& a, Lines& b) {
  const int64_t count = product.terms.size();
  for (int64_t first = 0; first < count; first += kTermsAtOnce) {
    const Range terms{first, std::min(first + kTermsAtOnce, count)};
    a.select(terms);
    b.select(terms);
    for (Pending& result : cell) {
      const double* row = a.through(result.point, result.row_slot);
      const double* column = b.through(result.point, result.column_slot);
      if (product.dtype != DType::kFloat64) {
        result.sum.add_narrow_products(row, column, terms.size());
        continue;
      }
      for (int64_t i = 0; i < terms.size(); ++i) result.sum.add_product(row[i], column[i]);
    }
  }
  for (Pending& result : cell) finish(product, result);
}

}  // namespace

void compute_exactly(const Contraction& product, const Block& block, std::span<int32_t> positions,
                     int64_t stride) {
  Workspace& workspace = Workspace::of_this_thread();
  Lines a(product, Contraction::kA, workspace.wide_a);
  Lines b(product, Contraction::kB, workspace.wide_b);
  auto* pending = workspace.exact.reserve<Pending>(
      std::min<int64_t>(std::ssize(positions), kCellSide * kCellSide));

  // Each position becomes its cell's number, followed by its place in the cell.
  constexpr auto kSide = static_cast<int32_t>(kCellSide);
  const auto cells_across = static_cast<int32_t>(ceil_div(stride, kCellSide));
  for (int32_t& position : positions) {
    const int32_t row = position / static_cast<int32_t>(stride);
    const int32_t column = position % static_cast<int32_t>(stride);
    position = ((row / kSide * cells_across + column / kSide) * kSide + row % kSide) * kSide +
               column % kSide;
  }
  std::sort(positions.begin(), positions.end());

  for (auto next = positions.begin(); next != positions.end();) {
    const int32_t cell = *next / (kSide * kSide);
    const int64_t first_row = block.rows.begin + cell / cells_across * kCellSide;
    const int64_t first_column = block.columns.begin + cell % cells_across * kCellSide;
    Pending* end = pending;
    for (; next != positions.end() && *next / (kSide * kSide) == cell; ++next) {
      const int32_t row = *next / kSide % kSide;
      const int32_t column = *next % kSide;
      new (end++) Pending{block.origin + block.row_axes.at(first_row + row) +
                              block.column_axes.at(first_column + column),
                          row,
                          column,
                          {}};
    }
    compute_cell(product, {pending, end}, a, b);
  }
}

void contract_exactly(const Contraction& product) {
  const Partition rows = Partition::of(product.rows.size(), 1, kCellSide);
  const Partition columns = Partition::of(product.columns.size(), 1, kCellSide);
  const int64_t cells = product.batch.size() * rows.parts * columns.parts;
  const int64_t cost = std::min<int64_t>(cost_of(product) / cells, INT32_MAX) * kScalarCost;
  parallel_for(cells, cost, [&](int64_t begin, int64_t end) {
    for (int64_t cell = begin; cell < end; ++cell) {
      const int64_t row = cell / columns.parts;
      const Block block{product.origin + product.batch.at(row / rows.parts), product.rows,
                        rows[row % rows.parts], product.columns, columns[cell % columns.parts]};
      std::array<int32_t, kCellSide * kCellSide> all;
      const std::span positions(all.data(), block.rows.size() * block.columns.size());
      std::iota(positions.begin(), positions.end(), 0);
      compute_exactly(product, block, positions, block.columns.size());
    }
  });
}

}  // namespace halfulp::cpu
