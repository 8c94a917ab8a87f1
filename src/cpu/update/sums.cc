// The gradient of an input that was broadcast: each result is a sum of terms.

#include <cmath>
#include <mutex>
#include <numeric>
#include <vector>

#include "cpu/float_mode.h"
#include "cpu/parallel.h"
#include "cpu/settle.h"
#include "cpu/tile_writer.h"
#include "cpu/update/problem.h"
#include "cpu/update/runs.h"

namespace halfulp::cpu::updates {
namespace {

// The most results whose sums advance together, and the terms that they read at a time.
constexpr int64_t kMostResults = 1024;
constexpr int64_t kTermsInTile = 8192;
// If so many terms of one sum are adjacent, vectors run along them, and otherwise across the sums.
constexpr int64_t kLongRun = 128;

class BoundedSums {
 public:
  explicit BoundedSums(int64_t count) : count_(count), bounds_(2 * count, Update::kNothing) {
    std::fill_n(bounds_.begin() + count, count, -Update::kNothing);
  }

  Sums sums() { return {bounds_.data(), bounds_.data() + count_}; }

  // Adds sum i of the others to sum i % count.
  void gather(BoundedSums& others) {
    const Sums from = others.sums();
    const Sums to = sums();
    const RoundUpward upward;
    for (int64_t first = 0; first < others.count_; first += count_) {
      for (int64_t i = 0; i < std::min(count_, others.count_ - first); ++i) {
        to.upper[i] += from.upper[first + i];
        to.negated_lower[i] += from.negated_lower[first + i];
      }
    }
  }

 private:
  int64_t count_;
  std::vector<double> bounds_;
};

class Summer {
 public:
  explicit Summer(const Problem& problem) : problem_(problem) {
    for (int axis = 0; axis < problem.walk.rank(); ++axis) {
      const Walk::Axis& step = problem.walk[axis];
      (step.stride[0] == 0 ? terms_ : results_).push_back(step);
    }
    terms_.merge();
    results_.merge();
    // With a common factor outside, the sums are far more often exact. Its sign stays inside, since
    // terms that cancel give +0.
    Source& scale = problem_.sources[kScale];
    if (scale.data == nullptr && std::isnormal(scale.number)) {
      factor_ = std::abs(scale.number);
      scale.number /= factor_;
    }
  }

  void run() const {
    const Walk::Axis& inner = problem_.walk[problem_.walk.rank() - 1];
    const bool is_alone =
        problem_.kernels == nullptr || (inner.stride[0] == 0 && inner.length >= kLongRun);
    const Tiling tiles(results_, is_alone ? 1 : kMostResults, TileShape::kInOrder);
    const int64_t cost = tiles.tile_size() * terms_.size() * problem_.cost();
    parallel_for(tiles.count(), cost, [&](int64_t begin, int64_t end) {
      TileWriter writer(problem_.result.data, size_of(problem_.result.dtype));
      for (int64_t i = begin; i < end; ++i) {
        const Tile results = tiles[i];
        Tile place = results;
        fill(results, writer.open(place, TileWriter::Need::kContiguous));
        writer.close();
      }
    });
  }

 private:
  void fill(const Tile& results, void* to) const {
    const DType dtype = problem_.result.dtype;
    const auto plainly = [&](int64_t i) {
      return sum_plainly(moved(results.offsets, results.loop.at(i)));
    };
    if (problem_.kernels == nullptr) return write_element(to, dtype, 0, plainly(0));
    BoundedSums totals = bound(results);
    const Sources sources{{{.number = Update::kNothing},
                           {.number = factor_},
                           {totals.sums().upper},
                           {totals.sums().negated_lower}}};
    round_run(*problem_.kernels, Form::kBetween, sources, results.loop.size(),
              {to, dtype, problem_.zeros, plainly});
  }

  // Each tile of terms is read with the results innermost. So its element i belongs to result
  // i % count, and a period that is a multiple of that count keeps the results apart.
  [[nodiscard]] BoundedSums bound(const Tile& results) const {
    const int64_t count = results.loop.size();
    const Tiling tiles(terms_, std::max<int64_t>(kTermsInTile / count, 1), TileShape::kInOrder);
    const int64_t period = std::min(round_up(kLongRun, std::lcm(count, kBlock)),
                                    round_up(count * tiles.tile_size(), kBlock));
    BoundedSums totals(count);
    std::mutex mutex;
    // This loop gets the threads if the loop over the results has only one tile.
    parallel_for(tiles.count(), count * tiles.tile_size() * kVectorCost,
                 [&](int64_t begin, int64_t end) {
                   BoundedSums lanes(period);
                   Readers readers;
                   for (int64_t i = begin; i < end; ++i) {
                     Tile tile = tiles[i];
                     tile.offsets = moved(tile.offsets, results.offsets);
                     for (int axis = 0; axis < results.loop.rank(); ++axis)
                       tile.loop.push_back(results.loop[axis]);
                     tile.loop.merge();
                     add_run(*problem_.kernels, problem_.form, problem_.read(tile, readers),
                             tile.loop.size(), lanes.sums(), period);
                   }
                   const std::scoped_lock lock(mutex);
                   totals.gather(lanes);
                 });
    return totals;
  }

  [[nodiscard]] uint64_t sum_plainly(const Walk::Offsets& first) const {
    // The vector tier takes only operands whose product is exact, and b is 1 in a single term.
    const bool has_exact_terms = problem_.kernels != nullptr && problem_.form <= Form::kProduct &&
                                 problem_.sources[kScale].data == nullptr;
    return settle(problem_.result.dtype, problem_.zeros, [&]<class Number>(Tier<Number>) {
      Number sum = Update::kNothing;
      terms_.for_each([&](const Walk::Offsets& offsets) {
        const auto value = [&](Slot slot) {
          return problem_.sources[slot][first[slot + 1] + offsets[slot + 1]];
        };
        sum += has_exact_terms ? Number(value(kScale) * value(kA) * value(kB))
                               : scaled_term<Number>(problem_.term, value(kScale), value(kA),
                                                     value(kB), value(kC));
      });
      return factor_ == 1 ? sum : sum * factor_;
    });
  }

  static Walk::Offsets moved(Walk::Offsets offsets, const Walk::Offsets& by) {
    for (size_t k = 0; k < offsets.size(); ++k) offsets[k] += by[k];
    return offsets;
  }

  Problem problem_;
  Walk terms_;
  Walk results_;
  double factor_ = 1;
};

}  // namespace

void sum_terms(const Problem& problem) { Summer(problem).run(); }

}  // namespace halfulp::cpu::updates
