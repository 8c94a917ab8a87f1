#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "core/element.h"
#include "cpu/reduce/operand.h"

// The view of a row that plain code takes: one element at a time, as doubles.
namespace halfulp::cpu::reduce {

// One position in every operand.
struct Element {
  const Operand* operands;
  Offsets offsets;
  // The place in its row. If only one axis is reduced, this is the index along that axis.
  int64_t index;

  [[nodiscard]] double read(int operand) const {
    const ConstView& view = operands[operand].view;
    return read_element(view.data, view.dtype, offsets[operand]);
  }

  void write(int operand, uint64_t bits) const {
    const ConstView& view = operands[operand].view;
    write_element(const_cast<void*>(view.data), view.dtype, offsets[operand], bits);
  }
};

class Row {
 public:
  // An empty list of open elements means all of them.
  Row(const Operand* operands, const Axes& axes, const Offsets& start, int64_t place = 0,
      std::span<const int64_t> open = {})
      : operands_(operands), axes_(&axes), start_(start), place_(place), open_(open) {}

  [[nodiscard]] int64_t length() const { return axes_->size(); }

  // The row's index into the per-row arrays of its block.
  [[nodiscard]] int64_t place() const { return place_; }

  // This is where to find the operands that have one value for the row, even if it is empty.
  [[nodiscard]] Element first() const { return {operands_, start_, 0}; }

  [[nodiscard]] Element operator[](int64_t index) const { return at(axes_->at(index), index); }

  // Calls visit(element) for the elements [begin, end), in order.
  template <class Visit>
  void for_each(int64_t begin, int64_t end, const Visit& visit) const {
    int64_t index = begin;
    axes_->for_each(begin, end, [&](const Offsets& offsets) { visit(at(offsets, index++)); });
  }

  template <class Visit>
  void for_each(const Visit& visit) const {
    for_each(0, length(), visit);
  }

  // The same for the elements that no vector pass has settled.
  template <class Visit>
  void for_each_open(const Visit& visit) const {
    if (open_.empty()) return for_each(visit);
    for (const int64_t index : open_) visit((*this)[index]);
  }

 private:
  [[nodiscard]] Element at(const Offsets& offsets, int64_t index) const {
    Element element{operands_, start_, index};
    for (int k = 0; k < kMostOperands; ++k) element.offsets[k] += offsets[k];
    return element;
  }

  const Operand* operands_;
  const Axes* axes_;
  Offsets start_;
  int64_t place_;
  std::span<const int64_t> open_;
};

}  // namespace halfulp::cpu::reduce
