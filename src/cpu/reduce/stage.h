#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "cpu/copy.h"
#include "cpu/reduce/layout.h"
#include "cpu/scratch.h"

namespace halfulp::cpu::reduce {

// Gives one thread the operands of its tiles: in place where vectors can walk them, and otherwise
// in buffers.
class Stage {
 public:
  explicit Stage(const Layout& layout) : layout_(layout) {}

  // Makes this thread add to its own copy of a total, since others add to the same sums.
  void keep_apart(int operand);
  // Adds those copies to the totals. Only one thread at a time may do so.
  void finish();

  Tile::Array open(int operand, const Box& block, const Box& tile);
  // Moves what a kernel has put in the operand's buffer to its place.
  void close(int operand);

 private:
  struct Buffer {
    Scratch memory;
    CopyLoop loop;                 // From the operand to the buffer.
    std::byte* corner = nullptr;   // The place in the operand of what the buffer holds.
    bool is_pending = false;       // Whether it has yet to go there.
    std::vector<double> own_sums;  // This thread's copy of a total.
  };

  const Layout& layout_;
  std::array<Buffer, kMostOperands> buffers_;
};

}  // namespace halfulp::cpu::reduce
