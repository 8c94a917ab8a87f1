#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

#include "cpu/reduce/operand.h"
#include "numeric/integer.h"

namespace halfulp::cpu::reduce {

// Consecutive elements of a loop that form a box.
struct Box {
  Offsets offsets;  // Of the first element.
  int64_t first;
  int64_t size;
};

// Cuts a loop into boxes, which take the inner axes whole and a piece of the next one.
class Partition {
 public:
  Partition() = default;

  // A box has at most about `most` elements. Pieces are multiples of `multiple`, but for the last.
  Partition(const Axes& axes, int64_t most, int64_t multiple) {
    if (axes.size() == 0) return;
    int cut = axes.rank() - 1;
    for (; cut > 0 && inner_size_ * axes[cut].length <= most; --cut)
      inner_size_ *= axes[cut].length;
    length_ = axes[cut].length;
    // Equal pieces leave no sliver at the end.
    piece_ = ceil_div(length_, ceil_div(length_, most / inner_size_));
    if (inner_size_ == 1) piece_ = std::min(round_up(piece_, multiple), length_);
    pieces_ = ceil_div(length_, piece_);
    for (int axis = 0; axis <= cut; ++axis) outer_.push_back(axes[axis]);
    outer_[cut].length = pieces_;
    for (int64_t& stride : outer_[cut].stride) stride *= piece_;
    for (int axis = cut; axis < axes.rank(); ++axis) inner_.push_back(axes[axis]);
    inner_[0].length = piece_;
    count_ = outer_.size();
  }

  [[nodiscard]] int64_t count() const { return count_; }
  [[nodiscard]] int64_t largest() const { return piece_ * inner_size_; }

  Box operator[](int64_t number) const {
    const int64_t begin = number % pieces_ * piece_;
    return {outer_.at(number), (number / pieces_ * length_ + begin) * inner_size_,
            std::min(piece_, length_ - begin) * inner_size_};
  }

  // The step of an operand from each element of a box to the next, if that never varies.
  [[nodiscard]] std::optional<int64_t> even_stride(int operand) const {
    if (count_ == 0) return 0;
    const int64_t stride = inner_[inner_.rank() - 1].stride[operand];
    int64_t expected = stride;
    for (int axis = inner_.rank() - 1; axis >= 0; expected *= inner_[axis--].length) {
      if (inner_[axis].length > 1 && inner_[axis].stride[operand] != expected) return std::nullopt;
    }
    return stride;
  }

  // Appends a box's axes to a copy from an operand into a buffer, where they are `step` apart.
  void append(const Box& box, int operand, int64_t step, Loop<2>& copy) const {
    int64_t size = box.size;
    for (int axis = 0; axis < inner_.rank(); ++axis) {
      const int64_t length = axis == 0 ? box.size / inner_size_ : inner_[axis].length;
      size /= length;
      copy.push_back({length, {size * step, inner_[axis].stride[operand]}});
    }
  }

 private:
  Axes outer_;  // From box to box.
  Axes inner_;  // Within the largest box.
  int64_t inner_size_ = 1;
  int64_t length_ = 0;  // Of the axis that is cut.
  int64_t piece_ = 0;
  int64_t pieces_ = 0;
  int64_t count_ = 0;
};

}  // namespace halfulp::cpu::reduce
