#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>

#include "core/checks.h"
#include "core/loop.h"
#include "halfulp/indexed.h"

// Every indexed op has three arrays. Indices name places in a table, and each index has some items,
// which are either copied from its place or added to it.
namespace halfulp {

// How an op's indices pair its items with the table.
struct Indexing {
  enum class Kind : uint8_t {
    kRows,      // Indices of any shape name rows, as in `embedding`.
    kSlices,    // A vector of them names slices, as in `index_add`.
    kElements,  // Each item has an index of its own, as in `scatter_add`.
    kTuples,    // Their last axis has one for each of several axes, and negative ones wrap round.
  };

  // Each of these checks its arguments against the table's shape. The first `mapped` axes of all
  // three arrays run through separate problems, as under vmap, and `axis` does not count those.
  static Indexing of_embedding(const Dims& table, const EmbeddingOptions& options,
                               int64_t mapped = 0);
  static Indexing of_index_add(const Dims& table, int64_t axis, double alpha, int64_t mapped = 0);
  static Indexing of_scatter_add(const Dims& table, int64_t axis, int64_t mapped = 0);
  // As in NumPy, the items lack the table's `axes`, and have the indices' axes from `place` on.
  static Indexing of_tuples(const Dims& table, const Dims& axes, int64_t place, int64_t mapped);

  // The shape of the items that the indices would copy.
  [[nodiscard]] Dims items_shape(const Dims& table, const Dims& index) const;
  void check_shapes(const Dims& table, const Dims& index, const Dims& items) const;

  Kind kind;
  Checks check;
  const char* table_name;
  const char* index_name;
  const char* items_name;
  int mapped = 0;
  Dims axes{};  // The table's axes that the indices choose along.
  int place = 0;

  double alpha = 1;
  int64_t skipped = -1;   // Nothing is added to this place, and zeros are copied from it.
  bool averages = false;  // Each sum is divided by its number of terms.
};

// A call's geometry, for indices that are single int64 numbers.
struct IndexPlan {
  static constexpr size_t kTable = 0;
  static constexpr size_t kItems = 1;
  static constexpr size_t kIndex = 2;
  using Axes = Loop<3>;

  // The shapes must have been checked.
  IndexPlan(const Indexing& indexing, ConstView table, ConstView index, ConstView items);

  // Several kinds of axes as one loop, in the items' order in memory.
  static Axes joined(std::initializer_list<const Axes*> kinds);

  [[nodiscard]] int64_t offset_of(int64_t place) const {
    return places.rank() == 1 ? place * places[0].stride[kTable] : places.at(place)[kTable];
  }

  Axes places;  // An index counts along these in row-major order, which move only in the table.
  Axes terms;   // These move in the items and the indices, and so run through one sum's terms.
  Axes batch;   // These move in all three.
  Axes rows;    // These move in the table and the items, whose elements along them share an index.
};

}  // namespace halfulp
