#pragma once

#include "cpu/scratch.h"
#include "ops/indexed/plan.h"

namespace halfulp::cpu {

// A call's indices as single int64 numbers, all in range. Other kinds are converted into a copy.
class CheckedIndices {
 public:
  // Throws IndexError.
  CheckedIndices(const Indexing& indexing, const ConstView& index, const Dims& table_shape);

  [[nodiscard]] const ConstView& view() const { return view_; }
  [[nodiscard]] const int64_t* data() const { return static_cast<const int64_t*>(view_.data); }

 private:
  ConstView view_;
  Scratch copy_;
};

}  // namespace halfulp::cpu
