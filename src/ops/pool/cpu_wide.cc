#include "ops/pool/cpu_wide.h"

#include <algorithm>
#include <span>
#include <utility>
#include <vector>

#include "cpu/copy.h"
#include "cpu/float_mode.h"
#include "cpu/parallel.h"
#include "cpu/scratch.h"
#include "cpu/slow_paths.h"
#include "cpu/tiling.h"
#include "ops/pool/cpu_places.h"
#include "ops/pool/cpu_tiles.h"

namespace halfulp::cpu {
namespace {

// Float32 bounds on a part are tight enough, since each lane takes few of its terms.
constexpr int64_t kPartElements = 1 << 13;

bool overlaps_little(const PoolPlan& plan) {
  double reads = 1;
  for (const PoolAxis& axis : plan.axes) {
    reads *= static_cast<double>(axis.outputs) * static_cast<double>(axis.most_taps()) /
             static_cast<double>(axis.length);
  }
  return reads <= 4;
}

bool has_few_planes(const ConstView& x) { return x.shape[0] * x.shape[1] < 16; }

bool suits_forward(const PoolPlan& plan, const ConstView& x) {
  const bool fills_lanes_in_place = x.strides[1] == 1 && x.shape[1] >= 16;
  if (!overlaps_little(plan)) return false;
  if (fills_lanes_in_place) return plan.winners_dtype() != DType::kInt16;
  return plan.winner_count() >= (has_few_planes(x) ? 400 : 3000);
}

// One window, in parts that the kernels can take.
class WindowParts {
 public:
  // `filler` changes no result, and lengthens a part that is shorter than a vector.
  WindowParts(const WindowKernels& kernels, uint16_t filler) : kernels_(kernels), filler_(filler) {}

  void choose(const Plane<const uint16_t>& x, const Box& window) {
    first_tap_ = &x[{window[0].first, window[1].first, window[2].first}];
    const Index3 counts{window[0].count, window[1].count, window[2].count};
    if (std::exchange(counts_, counts) == counts) return;
    CopyLoop taps;  // Operand 0 counts them in row-major order.
    const Index3 radix{counts[1] * counts[2], counts[2], 1};
    for (int a = 0; a < 3; ++a)
      taps.push_back({counts[a], {radix[a], window[a].step * x.stride[a]}});
    taps.merge();
    tiling_.emplace(taps, kPartElements);
    first_part_ = (*tiling_)[0];
    count_ = tiling_->count();
  }

  [[nodiscard]] int64_t count() const { return count_; }

  // Calls visit(rows, tile).
  template <class Visit>
  void for_each(Range parts, Scratch& scratch, const Visit& visit) const {
    for (int64_t i = parts.begin; i < parts.end; ++i) {
      const Tiling<2>::Tile& tile = i == 0 ? first_part_ : (*tiling_)[i];
      visit(rows_of(tile, scratch), tile);
    }
  }

 private:
  WindowRows rows_of(const Tiling<2>::Tile& tile, Scratch& scratch) const {
    const CopyLoop& loop = tile.loop;
    const uint16_t* data = first_tap_ + tile.offsets[1];
    const int64_t size = loop.size();
    const CopyLoop::Axis row = loop[loop.rank() - 1];
    const CopyLoop::Axis rows = loop.rank() > 1 ? loop[loop.rank() - 2] : CopyLoop::Axis{1, {}};
    if (row.stride[1] == 1 && row.length >= kernels_.lanes && rows.length * row.length == size) {
      return {data, rows.length, rows.stride[1], row.length};
    }
    const int64_t length = std::max(size, kernels_.lanes);
    auto* packed = scratch.reserve<uint16_t>(length);
    copy(packing(loop, 1), packed, data, 2);
    std::fill(packed + size, packed + length, filler_);
    return {packed, 1, 0, length};
  }

  const WindowKernels& kernels_;
  uint16_t filler_;
  const uint16_t* first_tap_ = nullptr;
  Index3 counts_{};
  std::optional<Tiling<2>> tiling_;
  Tiling<2>::Tile first_part_{};
  int64_t count_ = 0;
};

// Reduces windows on one thread, or each on several if there are too few to go round.
template <class Partial>
class WindowReducer {
 public:
  WindowReducer(const WindowKernels& kernels, uint16_t filler, int threads)
      : parts_(kernels, filler), partials_(threads) {}

  // Folds the parts with add(partial, rows, tile), and returns each thread's partial result.
  template <class Add>
  std::span<const Partial> reduce(const Plane<const uint16_t>& x, const Box& window,
                                  const Add& add) {
    parts_.choose(x, window);
    const int64_t shares = std::ssize(partials_);
    const auto fold = [&](int64_t share, Scratch& scratch) {
      Partial partial{};
      parts_.for_each({parts_.count() * share / shares, parts_.count() * (share + 1) / shares},
                      scratch,
                      [&](const WindowRows& rows, const auto& tile) { add(partial, rows, tile); });
      partials_[share] = partial;
    };
    if (shares == 1) {
      fold(0, scratch_);
      return partials_;
    }
    parallel_for(shares, parts_.count() * kPartElements, [&](int64_t begin, int64_t end) {
      const RoundUpward mode;
      Scratch scratch;
      for (int64_t share = begin; share < end; ++share) fold(share, scratch);
    });
    return partials_;
  }

 private:
  RoundUpward mode_;
  WindowParts parts_;
  std::vector<Partial> partials_;
  Scratch scratch_;
};

// Calls visit(place, reducer) for each window.
template <class Partial, class Visit>
void for_each_window(const PoolPlan& plan, const WindowKernels& kernels, uint16_t filler,
                     const View& result, const Visit& visit) {
  const Places places(result);
  const int threads_each =
      places.size() < 4 * thread_count() ? threads_for(plan.winner_count()) : 1;
  parallel_for(places.size(), threads_each > 1 ? 0 : plan.winner_count(),
               [&](int64_t begin, int64_t end) {
                 WindowReducer<Partial> reducer(kernels, filler, threads_each);
                 places.for_each(begin, end, [&](const Place& place) { visit(place, reducer); });
               });
}

template <class F>
void average(const PoolPlan& plan, const WindowKernels& kernels, const ConstView& x,
             const View& y) {
  for_each_window<SumBounds>(plan, kernels, 0, y, [&](const Place& place, auto& reducer) {
    const auto plane = plane_of<const uint16_t>(x, place);
    const Divisor divisor = divisor_of(plan, place.at);
    for (const bool in_doubles : {false, true}) {
      const auto sums = reducer.reduce(plane, window_of(plan, place.at),
                                       [&](SumBounds& sum, const WindowRows& rows, const auto&) {
                                         kernels.add(rows, in_doubles, sum);
                                       });
      if (const auto result = kernels.round(sums, divisor[0] * divisor[1] * divisor[2])) {
        return put(y, place, *result);
      }
      count_slow_path(in_doubles ? SlowPath::kExactSum : SlowPath::kDoubleSum);
    }
    put(y, place, average_at<F>(plan, plane, place.at));
  });
}

template <class F>
void maximum(const PoolPlan& plan, const WindowKernels& kernels, const ConstView& x,
             const std::optional<View>& y, const MaxPoolPositions& positions) {
  const bool wants_position = positions.indices || positions.winners;
  const View& result = y ? *y : *positions.winners;
  for_each_window<Maximum<F>>(
      plan, kernels, F::kSign | F::kInfinity, result, [&](const Place& place, auto& reducer) {
        const Box window = window_of(plan, place.at);
        const auto add = [&](Maximum<F>& best, const WindowRows& rows, const auto& tile) {
          const uint16_t value = kernels.maximum(rows);
          const int64_t in_part = wants_position ? kernels.find(rows, value) : 0;
          tile.loop.for_each(in_part, in_part + 1, [&](const auto& at) {
            best.offer(value, box_element(window, tile.offsets[0] + at[0]));
          });
        };
        Maximum<F> best;
        for (const Maximum<F>& part :
             reducer.reduce(plane_of<const uint16_t>(x, place), window, add)) {
          best.offer(part);
        }
        put_maximum(plan, best, place, y, positions);
      });
}

}  // namespace

bool wide_avg_pool(const PoolPlan& plan, const ConstView& x, const View& y) {
  const WindowKernels* kernels = window_kernels(x.dtype);
  if (kernels == nullptr || !suits_forward(plan, x) || !has_exact_divisors(plan)) return false;
  (x.dtype == DType::kFloat16 ? average<Float16> : average<BFloat16>)(plan, *kernels, x, y);
  return true;
}

bool wide_max_pool(const PoolPlan& plan, const ConstView& x, const std::optional<View>& y,
                   const MaxPoolPositions& positions) {
  const WindowKernels* kernels = window_kernels(x.dtype);
  if (kernels == nullptr || !suits_forward(plan, x)) return false;
  (x.dtype == DType::kFloat16 ? maximum<Float16> : maximum<BFloat16>)(plan, *kernels, x, y,
                                                                      positions);
  return true;
}

}  // namespace halfulp::cpu
