#include "cpu/copy.h"

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdlib>
#include <cstring>
#include <span>

#include "core/dtype.h"
#include "cpu/parallel.h"
#include "cpu/streaming.h"
#include "cpu/tile_writer.h"
#include "cpu/tiling.h"
#include "numeric/integer.h"

namespace halfulp::cpu {
namespace {

using Axis = CopyLoop::Axis;

constexpr int64_t kTileElements = 1 << 15;
// From these sizes on, the C library fills or copies a row as fast as a vector kernel. Between
// them, its string instruction takes up to twice as long on AMD's Zen 4.
constexpr int64_t kLongFillBytes = 1 << 12;
constexpr int64_t kLongCopyBytes = 1 << 16;
// Fewer elements than this are copied sooner than a shuffle is planned.
constexpr int64_t kWorthPlanning = 256;

// The axis for a kernel's loop, or one step if there is none left.
Axis take_long_axis(CopyLoop& loop) {
  return loop.rank() > 0 ? loop.take(loop.row_axis(8)) : Axis{1, {}};
}

template <class T>
void copy_lines(T* to, const T* from, const Axis lines, const Axis line) {
  const auto each_line = [&](const auto& copy_line) {
    for (int64_t i = 0; i < lines.length; ++i)
      copy_line(to + i * lines.stride[0], from + i * lines.stride[1]);
  };
  if (line.stride == CopyLoop::Offsets{1, 1}) {
    each_line([&](T* out, const T* in) { std::memcpy(out, in, line.length * sizeof(T)); });
  } else if (line.stride == CopyLoop::Offsets{1, 0}) {
    each_line([&](T* out, const T* in) {
      const T value = *in;
      if (value == 0) return void(std::memset(out, 0, line.length * sizeof(T)));
      std::fill_n(out, line.length, value);
    });
  } else {
    each_line([&](T* out, const T* in) {
      for (int64_t i = 0; i < line.length; ++i) {
        out[i * line.stride[0]] = in[i * line.stride[1]];
        asm("");  // Vectorising would only add checks to each line.
      }
    });
  }
}

void copy_lines(CopyLoop& loop, std::byte* to, const std::byte* from, int width) {
  const Axis line = take_long_axis(loop);
  const Axis lines = take_long_axis(loop);
  with_width(width, [&]<class T>(T) {
    loop.for_each([&](const CopyLoop::Offsets& at) {
      copy_lines(reinterpret_cast<T*>(to) + at[0], reinterpret_cast<const T*>(from) + at[1], lines,
                 line);
    });
  });
}

// The other ways need a destination that is contiguous along the last axis. Each returns false, and
// does nothing, unless it suits the strides.

// Many copies of one short row, one after another.
bool repeat_rows(CopyLoop& loop, std::byte* to, const std::byte* from, int width) {
  const int last = loop.rank() - 1;
  if (last == 0 || loop[last - 1].length < 64 ||
      loop[last - 1].stride != CopyLoop::Offsets{loop[last].length, 0})
    return false;
  const int64_t row = loop[last].length * width;
  const int64_t all = row * loop.take(last - 1).length;
  CopyLoop first_rows = loop;
  copy_lines(first_rows, to, from, width);
  loop.pop_back();
  loop.for_each([&](const CopyLoop::Offsets& at) {
    std::byte* rows = to + at[0] * width;
    for (int64_t done = row; done < all; done *= 2)
      std::memcpy(rows + done, rows, std::min(done, all - done));
  });
  return true;
}

// Plans the block at the start of a line that has a whole row at each position. Returns how many
// more positions the line needs for the block not to reach past it, or -1 if there is no good plan.
int64_t plan_shuffle(Shuffle& plan, const Axis& line, const Axis& row, int width) {
  constexpr int kBytes = Shuffle::kBytes;
  const int64_t row_bytes = row.length * width;
  plan.positions = kBytes / row_bytes;
  struct Element {
    int64_t from;
    int to;
  };
  std::array<Element, kBytes> elements{};
  int count = 0;
  for (int64_t position = 0; position < plan.positions; ++position) {
    for (int64_t i = 0; i < row.length; ++i, ++count) {
      const Element next{(position * line.stride[1] + i * row.stride[1]) * width, count * width};
      int place = count;
      for (; place > 0 && elements[place - 1].from > next.from; --place)
        elements[place] = elements[place - 1];
      elements[place] = next;
    }
  }
  const Range read{elements[0].from, elements[count - 1].from + width};
  for (const auto& [from, to] : std::span(elements).first(count)) {
    if (plan.sources == 0 || from >= plan.offsets[plan.sources - 1] + kBytes) {
      if (plan.sources == std::min(Shuffle::kMostSources, count - 1)) return -1;
      plan.picks[plan.sources].fill(Shuffle::kNoByte);
      plan.offsets[plan.sources++] = std::max(read.begin, std::min(from, read.end - kBytes));
    }
    for (int byte = 0; byte < width; ++byte)
      plan.picks[plan.sources - 1][to + byte] = from - plan.offsets[plan.sources - 1] + byte;
  }
  const int64_t to_write = kBytes % row_bytes == 0 ? 0 : 1;
  if (read.size() >= kBytes) return to_write;
  if (line.stride[1] <= 0) return -1;
  return std::max(to_write, ceil_div(kBytes - read.size(), line.stride[1] * width));
}

// Lines whose source is reversed or has small gaps, or, `of_rows`, lines of short rows.
bool shuffle_lines(const CopyKernels& simd, CopyLoop& loop, std::byte* to, const std::byte* from,
                   int width, bool of_rows) {
  const int axis = loop.rank() - (of_rows ? 2 : 1);
  if (axis < 0 || loop.size() < kWorthPlanning) return false;
  const Axis line = loop[axis];
  const Axis row = of_rows ? loop[axis + 1] : Axis{1, {}};
  const bool is_plain = !of_rows && (line.stride[1] == 0 || line.stride[1] == 1);
  if (is_plain || line.stride[0] != row.length ||
      line.length * row.length * width < Shuffle::kBytes)
    return false;
  Shuffle plan;
  const int64_t spare = plan_shuffle(plan, line, row, width);
  const int64_t covered = line.length - spare;
  if (spare < 0 || covered < plan.positions) return false;

  CopyLoop outer = loop;
  while (outer.rank() > axis) outer.pop_back();
  const auto in_bytes = [&](int64_t length, const CopyLoop::Offsets& stride) {
    return Axis{length, {stride[0] * width, stride[1] * width}};
  };
  const Axis lines = take_long_axis(outer);
  outer.for_each([&](const CopyLoop::Offsets& at) {
    simd.shuffle(plan, reinterpret_cast<const uint8_t*>(from) + at[1] * width,
                 reinterpret_cast<uint8_t*>(to) + at[0] * width,
                 in_bytes(lines.length, lines.stride), in_bytes(covered, line.stride));
  });
  if (spare == 0) return true;
  loop[axis].length = spare;
  copy_lines(loop, to + covered * line.stride[0] * width, from + covered * line.stride[1] * width,
             width);
  return true;
}

// Rows that are contiguous in the source too, or rows of halves that are reversed or one value.
bool copy_rows(const CopyKernels& simd, CopyLoop& loop, std::byte* to, const std::byte* from,
               int width) {
  Axis row = loop[loop.rank() - 1];
  const bool suits = row.stride[1] == 1 ? width >= 2 : width == 2 && std::abs(row.stride[1]) <= 1;
  const int64_t long_bytes = row.stride[1] == 0 ? kLongFillBytes : kLongCopyBytes;
  if (!suits || (row.length * width >= long_bytes && row.stride[1] >= 0)) return false;
  loop.pop_back();
  const int halves = width / 2;
  row.length *= halves;
  Axis rows = take_long_axis(loop);
  for (int64_t& stride : rows.stride) stride *= halves;
  loop.for_each([&](const CopyLoop::Offsets& at) {
    simd.copy_rows(reinterpret_cast<const uint16_t*>(from) + at[1] * halves,
                   reinterpret_cast<uint16_t*>(to) + at[0] * halves, rows, row);
  });
  return true;
}

bool stream_rows(const CopyKernels& simd, CopyLoop& loop, std::byte* to, const std::byte* from,
                 int width, Prefetcher* ahead) {
  const int64_t bytes = loop[loop.rank() - 1].length * width;
  if (loop[loop.rank() - 1].stride[1] != 1 || bytes < kShortestStream) return false;
  loop.pop_back();
  loop.for_each([&](const CopyLoop::Offsets& at) {
    std::byte* out = to + at[0] * width;
    const std::byte* in = from + at[1] * width;
    // A line that the row only partly covers takes ordinary stores, once it has had time to come.
    const int64_t head = -std::bit_cast<uintptr_t>(out) % kCacheLine;
    const int64_t lines = (bytes - head) / kCacheLine;
    const int64_t tail = head + lines * kCacheLine;
    if (head != 0) __builtin_prefetch(out, 1);
    if (tail != bytes) __builtin_prefetch(out + tail, 1);
    simd.stream(in + head, out + head, lines, ahead);
    std::memcpy(out, in, head);
    std::memcpy(out + tail, in + tail, bytes - tail);
  });
  return true;
}

bool transpose(const CopyKernels& simd, CopyLoop& loop, std::byte* to, const std::byte* from,
               int width, Traffic traffic) {
  const int last = loop.rank() - 1;
  const int across = loop.fastest_axis(1);
  if ((width != 2 && width != 4) || loop[last].stride[1] == 0 || across == last ||
      loop[across].stride[1] != 1 ||
      std::min(loop[last].length, loop[across].length) < CopyKernels::kShortestSide / width)
    return false;
  const Axis rows = loop.pop_back();
  const Axis columns = loop.take(across);
  loop.for_each([&](const CopyLoop::Offsets& at) {
    if (width == 4) {
      return simd.transpose_words(reinterpret_cast<const uint32_t*>(from) + at[1], rows.stride[1],
                                  reinterpret_cast<uint32_t*>(to) + at[0], columns.stride[0],
                                  rows.length, columns.length, traffic);
    }
    simd.transpose(reinterpret_cast<const uint16_t*>(from) + at[1], rows.stride[1],
                   reinterpret_cast<uint16_t*>(to) + at[0], columns.stride[0], rows.length,
                   columns.length, traffic);
  });
  return true;
}

bool copy_in_vectors(CopyLoop& loop, std::byte* to, const std::byte* from, int width,
                     Traffic traffic) {
  const CopyKernels* simd = copy_kernels(DType::kFloat16);
  const Axis row = loop[loop.rank() - 1];
  if (simd == nullptr || row.stride[0] != 1) return false;
  if (traffic.streams && stream_rows(*simd, loop, to, from, width, traffic.ahead)) return true;
  const bool is_short = row.length * width < Shuffle::kBytes;
  if (is_short && repeat_rows(loop, to, from, width)) return true;
  // Rows of a few bytes go quicker several at once, if there are enough to repay the planning.
  const bool is_tiny =
      row.length * width < Shuffle::kBytes / 2 && loop.size() >= 8 * kWorthPlanning;
  return (is_tiny && shuffle_lines(*simd, loop, to, from, width, true)) ||
         copy_rows(*simd, loop, to, from, width) ||
         transpose(*simd, loop, to, from, width, traffic) ||
         (!is_tiny && shuffle_lines(*simd, loop, to, from, width, is_short));
}

}  // namespace

void copy(CopyLoop loop, void* to, const void* from, int width, Traffic traffic) {
  if (loop.size() == 0) return;
  loop.merge();  // First, as that leaves less to sort.
  loop.sort_by(0);
  loop.merge();
  auto* to_bytes = static_cast<std::byte*>(to);
  const auto* from_bytes = static_cast<const std::byte*>(from);
  // The vector kernels write forward.
  if (Axis& row = loop[loop.rank() - 1]; row.stride[0] < 0) {
    to_bytes += (row.length - 1) * row.stride[0] * width;
    from_bytes += (row.length - 1) * row.stride[1] * width;
    row.stride = {-row.stride[0], -row.stride[1]};
  }
  if (!copy_in_vectors(loop, to_bytes, from_bytes, width, traffic))
    copy_lines(loop, to_bytes, from_bytes, width);
}

void parallel_copy(CopyLoop loop, void* to, const void* from, int width) {
  if (loop.size() == 0) return;
  loop.sort_by(0);
  loop.merge();
  const auto* source = static_cast<const std::byte*>(from);
  const bool streams = is_worth_streaming(loop.size() * width);
  // A transposed tile needs more room for rows that are long enough to stream.
  const bool transposes =
      loop.fastest_axis(1) != loop.rank() - 1 && loop[loop.rank() - 1].stride[1] != 0;
  const Tiling tiles(loop, kTileElements * (streams && transposes ? 4 : 1));
  parallel_for(tiles.count(), tiles.tile_size(), [&](int64_t begin, int64_t end) {
    TileWriter writer(to, width, streams);
    Prefetcher ahead;
    for (int64_t i = begin; i < end; ++i) {
      ahead.restart();
      if (streams && i + 1 < end) {
        const auto next = tiles[i + 1];
        ahead.add(next.loop, 1, source + next.offsets[1] * width, width);
      }
      auto tile = tiles[i];
      void* place = writer.open(tile);
      copy(tile.loop, place, source + tile.offsets[1] * width, width, {&ahead});
      writer.close(&ahead);
    }
  });
}

}  // namespace halfulp::cpu
