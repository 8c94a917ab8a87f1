#include "cpu/prefetcher.h"

namespace halfulp::cpu {
namespace {

// Memory is quickest with about so many streams at a time.
constexpr int64_t kFewestStreams = 4;
constexpr int64_t kMostStreams = 8;
constexpr int64_t kShortestRun = 3 * kCacheLine;

}  // namespace

void Prefetcher::add_runs(Loop<1> box, uintptr_t corner, int64_t width) {
  box.sort_by(0);
  box.merge();
  const Loop<1>::Axis run = box.pop_back();
  if (run.stride[0] != 1 || run.length * width < kShortestRun || box.size() == 0) return;
  Loop<1>::Axis streams =
      box.rank() > 0 ? box.take(box.row_axis(4 * kFewestStreams)) : Loop<1>::Axis{};
  int64_t length = run.length;
  if (streams.length < kFewestStreams || streams.stride[0] < length) {
    if (streams.length > 0) box.push_back(streams);
    length = ceil_div(length, kFewestStreams);
    streams = {kFewestStreams, {length}};
  }
  const bool is_long = length * width >= 16 * kCacheLine;
  const int64_t groups = is_long ? ceil_div(streams.length, kMostStreams) : 1;
  const uintptr_t stride = width * streams.stride[0];
  box.for_each([&](const Loop<1>::Offsets& at) {
    for (int64_t group = 0; group < groups; ++group) {
      const Range part{streams.length * group / groups, streams.length * (group + 1) / groups};
      const uintptr_t first = corner + width * at[0] + stride * part.begin;
      const int64_t lines = part.size() * ceil_div(width * length, kCacheLine);
      bundles_.push_back(
          {first, stride, stride * part.size(), first + stride * part.size(), lines * kCacheLine});
      lines_ += lines;
    }
  });
}

}  // namespace halfulp::cpu
