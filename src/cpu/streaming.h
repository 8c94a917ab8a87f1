#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>

#include "core/loop.h"
#include "cpu/scratch.h"

// An ordinary store first reads its cache line from memory. A result that would not stay in the
// caches anyway is better streamed past them.
namespace halfulp::cpu {

// For a result that is long rows of the input, as they are.
bool is_worth_streaming_rows(int64_t bytes);

// For a result that is computed, or put together in a buffer.
bool is_worth_streaming(int64_t bytes);

// Makes any size worth it, so that small tests reach that code. No op may be running.
void set_streaming_of_all_sizes(bool is_on);

// The fewest contiguous bytes that are streamed.
inline constexpr int64_t kShortestStream = 1 << 10;

// Whether the rows of a destination of halves are whole cache lines. A kernel can then stream its
// own results, which is quicker than through a buffer.
template <size_t kOperands>
bool is_in_whole_lines(const Loop<kOperands>& loop, size_t operand, const void* corner) {
  constexpr int64_t kLine = kCacheLine / 2;
  const int last = loop.rank() - 1;
  bool is_whole = loop[last].stride[operand] == 1 && loop[last].length % kLine == 0;
  for (int a = 0; a < last; ++a)
    is_whole &= loop[a].length == 1 || loop[a].stride[operand] % kLine == 0;
  return is_whole && std::bit_cast<uintptr_t>(corner) % kCacheLine == 0;
}

}  // namespace halfulp::cpu
