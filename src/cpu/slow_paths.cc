#include "cpu/slow_paths.h"

#include <atomic>
#include <utility>

namespace halfulp::cpu {
namespace {

thread_local SlowPathCounts unpublished{};
std::array<std::atomic<int64_t>, kSlowPathNames.size()> totals{};

}  // namespace

void count_slow_path(SlowPath path, int64_t results) {
  unpublished[static_cast<size_t>(path)] += results;
}

void publish_slow_paths() {
  for (size_t path = 0; path < totals.size(); ++path) {
    if (unpublished[path] != 0) totals[path] += std::exchange(unpublished[path], 0);
  }
}

SlowPathCounts slow_path_counts() {
  SlowPathCounts counts{};
  for (size_t path = 0; path < totals.size(); ++path) counts[path] = totals[path];
  return counts;
}

}  // namespace halfulp::cpu
