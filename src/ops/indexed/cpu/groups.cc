#include <algorithm>
#include <optional>

#include "core/element.h"
#include "cpu/float_mode.h"
#include "cpu/parallel.h"
#include "cpu/settle.h"
#include "numeric/exact_dot.h"
#include "numeric/exact_sum.h"
#include "numeric/integer.h"
#include "ops/indexed/cpu/sums.h"

namespace halfulp::cpu {
namespace {

using Axes = IndexPlan::Axes;
using Group = Groups::Group;
constexpr size_t kTable = IndexPlan::kTable;
constexpr size_t kItems = IndexPlan::kItems;
constexpr size_t kIndex = IndexPlan::kIndex;

template <class F>
BitsOf<F> add_exactly_in(const IndexedSum& sum, double start, const BitsOf<F>* items,
                         std::span<const int64_t> offsets) {
  if (sum.averages && offsets.size() > 1) {
    return settle(sum.dtype, Zeros::kPositive, [&]<class Number>(Tier<Number>) {
      Number total;
      for (const int64_t offset : offsets) total += to_double<F>(items[offset]);
      return total * sum.alpha / static_cast<double>(offsets.size()) + start;
    });
  }
  // Most short sums are exact in a double. An overflow or a term that is not finite leaves a NaN.
  bool is_exact = sum.alpha == 1;
  double total = start;
  for (size_t i = 0; is_exact && i < offsets.size(); ++i) {
    const TwoSum step(total, to_double<F>(items[offsets[i]]));
    total = step.sum;
    is_exact = step.rest == 0;
  }
  if (is_exact) return from_double<F>(total + 0.0);
  count_slow_path(SlowPath::kExactSum);
  if constexpr (Half<F>) {
    if (sum.alpha == 1) {
      ExactSum<F> exact;
      exact.add(from_double<F>(start));
      for (const int64_t offset : offsets) exact.add(items[offset]);
      return exact.round();
    }
  }
  ExactDot exact;
  for (const int64_t offset : offsets) exact.add_product(to_double<F>(items[offset]), 1);
  if (sum.alpha != 1) exact.scale(sum.alpha);
  exact.add_product(start, 1);
  return exact.round<F>();
}

// One member of the batch. Its work is in stretches, each a part of a row through all the groups.
class GroupAdder {
 public:
  GroupAdder(const IndexedSum& sum, const RowSumKernels* kernels, const Groups& groups,
             const Axes::Offsets& origin)
      : sum_(sum),
        kernels_(kernels),
        groups_(groups),
        origin_(origin),
        outer_(sum.plan.rows),
        row_(outer_.pop_back()) {
    outer_.merge();
  }

  void run() const {
    const std::span<const Group> all = groups_.all();
    if (all.empty()) return;
    const int64_t terms = all.back().end;
    // Threads take whole groups, unless one is so long that they must share its columns.
    const bool is_uneven =
        std::ranges::any_of(all, [&](const Group& it) { return it.end - it.begin > terms / 4; });
    const int64_t lanes = kernels_ != nullptr ? kernels_->lanes : 1;
    const int64_t vectors = row_.length / lanes;
    const int64_t parts = is_uneven ? std::min<int64_t>(thread_count(), vectors) : 1;
    const int64_t cost = row_.length / parts * (kernels_ != nullptr ? 2 : kScalarCost);
    parallel_for(outer_.size() * parts * terms, cost, [&](int64_t begin, int64_t end) {
      std::optional<RoundUpward> upward;
      if (kernels_ != nullptr) upward.emplace();
      for (int64_t stretch = begin / terms; stretch * terms < end; ++stretch) {
        const int64_t part = stretch % parts;
        const Range columns{part * vectors / parts * lanes,
                            part + 1 == parts ? row_.length : (part + 1) * vectors / parts * lanes};
        const Axes::Offsets at = outer_.at(stretch / parts);
        // A group belongs to the run that has its first term.
        auto group = std::ranges::lower_bound(all, begin - stretch * terms, {}, &Group::begin);
        for (; group != all.end() && group->begin < end - stretch * terms; ++group)
          add(*group, at, columns);
      }
    });
  }

 private:
  void add(const Group& group, const Axes::Offsets& at, Range columns) const {
    const auto first = [&](size_t array) {
      return origin_[array] + at[array] + columns.begin * row_.stride[array];
    };
    const int64_t in_table = first(kTable) + sum_.plan.offset_of(group.place);
    const int64_t in_items = first(kItems);
    const std::span<const int64_t> offsets = groups_.offsets(group);
    const auto exactly = [&](int64_t column) {
      return add_exactly(sum_, in_table + column * row_.stride[kTable],
                         in_items + column * row_.stride[kItems], offsets);
    };
    if (kernels_ == nullptr) {
      for (int64_t column = 0; column < columns.size(); ++column) {
        write_element(sum_.table, sum_.dtype, in_table + column * row_.stride[kTable],
                      exactly(column));
      }
      return;
    }
    kernels_->add({static_cast<std::byte*>(sum_.table) + in_table * width_,
                   static_cast<const std::byte*>(sum_.items) + in_items * width_, offsets,
                   columns.size(), sum_.alpha,
                   static_cast<double>(sum_.averages ? offsets.size() : 1), [&](int64_t column) {
                     const DefaultFloatMode mode;
                     return exactly(column);
                   }});
  }

  const IndexedSum& sum_;
  const RowSumKernels* kernels_;
  const Groups& groups_;
  Axes::Offsets origin_;
  Axes outer_;
  Axes::Axis row_;
  int width_ = size_of(sum_.dtype);
};

}  // namespace

void Groups::assign(const IndexedSum& sum, int64_t first_index) {
  const Axes& terms = sum.plan.terms;
  const auto for_each_term = [&](const auto& visit) {
    const Axes::Offsets step = terms[terms.rank() - 1].stride;
    terms.for_each_run(0, terms.size(), [&](const Axes::Offsets& at, int64_t count) {
      for (int64_t i = 0; i < count; ++i) {
        const int64_t place = sum.indices[first_index + at[kIndex] + i * step[kIndex]];
        if (place != sum.skipped) visit(place, at[kItems] + i * step[kItems]);
      }
    });
  };
  groups_.clear();
  offsets_.assign(terms.size() + kLookAhead, 0);
  const int64_t places = sum.plan.places.size();
  int64_t count = 0;
  if (places / kMostPlacesForATerm <= terms.size()) {  // A counting sort.
    cursors_.assign(places, 0);
    for_each_term([&](int64_t place, int64_t /*offset*/) { ++cursors_[place]; });
    for (int64_t place = 0; place < places; ++place) {
      if (cursors_[place] == 0) continue;
      groups_.push_back({place, count, count + cursors_[place]});
      cursors_[place] = std::exchange(count, groups_.back().end);
    }
    for_each_term([&](int64_t place, int64_t offset) { offsets_[cursors_[place]++] = offset; });
    return;
  }
  sorted_.clear();
  for_each_term([&](int64_t place, int64_t offset) { sorted_.emplace_back(place, offset); });
  std::ranges::sort(sorted_, {}, &std::pair<int64_t, int64_t>::first);
  for (const auto& [place, offset] : sorted_) {
    if (groups_.empty() || groups_.back().place != place) groups_.push_back({place, count, count});
    offsets_[count] = offset;
    groups_.back().end = ++count;
  }
}

uint64_t add_exactly(const IndexedSum& sum, int64_t in_table, int64_t in_items,
                     std::span<const int64_t> offsets) {
  return with_format(sum.dtype, [&]<class F>(F) -> uint64_t {
    return add_exactly_in<F>(sum, to_double<F>(static_cast<const BitsOf<F>*>(sum.table)[in_table]),
                             static_cast<const BitsOf<F>*>(sum.items) + in_items, offsets);
  });
}

void add_by_groups(const IndexedSum& sum, const RowSumKernels* kernels) {
  const IndexPlan& plan = sum.plan;
  const int64_t cost = plan.terms.size() * (kScalarCost + plan.rows.size());
  // The loops inside get the threads if the batch has only one member.
  parallel_for(plan.batch.size(), cost, [&](int64_t begin, int64_t end) {
    Groups groups;
    plan.batch.for_each(begin, end, [&](const Axes::Offsets& origin) {
      groups.assign(sum, origin[kIndex]);
      GroupAdder(sum, kernels, groups, origin).run();
    });
  });
}

}  // namespace halfulp::cpu
