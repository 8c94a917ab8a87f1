#include "ops/indexed/cpu/indices.h"

#include <atomic>

#include "core/layout.h"
#include "cpu/parallel.h"
#include "numeric/integer.h"

namespace halfulp::cpu {
namespace {

using Walk = Loop<2>;  // Operand 0 is the copy, and operand 1 the indices as they were given.

// The top bit of either difference shows a number that is out of range, with no branch.
template <class Index>
bool are_in_range(const Index* indices, int64_t stride, int64_t count, const Range& range) {
  uint64_t signs = 0;
  const auto scan = [&](int64_t step) {
    for (int64_t i = 0; i < count; ++i) {
      const auto index = static_cast<uint64_t>(int64_t{indices[i * step]});
      signs |= (index - range.begin) | (range.end - 1 - index);
    }
  };
  stride == 1 ? scan(1) : scan(stride);
  return signs >> 63 == 0;
}

template <class Index>
void check_range(const Indexing& indexing, const Walk& walk, const Index* indices,
                 const Range& range, int64_t axis) {
  const int64_t stride = walk[walk.rank() - 1].stride[1];
  std::atomic<bool> holds = true;
  parallel_for(walk.size(), 1, [&](int64_t begin, int64_t end) {
    walk.for_each_run(begin, end, [&](const Walk::Offsets& at, int64_t count) {
      if (!are_in_range(indices + at[1], stride, count, range)) holds = false;
    });
  });
  if (holds) return;
  walk.for_each([&](const Walk::Offsets& at) {
    if (are_in_range(indices + at[1], 0, 1, range)) return;
    indexing.check.fail<IndexError>("index ", indices[at[1]], " is out of range for axis ",
                                    axis - indexing.mapped, " of ", indexing.table_name,
                                    ", whose length is ", range.end);
  });
}

// Appends a coordinate to the row-major numbers in `places`.
template <class Index>
void append(const Walk& walk, const Index* indices, int64_t length, bool is_first,
            int64_t* places) {
  const int64_t stride = walk[walk.rank() - 1].stride[1];
  parallel_for(walk.size(), 2, [&](int64_t begin, int64_t end) {
    walk.for_each_run(begin, end, [&](const Walk::Offsets& at, int64_t count) {
      int64_t* to = places + at[0];
      for (int64_t i = 0; i < count; ++i) {
        const int64_t index = indices[at[1] + i * stride];
        to[i] = (is_first ? 0 : to[i] * length) + (index < 0 ? index + length : index);
      }
    });
  });
}

}  // namespace

CheckedIndices::CheckedIndices(const Indexing& indexing, const ConstView& index,
                               const Dims& table_shape)
    : view_(index) {
  const bool has_tuples = indexing.kind == Indexing::Kind::kTuples;
  const int rank = index.shape.size() - (has_tuples ? 1 : 0);
  view_.shape = Dims(std::span(index.shape.begin(), rank));
  view_.strides = Dims(std::span(index.strides.begin(), rank));
  if (element_count(view_.shape) == 0) return;

  // An index that is broadcast is read, and copied, only once.
  Dims distinct = view_.shape;
  for (int axis = 0; axis < rank; ++axis) {
    if (index.strides[axis] == 0) distinct[axis] = 1;
  }
  const Dims packed = broadcast_strides(distinct, contiguous_strides(distinct), distinct);
  Walk walk(distinct, {packed, view_.strides});
  walk.merge();
  int64_t* places = nullptr;
  if (has_tuples || index.dtype != DType::kInt64) {
    view_.data = places = copy_.reserve<int64_t>(walk.size());
    view_.dtype = DType::kInt64;
    view_.strides = packed;
  }
  for (int i = 0; i < indexing.axes.size(); ++i) {
    const auto axis = static_cast<int>(indexing.axes[i]);
    const int64_t length = axis < table_shape.size() ? table_shape[axis] : 1;
    const auto take = [&](const auto* data) {
      if (has_tuples) data += i * index.strides[rank];
      check_range(indexing, walk, data, {has_tuples ? -length : 0, length}, axis);
      if (places != nullptr) append(walk, data, length, i == 0, places);
    };
    index.dtype == DType::kInt64 ? take(static_cast<const int64_t*>(index.data))
                                 : take(static_cast<const int32_t*>(index.data));
  }
}

}  // namespace halfulp::cpu
