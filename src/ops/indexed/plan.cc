#include "ops/indexed/plan.h"

#include <algorithm>

#include "core/axes.h"

namespace halfulp {
namespace {

using Kind = Indexing::Kind;

bool contains(const Dims& axes, int64_t axis) {
  return std::ranges::find(axes, axis) != axes.end();
}

// As in PyTorch, `index_add` and `scatter_add` take an array without axes for a vector of one.
Dims as_vector(const Indexing& indexing, Dims dims, int64_t filler = 1) {
  const bool takes_scalars = indexing.kind == Kind::kSlices || indexing.kind == Kind::kElements;
  if (takes_scalars && dims.size() == indexing.mapped) dims.push_back(filler);
  return dims;
}

// Returns the rank without the mapped axes.
int own_rank(Indexing& indexing, const Dims& table, int64_t mapped) {
  indexing.check.shape(indexing.table_name, table);
  if (mapped < 0 || mapped > table.size()) indexing.check.fail("the mapped axes are not valid");
  indexing.mapped = static_cast<int>(mapped);
  return table.size() - indexing.mapped;
}

Indexing along_axis(Indexing indexing, const Dims& table, int64_t axis, int64_t mapped) {
  const int rank = own_rank(indexing, table, mapped);
  indexing.place = indexing.mapped + checked_axis(indexing.check, axis, rank);
  indexing.axes = {indexing.place};
  return indexing;
}

}  // namespace

Indexing Indexing::of_embedding(const Dims& table, const EmbeddingOptions& options,
                                int64_t mapped) {
  Indexing indexing{Kind::kRows, Checks("embedding"), "weight", "x", "grad_out"};
  if (own_rank(indexing, table, mapped) != 2) {
    indexing.check.fail("weight must have 2 axes, got shape ", table);
  }
  indexing = along_axis(indexing, table, 0, mapped);
  indexing.averages = options.scale_grad_by_freq;
  if (!options.padding_idx) return indexing;
  const int64_t row = *options.padding_idx;
  const int64_t rows = table[indexing.place];
  if (row < -rows || row >= rows) {
    indexing.check.fail("padding_idx must name one of the ", rows, " rows of weight, got ", row);
  }
  indexing.skipped = row < 0 ? row + rows : row;
  return indexing;
}

Indexing Indexing::of_index_add(const Dims& table, int64_t axis, double alpha, int64_t mapped) {
  Indexing indexing{Kind::kSlices, Checks("index_add"), "x", "index", "source"};
  indexing.alpha = alpha;
  return along_axis(indexing, table, axis, mapped);
}

Indexing Indexing::of_scatter_add(const Dims& table, int64_t axis, int64_t mapped) {
  return along_axis({Kind::kElements, Checks("scatter_add"), "x", "index", "src"}, table, axis,
                    mapped);
}

Indexing Indexing::of_tuples(const Dims& table, const Dims& axes, int64_t place, int64_t mapped) {
  Indexing indexing{Kind::kTuples, Checks("index"), "x", "index", "values"};
  const int rank = own_rank(indexing, table, mapped);
  for (const int64_t axis : axes) {
    if (axis < 0 || axis >= rank || contains(indexing.axes, mapped + axis)) {
      indexing.check.fail("axes must name distinct axes of x, got ", axes, " for shape ", table);
    }
    indexing.axes.push_back(mapped + axis);
  }
  if (place < 0 || place > rank - axes.size())
    indexing.check.fail("place is not valid, got ", place);
  indexing.place = static_cast<int>(mapped + place);
  return indexing;
}

Dims Indexing::items_shape(const Dims& table, const Dims& index) const {
  check.shape(index_name, index);
  const int rank = index.size() - (kind == Kind::kTuples ? 1 : 0);
  if (rank < mapped || !std::equal(table.begin(), table.begin() + mapped, index.begin()) ||
      (kind == Kind::kTuples && index[rank] != axes.size())) {
    check.fail(index_name, " of shape ", index, " does not suit ", table_name, " of shape ", table);
  }
  if (kind == Kind::kElements) return index;
  if (table.size() - axes.size() + rank - mapped > kMaxRank) {
    check.fail("the result must have at most 8 axes, got ", index_name, " of shape ", index);
  }
  Dims others;
  for (int axis = 0; axis < table.size(); ++axis) {
    if (!contains(axes, axis)) others.push_back(table[axis]);
  }
  Dims shape(std::span(others.begin(), others.begin() + place));
  for (int axis = mapped; axis < rank; ++axis) shape.push_back(index[axis]);
  for (int axis = place; axis < others.size(); ++axis) shape.push_back(others[axis]);
  check.result_shape(shape);
  return shape;
}

void Indexing::check_shapes(const Dims& table, const Dims& index, const Dims& items) const {
  const Dims places = as_vector(*this, table);
  const Dims indices = as_vector(*this, index);
  const Dims terms = as_vector(*this, items);
  if (kind == Kind::kSlices && indices.size() != mapped + 1) {
    check.fail("index must have at most 1 axis, got shape ", index);
  }
  const Dims expected = items_shape(places, indices);
  if (kind != Kind::kElements) {
    if (terms == expected && (kind != Kind::kSlices || items.size() == table.size())) return;
    check.fail(items_name, " must have shape ", table.size() == mapped ? table : expected, " for ",
               table_name, " of shape ", table, " and ", index_name, " of shape ", index, ", got ",
               items);
  }
  if (indices.size() != places.size() || terms.size() != places.size()) {
    check.fail("x, index and src must have the same number of axes, got shapes ", table, ", ",
               index, " and ", items);
  }
  for (int axis = 0; axis < places.size(); ++axis) {
    if (indices[axis] > terms[axis] || (axis != place && indices[axis] > places[axis])) {
      check.fail("index must be no longer than src, nor than x except along the axis, got shapes ",
                 index, ", ", items, " and ", table);
    }
  }
}

IndexPlan::Axes IndexPlan::joined(std::initializer_list<const Axes*> kinds) {
  Axes all;
  for (const Axes* axes : kinds) {
    for (int axis = 0; axis < axes->rank(); ++axis) {
      if ((*axes)[axis].length != 1) all.push_back((*axes)[axis]);
    }
  }
  all.sort_by(kItems);
  all.merge();
  return all;
}

IndexPlan::IndexPlan(const Indexing& indexing, ConstView table, ConstView index, ConstView items) {
  for (ConstView* view : {&table, &index, &items}) {
    view->shape = as_vector(indexing, view->shape);
    view->strides = as_vector(indexing, view->strides, 0);
  }
  const bool is_elementwise = indexing.kind == Kind::kElements;
  const int place = indexing.place;
  const int term_rank = is_elementwise ? 1 : index.shape.size() - indexing.mapped;
  for (const int64_t axis : indexing.axes) {
    places.push_back(
        {table.shape[static_cast<int>(axis)], {table.strides[static_cast<int>(axis)]}});
  }
  for (int i = 0; i < term_rank; ++i) {
    const int axis = (is_elementwise ? place : indexing.mapped) + i;
    terms.push_back({index.shape[axis], {0, items.strides[place + i], index.strides[axis]}});
  }
  for (int axis = 0, item_axis = 0; axis < table.shape.size(); ++axis) {
    if (contains(indexing.axes, axis)) continue;
    if (item_axis == place) item_axis += term_rank;
    const bool is_in_index = is_elementwise || axis < indexing.mapped;
    const Axes::Axis step{
        (is_in_index ? index : table).shape[axis],
        {table.strides[axis], items.strides[item_axis++], is_in_index ? index.strides[axis] : 0}};
    (step.stride[kIndex] != 0 ? batch : rows).push_back(step);
  }
  places.merge();
  terms.sort_by(kItems);
  batch.sort_by(kItems);
  rows.sort_by(kTable);
  for (Axes* axes : {&terms, &batch, &rows}) axes->merge();
}

}  // namespace halfulp
