#include "cpu/reduce/stage.h"

#include <array>
#include <cstring>

#include "core/layout.h"

namespace halfulp::cpu::reduce {
namespace {

// Adds a buffer's terms to the sums that broadcast to them.
void add_to_totals(CopyLoop loop, const double* terms, double* sums) {
  const CopyLoop::Axis line = loop.pop_back();
  loop.for_each([&](const CopyLoop::Offsets& at) {
    const double* from = terms + at[0];
    double* to = sums + at[1];
    int64_t i = 0;
    if (line.stride[1] == 0) {
      std::array<double, 4> parts{};
      for (; i + 4 <= line.length; i += 4) {
        for (int part = 0; part < 4; ++part) parts[part] += from[i + part];
      }
      *to += (parts[0] + parts[1]) + (parts[2] + parts[3]);
    }
    for (; i < line.length; ++i) to[i * line.stride[1]] += from[i];
  });
}

}  // namespace

void Stage::keep_apart(int operand) {
  buffers_[operand].own_sums.assign(element_count(layout_.operands[operand].view.shape), 0);
}

void Stage::finish() {
  for (int k = 0; k < kMostOperands; ++k) {
    const std::vector<double>& own = buffers_[k].own_sums;
    if (own.empty()) continue;
    auto* sums = static_cast<double*>(const_cast<void*>(layout_.operands[k].view.data));
    for (size_t i = 0; i < own.size(); ++i) sums[i] += own[i];
  }
}

Tile::Array Stage::open(int operand, const Box& block, const Box& tile) {
  const auto& [view, role] = layout_.operands[operand];
  Buffer& buffer = buffers_[operand];
  const int size = size_of(view.dtype);
  void* origin = buffer.own_sums.empty() ? const_cast<void*>(view.data) : buffer.own_sums.data();
  std::byte* corner =
      static_cast<std::byte*>(origin) + (block.offsets[operand] + tile.offsets[operand]) * size;
  const Box& line = layout_.is_across ? block : tile;
  const Box& stack = layout_.is_across ? tile : block;
  const std::optional<int64_t> lane_stride = layout_.lane_strides[operand];
  const std::optional<int64_t> line_stride = layout_.line_strides[operand];
  const bool is_narrow = line.size < layout_.lanes;
  if (lane_stride == 1 && line_stride && !is_narrow) {
    return layout_.array(corner, view.dtype, *line_stride, 1);
  }

  // An operand that is broadcast needs only one vector for each line, or only one line.
  const bool has_one_vector = lane_stride == 0 && role != Operand::Role::kOutput;
  const bool has_one_line = line_stride == 0;
  const int64_t pitch = has_one_vector ? layout_.lanes : layout_.pitch(line.size);
  CopyLoop loop;
  if (!has_one_line) layout_.of_lines().append(stack, operand, pitch, loop);
  if (has_one_vector) {
    loop.push_back({layout_.lanes, {1, 0}});
  } else {
    layout_.of_lanes().append(line, operand, 1, loop);
  }
  const int64_t bytes = (has_one_line ? 1 : stack.size) * pitch * size;
  auto* memory = buffer.memory.reserve<std::byte>(bytes);
  if (role == Operand::Role::kTotal) std::memset(memory, 0, bytes);
  if (role == Operand::Role::kInput && (corner != buffer.corner || loop != buffer.loop)) {
    if (is_narrow) std::memset(memory, 0, bytes);
    copy(loop, memory, corner, size);
  }
  buffer.loop = loop;
  buffer.corner = corner;
  buffer.is_pending = role != Operand::Role::kInput;
  return layout_.array(memory, view.dtype, has_one_line ? 0 : pitch, has_one_vector ? 0 : 1);
}

void Stage::close(int operand) {
  Buffer& buffer = buffers_[operand];
  if (!buffer.is_pending) return;
  buffer.is_pending = false;
  const auto& [view, role] = layout_.operands[operand];
  if (role == Operand::Role::kTotal) {
    add_to_totals(buffer.loop, buffer.memory.reserve<double>(0),
                  reinterpret_cast<double*>(buffer.corner));
  } else {
    copy(reversed(buffer.loop), buffer.corner, buffer.memory.reserve<std::byte>(0),
         size_of(view.dtype));
  }
}

}  // namespace halfulp::cpu::reduce
