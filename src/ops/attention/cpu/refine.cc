// The second tier. It computes the rows that reach an open cell again, to about 68 bits, and then
// sums only those cells. Each element gets its own bound, and the formulas are arranged so that the
// common exact zeros and ties come out exactly:
//
// - A weight w is exp(its score - the top score), so equal scores have weights of exactly 1.
// - With L the sum of w, e = dP - the top key's dP, and N the sum of w e, it works with
//   L^2 dS = w (L e - N), and divides last.
// - Since dS sums to zero, the top key can be taken from every key in dq.

#include <algorithm>
#include <cmath>
#include <numeric>
#include <tuple>
#include <utility>

#include "core/element.h"
#include "cpu/parallel.h"
#include "cpu/slow_paths.h"
#include "numeric/ball.h"
#include "numeric/rounding.h"
#include "ops/attention/cpu/ball_dots.h"
#include "ops/attention/cpu/reader.h"
#include "ops/attention/cpu/weighted_sums.h"

namespace halfulp::attention {
namespace {

// A batch of rows packs the keys once. Each row holds six doubles for each key.
constexpr int64_t kBatchBytes = 768 << 10;
constexpr int64_t kFewestBatchRows = 8;

PlainBall plain(const Ball& x) { return {x.nearest(), x.low(), x.radius()}; }
PlainBall get(const BallArray& from, int64_t i) {
  return {from.high[i], from.low[i], from.radius[i]};
}

void set(const BallArray& to, int64_t i, PlainBall x) {
  to.high[i] = x.high;
  to.low[i] = x.low;
  to.radius[i] = x.radius;
}

void clear(const BallArray& balls, Range range) {
  for (double* part : {balls.high, balls.low, balls.radius})
    std::fill(part + range.begin, part + range.end, 0);
}

Ball ball_of(PlainBall x) {
  if (!std::isfinite(x.high + x.low + x.radius)) return Ball::unknown();
  const Ball rest = Ball::around(x.low, 2 * x.radius);
  return x.high == 0 ? rest : rest + x.high;
}

Ball lane_of(const CellSums& sums, int64_t lane) {
  return ball_of({sums.high[lane], sums.low[lane], sums.radius[lane]});
}

// Adds up the first lanes of a vector, as the loops would.
Ball sum_of(const CellSums& sums, int64_t lanes) {
  PlainBall total{0, 0, 0};
  for (int64_t lane = 0; lane < lanes; ++lane) {
    const TwoSum highs(total.high, sums.high[lane]);
    const double lows = total.low + sums.low[lane];
    const double low = lows + highs.rest;
    total = {highs.sum, low,
             total.radius + sums.radius[lane] + kUnit * (std::abs(lows) + std::abs(low))};
  }
  return ball_of(total);
}

// The value of each lane of each open cell.
using Sums = std::array<std::vector<Ball>, kArrays>;

class BatchRefiner {
 public:
  // `is_alone` has the outputs in which only this refiner adds to each cell, and only once.
  BatchRefiner(const Plan& plan, const Loops& loops, OpenCells& open, Outputs is_alone,
               int64_t most_rows, bool splits, Sums& sums)
      : plan_(plan),
        loops_(loops),
        open_(open),
        is_alone_(is_alone),
        sums_(sums),
        reader_(plan, loops, most_rows),
        dots_(plan, loops, reader_, splits),
        weighted_(loops),
        needs_gradients_(open.needs_score_gradients()),
        kept_share_(Ball(1) - plan.rescaled_p()) {
    const int64_t row_size = padded_stride(plan.keys);
    const int64_t rows = round_up(most_rows, 4);
    const Arena buffers(Workspace::of_this_thread().block, [&](Arena& arena) {
      const auto balls = [&](int64_t count) {
        return BallArray{arena.take(count), arena.take(count), arena.take(count)};
      };
      const auto lines = [&](int64_t count, int64_t width) {
        return Widened{arena.take(count * padded_stride(width)), padded_stride(width)};
      };
      weights_ = balls(rows * row_size);
      gradients_ = balls(needs_gradients_ ? rows * row_size : 0);
      scores_ = arena.take(row_size);
      queries_ = lines(rows, plan.key_width);
      dys_ = lines(rows, plan.value_width);
      chunk_ = lines(kChunk, std::max(plan.key_width, plan.value_width));
      dots_.lay_out(arena, rows);
    });
    for (const Array output : kOutputs) {
      sums[output].resize(open[output].size() * kCellWidth);
      if (is_per_key(output)) key_sums_[output].resize(open[output].size());
    }
  }

  void run(std::span<const Row> rows) {
    rows_ = rows;
    keys_ = keys_of(rows);
    stride_ = padded_stride(keys_.size());
    reader_.widen(reader_.lines(kQuery, rows), queries_);
    if (plan_[kDy].is_present) reader_.widen(reader_.lines(kDy, rows), dys_);
    dots_.multiply(rows, queries_, kKey, weights_, stride_);
    if (needs_gradients_) dots_.multiply(rows, dys_, kValue, gradients_, stride_);
    for (int64_t i = 0; i < std::ssize(rows); ++i) weigh(i);
    sum_over_keys(kY, weights_, kValue);
    sum_over_keys(kDq, gradients_, kKey);
    add_mask_gradients();
    sum_over_rows(kDv, weights_, dys_);
    sum_over_rows(kDk, gradients_, queries_);
  }

  void finish() {
    for (const Array output : {kDk, kDv}) {
      for (int64_t position = 0; position < std::ssize(key_sums_[output]); ++position) {
        add(output, position, key_sums_[output][position],
            divisor_of(output, common_totals_[output].value_or(1)));
      }
    }
  }

 private:
  [[nodiscard]] int64_t length_of(int64_t i) const { return rows_[i].keys.end - keys_.begin; }

  // What an output's sum must be divided by, if its weights add up to `total`.
  [[nodiscard]] Ball divisor_of(Array output, const Ball& total) const {
    const Ball divisor = is_from_score_gradients(output) ? total * total : total;
    return plan_.drops() ? divisor * kept_share_ : divisor;
  }

  [[nodiscard]] double scale_of(Array output) const {
    return output == kDq || output == kDk ? plan_.scale : 1;
  }

  void add(Array output, int64_t position, const CellSums& cell, const Ball& divisor) {
    if (is_alone_[output]) round_quickly(output, open_[output][position], cell, divisor);
    for (int64_t lane = 0; lane < kCellWidth; ++lane) {
      if (open_[output][position].is_open(lane))
        add(output, position, lane, lane_of(cell, lane), divisor);
    }
  }

  void add(Array output, int64_t position, int64_t lane, const Ball& x, const Ball& divisor) {
    const Ball scaled = scale_of(output) == 1 ? x : x * scale_of(output);
    sums_[output][position * kCellWidth + lane] +=
        divisor.is_double() && divisor.nearest() == 1 ? scaled : scaled / divisor;
  }

  // Once a sum is known, a double's precision settles all but the nearest ties.
  void round_quickly(Array output, Cell& cell, const CellSums& sums, const Ball& divisor) {
    if (!(divisor.error() <= 0x1p-52 * divisor.nearest())) return;
    for (int64_t lane = 0; lane < kCellWidth; ++lane) {
      values_[lane] = sums.high[lane] + sums.low[lane];
      // The rounding loop would take a value that is not finite as exact.
      if (cell.is_open(lane) && !std::isfinite(values_[lane])) return;
    }
    std::copy(sums.radius.begin(), sums.radius.end(), errors_.begin());
    const double factor = scale_of(output) / divisor.nearest();
    union {
      std::array<uint16_t, kPadding> halves;
      std::array<uint32_t, kPadding> floats;
    } results;
    std::array<uint8_t, kPadding / kCellWidth> still_open;
    loops_.round({values_.data(), factor, errors_.data(), 2 * std::abs(factor)}, kCellWidth,
                 &results, still_open.data());
    for (int64_t lane = 0; lane < kCellWidth; ++lane) {
      if (!cell.is_open(lane) || (still_open[0] >> lane & 1) != 0) continue;
      open_.close(output, cell, lane,
                  is_half(plan_.dtype()) ? results.halves[lane] : results.floats[lane]);
    }
  }

  // Turns a row's dot products into w and L^2 dS.
  void weigh(int64_t i) {
    const int64_t length = length_of(i);
    const int64_t lanes = reader_.products.lanes;
    const PreciseRow row{scores_, length, weights_ + i * stride_,
                         gradients_ + (needs_gradients_ ? i * stride_ : 0)};
    const double* mask = reader_.mask(rows_[i], keys_.begin);
    const uint8_t* kept = reader_.kept(rows_[i], keys_.begin);
    const auto drop = [&](const BallArray& balls) {
      if (kept == nullptr) return;
      for (double* part : {balls.high, balls.low, balls.radius}) loops_.drop(kept, length, part);
    };
    const Range tail{round_up(length, lanes), round_up(keys_.size(), lanes)};
    clear(row.weights, tail);
    if (needs_gradients_) clear(row.gradients, tail);

    const TopScore best = loops_.score(row.weights.high, mask, length, plan_.scale, scores_);
    if (!best.are_all_finite) {
      // Whatever such a row adds to is left to the last tier.
      for (int64_t j = 0; j < length; ++j) {
        const PlainBall unknown{0, 0, mask == nullptr || mask[j] != -kInfinity ? kInfinity : 0};
        set(row.weights, j, unknown);
        if (needs_gradients_) set(row.gradients, j, unknown);
      }
      clear(row.weights, {length, tail.begin});
      if (needs_gradients_) clear(row.gradients, {length, tail.begin});
      drop(row.weights);
      tops_[i] = rows_[i].keys.begin;
      totals_[i] = 1;
      return;
    }
    const int64_t top = best.key;
    scores_[top] = -kInfinity;
    const Ball total =
        sum_of(loops_.precise_weights(row, get(row.weights, top), plan_.scale, mask,
                                      mask == nullptr ? 0 : mask[top], cpu::powers_of_two()),
               lanes) +
        1;
    if (needs_gradients_) {
      drop(row.gradients);
      const Ball moment = sum_of(loops_.center_gradients(row, get(row.gradients, top)), lanes);
      loops_.precise_gradients(row, plain(total), plain(moment));
      set(row.gradients, top, plain(-moment));
    }
    set(row.weights, top, {1, 0, 0});
    drop(row.weights);
    tops_[i] = keys_.begin + top;
    totals_[i] = total;
  }

  void sum_over_keys(Array output, const BallArray& factors, Array other) {
    struct Visit {
      int64_t row;
      int64_t position;
      std::array<double, kCellWidth> center;
      CellSums sums;
    };
    std::vector<Visit> visits;
    const Matrices& keys = plan_[kKey];
    for (int64_t i = 0; i < std::ssize(rows_); ++i) {
      const Range cells = open_.reached_by(output, rows_[i]);
      for (int64_t position = cells.begin; position < cells.end; ++position) {
        Visit& visit = visits.emplace_back(Visit{i, position, {}, {}});
        const Cell& cell = open_[output][position];
        const int64_t top = rows_[i].head[kKey] + tops_[i] * keys.line_stride;
        for (int64_t lane = 0;
             output == kDq && lane < std::min(kCellWidth, keys.columns - cell.column); ++lane) {
          visit.center[lane] =
              read_element(keys.data, keys.dtype, top + (cell.column + lane) * keys.column_stride);
        }
      }
    }
    if (visits.empty()) return;
    for_each_chunk(rows_, keys_, [&](Range chunk, Range /*seeing*/) {
      reader_.widen(reader_.chunk(other, rows_[0], chunk), chunk_);
      int64_t listed_row = -1;
      for (Visit& visit : visits) {
        const int64_t count = std::min(chunk.end, rows_[visit.row].keys.end) - chunk.begin;
        if (count <= 0) continue;
        if (std::exchange(listed_row, visit.row) != visit.row) {
          weighted_.set_weights(factors + (visit.row * stride_ + chunk.begin - keys_.begin), 1,
                                count, chunk_);
        }
        weighted_.add(open_[output][visit.position], output == kDq ? visit.center.data() : nullptr,
                      visit.sums);
      }
    });
    for (const Visit& visit : visits) {
      add(output, visit.position, visit.sums, divisor_of(output, totals_[visit.row]));
    }
  }

  void add_mask_gradients() {
    for (int64_t i = 0; i < std::ssize(rows_); ++i) {
      const Range cells = open_.reached_by(kDmask, rows_[i]);
      if (cells.empty()) continue;
      const Ball divisor = divisor_of(kDmask, totals_[i]);
      for (int64_t position = cells.begin; position < cells.end; ++position) {
        const Cell& cell = open_[kDmask][position];
        for (int64_t lane = 0; lane < kCellWidth; ++lane) {
          const int64_t key = cell.column + lane;
          if (!cell.is_open(lane) || !rows_[i].keys.contains(key)) continue;
          add(kDmask, position, lane, ball_of(get(gradients_, i * stride_ + key - keys_.begin)),
              divisor);
        }
      }
    }
  }

  // With equal scores, a row's total is a count of keys, and a multiple of it keeps the row's
  // factors exact. Either the rows share that count, or a causal mask leaves the last keys to the
  // last few rows, whose sums are then the only ones that are often zero or a tie. So this is the
  // least common multiple of as many last totals as leave the products room in a double.
  [[nodiscard]] double common_total_for(Array output) const {
    const int bits = (is_half(plan_.dtype()) ? 30 : 19) / (output == kDk ? 2 : 1);
    Int128 most = 0;
    int64_t common = 1;
    for (int64_t i = std::ssize(rows_) - 1; i >= 0; --i) {
      const double total = totals_[i].nearest();
      if (!(total >= 1 && total <= 0x1p22) || total != std::floor(total)) break;
      const auto count = static_cast<int64_t>(total);
      const int64_t factor = count / std::gcd(common, count);
      if (most == 0) most = Int128{count} << bits;
      if (Int128{common} * factor > most) break;
      common *= factor;
    }
    return static_cast<double>(common);
  }

  // The rows' factors are first brought to a common total.
  void sum_over_rows(Array output, const BallArray& factors, const Widened& lines) {
    const std::vector<Cell>& cells = open_[output];
    if (cells.empty()) return;
    std::optional<double>& common_total = common_totals_[output];
    if (!common_total) common_total = common_total_for(output);
    for (int64_t i = 0; i < std::ssize(rows_); ++i) {
      const Ball ratio = Ball(*common_total) / totals_[i];
      loops_.scale_balls(factors + i * stride_, length_of(i),
                         plain(output == kDk ? ratio * ratio : ratio));
    }
    int64_t listed_key = -1;
    for (int64_t position = 0; position < std::ssize(cells); ++position) {
      const Cell& cell = cells[position];
      if (!keys_.contains(cell.line)) continue;
      if (std::exchange(listed_key, cell.line) != cell.line) {
        weighted_.set_weights(factors + (cell.line - keys_.begin), stride_, std::ssize(rows_),
                              lines);
      }
      weighted_.add(cell, nullptr, key_sums_[output][position]);
    }
  }

  const Plan& plan_;
  const Loops& loops_;
  OpenCells& open_;
  Outputs is_alone_;
  Sums& sums_;
  Reader reader_;
  BallDots dots_;
  WeightedSums weighted_;
  bool needs_gradients_;
  Ball kept_share_;
  std::array<std::optional<double>, kArrays> common_totals_;
  std::array<std::vector<CellSums>, kArrays> key_sums_;
  BallArray weights_{};
  BallArray gradients_{};
  double* scores_ = nullptr;
  Widened queries_{};
  Widened dys_{};
  Widened chunk_{};
  alignas(cpu::kCacheLine) std::array<double, kPadding> values_{};
  alignas(cpu::kCacheLine) std::array<double, kPadding> errors_{};

  // These describe the current batch.
  std::span<const Row> rows_;
  Range keys_;
  int64_t stride_ = 0;
  std::array<int64_t, kMostBatchRows> tops_{};
  std::array<Ball, kMostBatchRows> totals_;
};

// The rows that reach an open cell. Those with the same keys and values are in the order of their
// queries, whatever their heads.
std::vector<Row> rows_reaching(const Task& task, const OpenCells& open) {
  std::vector<Row> rows;
  task.for_each_row(task.rows, [&](const Row& row) {
    if (open.is_reached_by(row)) rows.push_back(row);
  });
  const auto order = [](const Row& row) {
    return std::tuple(row.head[kKey], row.head[kValue], row.query, row.number);
  };
  if (!std::ranges::is_sorted(rows, {}, order)) std::ranges::sort(rows, {}, order);
  return rows;
}

// Cuts rows into batches that have the same keys and values. The last rows come first, which
// common_total_for needs.
std::vector<std::span<const Row>> batches_of(std::span<const Row> rows, int64_t most_rows) {
  std::vector<std::span<const Row>> batches;
  while (!rows.empty()) {
    int64_t count = 1;
    while (count < std::min(most_rows, std::ssize(rows)) &&
           rows[rows.size() - 1 - count].has_keys_of(rows.back())) {
      ++count;
    }
    batches.emplace_back(rows.last(count));
    rows = rows.first(rows.size() - count);
  }
  return batches;
}

void refine_rows(const Task& task, const Loops& loops, std::span<const Row> rows, bool splits,
                 OpenCells& open) {
  const Plan& plan = task.plan;
  const int64_t most_rows = std::min(
      std::ssize(rows),
      std::clamp(kBatchBytes / (48 * plan.keys) / 4 * 4, kFewestBatchRows, kMostBatchRows));
  const std::vector<std::span<const Row>> batches = batches_of(rows, most_rows);
  const int64_t cost = task.cost_of(std::ssize(rows));
  const int64_t parts = std::clamp<int64_t>(std::ssize(batches), 1, cpu::threads_for(cost));
  Outputs is_alone;
  for (const Array output : {kY, kDq}) {
    is_alone[output] = task.outputs[output] && !task.sums_over_rows(output);
  }
  is_alone[kDk] = is_alone[kDv] = parts == 1;
  std::vector<Sums> sums(parts);
  cpu::parallel_for(parts, cost / parts, [&](int64_t begin, int64_t end) {
    const Workspace::Lease lease;
    for (int64_t part = begin; part < end; ++part) {
      BatchRefiner refiner(plan, loops, open, is_alone, most_rows, splits, sums[part]);
      for (int64_t i = part; i < std::ssize(batches); i += parts) refiner.run(batches[i]);
      refiner.finish();
    }
  });

  open.settle([&](Array output, int64_t position, int64_t lane) -> std::optional<uint64_t> {
    const int64_t at = position * kCellWidth + lane;
    Ball sum = sums[0][output][at];
    for (int64_t part = 1; part < parts; ++part) sum += sums[part][output][at];
    return rounded(sum, plan[output].dtype, Zeros::kPositive);
  });
}

}  // namespace

void refine_in_double_doubles(const Task& task, const Loops& loops, OpenCells& open) {
  std::vector<Row> rows = rows_reaching(task, open);
  cpu::count_slow_path(cpu::SlowPath::kAttentionRefined, std::ssize(rows));
  // In float32, split rows give the dot products sooner, and nearly always settle everything.
  if (!is_half(task.plan.dtype())) {
    refine_rows(task, loops, rows, true, open);
    if (open.empty()) return;
    rows = rows_reaching(task, open);
  }
  refine_rows(task, loops, rows, false, open);
}

}  // namespace halfulp::attention
