#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "cpu/function_ref.h"
#include "cpu/target.h"
#include "cpu/update/kernels.h"
#include "ops/indexed/plan.h"

// The methods that add items to a table in place. Each bounds its sums, with the
// processor rounding upward, and adds exactly where the two bounds round differently.
namespace halfulp::cpu {

struct IndexedSum {
  IndexPlan plan;
  DType dtype;
  void* table;
  const void* items;
  const int64_t* indices;
  double alpha;
  int64_t skipped;
  bool averages;
};

// With more places than this for each term, it is quicker to sort the terms than to visit the
// places.
inline constexpr int64_t kMostPlacesForATerm = 16;

// The terms of one member of the batch, grouped by their place.
class Groups {
 public:
  // A kernel may read so many offsets past the end of a group, to prefetch their items.
  static constexpr int64_t kLookAhead = 8;

  struct Group {
    int64_t place;
    int64_t begin;  // Among all the terms.
    int64_t end;
  };

  // The indices start at this offset.
  void assign(const IndexedSum& sum, int64_t first_index);

  [[nodiscard]] std::span<const Group> all() const { return groups_; }
  // Where the group's terms are among the items.
  [[nodiscard]] std::span<const int64_t> offsets(const Group& group) const {
    return {&offsets_[group.begin], &offsets_[group.end]};
  }

 private:
  std::vector<Group> groups_;  // In the order of their places.
  std::vector<int64_t> offsets_;
  std::vector<int64_t> cursors_;
  std::vector<std::pair<int64_t, int64_t>> sorted_;
};

// The bits of the table's element at `in_table`, once the items at in_items + offsets are added.
uint64_t add_exactly(const IndexedSum& sum, int64_t in_table, int64_t in_items,
                     std::span<const int64_t> offsets);

// row += alpha * (the sum of the rows at items + offsets) / divisor.
struct RowSum {
  void* row;
  const void* items;
  std::span<const int64_t> offsets;
  int64_t length;  // At least the kernel's lanes.
  double alpha;
  double divisor;
  FunctionRef<uint64_t(int64_t column)> settle;
};

struct RowSumKernels {
  int64_t lanes;
  void (*add)(const RowSum&);  // The processor must be rounding upward.
};

HALFULP_SIMD_TABLE_FOR(kBestCommonTarget, DType::kFloat32, RowSumKernels, row_sum_kernels)

// Groups the terms, and adds each group's rows in registers. Without kernels, it adds exactly.
void add_by_groups(const IndexedSum& sum, const RowSumKernels* kernels);

// For items that are not in rows. Every place gets a cell that holds the bounds of its sum.
void add_in_cells(const IndexedSum& sum, const updates::Kernels& kernels);

}  // namespace halfulp::cpu
