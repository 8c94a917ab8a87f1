#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdlib>

#include "halfulp/array.h"

// GCC loses track of the rank, and suspects the axes past it.
#pragma GCC diagnostic push
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif

namespace halfulp {

// Frames add an axis to the largest rank.
inline constexpr int kMaxLoopRank = kMaxRank + 1;

// A nest of loops over several strided arrays at once, outermost axis first.
template <size_t kOperands>
class Loop {
 public:
  using Offsets = std::array<int64_t, kOperands>;

  struct Axis {
    int64_t length;
    Offsets stride;

    bool operator==(const Axis&) const = default;
  };

  // Small copies pay for making and copying loops, so these leave the unused axes alone.
  Loop() {}
  Loop(const Loop& other) { *this = other; }
  Loop& operator=(const Loop& other) {  // NOLINT(bugprone-unhandled-self-assignment)
    rank_ = other.rank_;
    for (int axis = 0; axis < rank_; ++axis) {
      axes_[axis] = other.axes_[axis];
      asm("");  // Or this becomes a call.
    }
    return *this;
  }
  Loop(const Dims& shape, const std::array<Dims, kOperands>& strides) {
    for (int axis = 0; axis < shape.size(); ++axis) {
      Offsets stride;
      for (size_t k = 0; k < kOperands; ++k) stride[k] = strides[k][axis];
      push_back({shape[axis], stride});
    }
  }

  void push_back(const Axis& axis) { axes_[rank_++] = axis; }
  Axis pop_back() { return axes_[--rank_]; }
  Axis take(int axis) {
    for (; axis + 1 < rank_; ++axis) std::swap(axes_[axis], axes_[axis + 1]);
    return pop_back();
  }

  [[nodiscard]] int rank() const { return rank_; }
  Axis& operator[](int axis) { return axes_[axis]; }
  const Axis& operator[](int axis) const { return axes_[axis]; }

  [[nodiscard]] int64_t size() const {
    int64_t size = 1;
    for (int axis = 0; axis < rank_; ++axis) size *= axes_[axis].length;
    return size;
  }

  bool operator==(const Loop& other) const {
    return rank_ == other.rank_ && std::equal(&axes_[0], &axes_[0] + rank_, &other.axes_[0]);
  }

  // Puts the axes in one operand's order in memory.
  void sort_by(size_t operand) {
    const auto stride = [&](int axis) { return std::abs(axes_[axis].stride[operand]); };
    for (int i = 1; i < rank_; ++i) {
      for (int j = i; j > 0 && stride(j) > stride(j - 1); --j) std::swap(axes_[j], axes_[j - 1]);
    }
  }

  // Visits the same elements in the same order with the fewest axes, but at least one.
  void merge() {
    int kept = 0;
    for (int i = 0; i < rank_; ++i) {
      const Axis axis = axes_[i];
      if (axis.length == 1) continue;
      if (kept > 0 && continues(axes_[kept - 1], axis)) {
        axes_[kept - 1] = {axes_[kept - 1].length * axis.length, axis.stride};
      } else {
        axes_[kept++] = axis;
      }
    }
    rank_ = kept;
    if (rank_ == 0) push_back({1, {}});
  }

  // The axis along which an operand moves least, but does move. The last, if there is none.
  [[nodiscard]] int fastest_axis(size_t operand) const {
    int fastest = rank_ - 1;
    int64_t least = INT64_MAX;
    for (int axis = 0; axis < rank_; ++axis) {
      const int64_t stride = std::abs(axes_[axis].stride[operand]);
      if (axes_[axis].length > 1 && stride != 0 && stride <= least) {
        least = stride;
        fastest = axis;
      }
    }
    return fastest;
  }

  // The axis for an inner loop: the last that is long enough to be worth one, or else the longest.
  [[nodiscard]] int row_axis(int64_t long_enough) const {
    int best = rank_ - 1;
    for (int axis = best - 1; axis >= 0 && axes_[best].length < long_enough; --axis) {
      if (axes_[axis].length > axes_[best].length) best = axis;
    }
    return best;
  }

  // Whether an operand's elements are visited one after another in memory.
  [[nodiscard]] bool is_contiguous(size_t operand) const {
    int64_t expected = 1;
    for (int axis = rank_ - 1; axis >= 0; --axis) {
      if (axes_[axis].length > 1 && axes_[axis].stride[operand] != expected) return false;
      expected *= axes_[axis].length;
    }
    return true;
  }

  // The offsets of one element, counted in row-major order. The loop has at least one axis.
  [[nodiscard]] Offsets at(int64_t index) const {
    Offsets offsets{};
    for (int axis = rank_ - 1; axis > 0; index /= axes_[axis--].length) {
      advance(offsets, axis, index % axes_[axis].length);
    }
    advance(offsets, 0, index);
    return offsets;
  }

  // Calls visit(offsets) for the elements [begin, end) in row-major order.
  template <class Visit>
  void for_each(int64_t begin, int64_t end, Visit&& visit) const {
    if (begin >= end) return;
    std::array<int64_t, kMaxLoopRank> index{};
    Offsets offsets{};
    int64_t rest = begin;
    for (int axis = rank_ - 1; axis >= 0 && rest != 0; --axis) {
      index[axis] = rest % axes_[axis].length;
      rest /= axes_[axis].length;
      advance(offsets, axis, index[axis]);
    }
    for (int64_t i = begin;;) {
      visit(static_cast<const Offsets&>(offsets));
      if (++i == end) return;
      int axis = rank_ - 1;
      for (; index[axis] + 1 == axes_[axis].length; --axis) {
        advance(offsets, axis, -index[axis]);
        index[axis] = 0;
      }
      ++index[axis];
      advance(offsets, axis, 1);
    }
  }

  template <class Visit>
  void for_each(Visit&& visit) const {
    for_each(0, size(), visit);
  }

  // The same range in runs along the last axis: visit(offsets of the first element, count).
  template <class Visit>
  void for_each_run(int64_t begin, int64_t end, Visit&& visit) const {
    if (begin >= end) return;
    Loop rows = *this;
    const int64_t length = rows.pop_back().length;
    int64_t column = begin % length;
    rows.for_each(begin / length, (end - 1) / length + 1, [&](Offsets offsets) {
      const int64_t count = std::min(length - column, end - begin);
      advance(offsets, rank_ - 1, column);
      visit(offsets, count);
      begin += count;
      column = 0;
    });
  }

  void advance(Offsets& offsets, int axis, int64_t steps) const {
    for (size_t k = 0; k < kOperands; ++k) offsets[k] += steps * axes_[axis].stride[k];
  }

  // Whether two axes can be walked as one.
  static bool continues(const Axis& outer, const Axis& inner) {
    for (size_t k = 0; k < kOperands; ++k) {
      if (outer.stride[k] != inner.length * inner.stride[k]) return false;
    }
    return true;
  }

 private:
  std::array<Axis, kMaxLoopRank> axes_;
  int rank_ = 0;
};

}  // namespace halfulp

#pragma GCC diagnostic pop
