#include "kernels/kernels.h"
#include "ops/indexed/op.h"

namespace halfulp::bindings {
namespace {

// Each of these reads an op's parameters, for a table of this shape.
using Reader = Indexing(Call& call, const Dims& table);

EmbeddingOptions embedding_options(Call& call) {
  return {call.optional_integer(), call.flag(), call.flag()};
}

Indexing looked_up_rows(Call& call, const Dims& table) {
  const EmbeddingOptions options = embedding_options(call);
  return indexed::lookup(table, options, call.integer());
}

Indexing rows(Call& call, const Dims& table) {
  const EmbeddingOptions options = embedding_options(call);
  return Indexing::of_embedding(table, options, call.integer());
}

Indexing slices(Call& call, const Dims& table) {
  const int64_t axis = call.integer();
  const double alpha = call.real();
  return Indexing::of_index_add(table, axis, alpha, call.integer());
}

Indexing elements(Call& call, const Dims& table) {
  const int64_t axis = call.integer();
  return Indexing::of_scatter_add(table, axis, call.integer());
}

Indexing tuples(Call& call, const Dims& table) {
  const Dims axes = call.dims();
  const int64_t place = call.integer();
  return Indexing::of_tuples(table, axes, place, call.integer());
}

template <Reader kRead>
void picked(Call& call) {
  const ConstView& table = call.array();
  const ConstView& index = call.array();
  const Indexing indexing = kRead(call, table.shape);
  indexed::check_index_dtype(indexing, index);
  const Dims shape = indexing.items_shape(table.shape, index.shape);
  indexing.check_shapes(table.shape, index.shape, shape);
  const View y = call.contiguous(shape, table.dtype, table.device);
  call.fill([&](const Context& /*context*/) { indexed::pick(indexing, table, index, y); });
}

template <Reader kRead>
void picked_gradient(Call& call) {
  const ConstView& dy = call.array();
  const ConstView& index = call.array();
  const ConstView table = call.differentiated_input(dy);
  const Indexing indexing = kRead(call, table.shape);
  const View dtable = call.like(table, table.shape, table.dtype);
  call.fill(
      [&](const Context& /*context*/) { indexed::pick_backward(indexing, dy, index, dtable); });
}

template <Reader kRead>
void added(Call& call) {
  const ConstView& x = call.array();
  const ConstView& index = call.array();
  const ConstView& items = call.array();
  const Indexing indexing = kRead(call, x.shape);
  indexed::check_index_dtype(indexing, index);
  indexing.check_shapes(x.shape, index.shape, items.shape);
  const View y = call.like(x, x.shape, x.dtype);
  call.fill([&](const Context& /*context*/) { indexed::add(indexing, x, index, items, y); });
}

template <Reader kRead>
void table_gradient(Call& call) {
  const ConstView& dy = call.array();
  const ConstView x = call.differentiated_input(dy);
  const Indexing indexing = kRead(call, x.shape);
  const View dx = call.like(x, x.shape, x.dtype);
  call.fill(
      [&](const Context& /*context*/) { indexed::add_backward_table(indexing.check, dy, dx); });
}

template <Reader kRead>
void items_gradient(Call& call) {
  const ConstView& dy = call.array();
  const ConstView& index = call.array();
  const ConstView items = call.differentiated_input(dy);
  const Indexing indexing = kRead(call, dy.shape);
  const View ditems = call.like(items, items.shape, items.dtype);
  call.fill([&](const Context& /*context*/) {
    indexed::add_backward_items(indexing, dy, index, ditems);
  });
}

}  // namespace

Kernels indexed_kernels() {
  return {{"embedding", picked<looked_up_rows>},
          {"embedding_backward", picked_gradient<rows>},
          {"gather", picked<elements>},
          {"gather_backward", picked_gradient<elements>},
          {"index", picked<tuples>},
          {"index_backward", picked_gradient<tuples>},
          {"index_add", added<slices>},
          {"index_add_backward_x", table_gradient<slices>},
          {"index_add_backward_source", items_gradient<slices>},
          {"scatter_add", added<elements>},
          {"scatter_add_backward_x", table_gradient<elements>},
          {"scatter_add_backward_src", items_gradient<elements>},
          {"index_put", added<tuples>},
          {"index_put_backward_x", table_gradient<tuples>},
          {"index_put_backward_values", items_gradient<tuples>}};
}

}  // namespace halfulp::bindings
