#pragma once

#include "ops/indexed/plan.h"

// The checked ops for any Indexing. The public functions are these without mapped axes. The
// bindings also use them for vmap, and for the gradients of PyTorch's indexing.
namespace halfulp::indexed {

// y is x with the items added.
void add(const Indexing& indexing, const ConstView& x, const ConstView& index,
         const ConstView& items, const View& y);
void add_backward_table(const Checks& check, const ConstView& dy, const View& dx);
void add_backward_items(const Indexing& indexing, const ConstView& dy, const ConstView& index,
                        const View& ditems);

// y holds the items that the indices name in the table.
void pick(const Indexing& indexing, const ConstView& table, const ConstView& index, const View& y);
void pick_backward(const Indexing& indexing, const ConstView& dy, const ConstView& index,
                   const View& dtable);

// An embedding's forward pass copies the padding row, unless its options ask for zeros.
Indexing lookup(const Dims& weight_shape, const EmbeddingOptions& options, int64_t mapped = 0);

// The checks that need no data.
void check_index_dtype(const Indexing& indexing, const ConstView& index);

}  // namespace halfulp::indexed
