#include "cpu/product/method.h"

#include <algorithm>

#include "cpu/parallel.h"

namespace halfulp::cpu {

int64_t cost_of(const Contraction& product) {
  const auto size = [](const Axes& axes) { return static_cast<double>(axes.size()); };
  const double rows = size(product.rows);
  const double columns = size(product.columns);
  const double terms = size(product.terms);
  const double each = rows * columns * (terms / 4 + 3) + (rows + columns) * terms;
  return static_cast<int64_t>(std::min(size(product.batch) * each, 0x1p62));
}

GridMethod::GridMethod(const Contraction& product, Partition rows, Partition columns,
                       Partition terms)
    : product_(product), rows_(rows), columns_(columns), terms_(terms) {
  const int64_t batch = product.batch.size();
  const auto count = [&] { return batch * rows_.parts * columns_.parts; };
  const int threads = threads_for(cost_of(product));
  // Threads that share one block's terms pack nothing twice, but have to add up their sums.
  const bool shares_terms = count() == 1 && terms.parts >= 4 * threads;
  while (!shares_terms && count() % threads != 0 && count() < 8 * threads) {
    const bool cuts_rows = rows_.parts < rows_.units() && rows_.longest() > columns_.longest();
    Partition& side = cuts_rows || columns_.parts == columns_.units() ? rows_ : columns_;
    if (side.parts == side.units()) break;
    ++side.parts;
  }
  blocks = count();
  steps = terms.parts;
}

void GridMethod::visit_block(int64_t index, FunctionRef<void(const Block&)> visit) const {
  const int64_t row = index / columns_.parts;
  visit({product_.origin + product_.batch.at(row / rows_.parts), product_.rows,
         rows_[row % rows_.parts], product_.columns, columns_[index % columns_.parts]});
}

}  // namespace halfulp::cpu
