// The gradient of an array that `pow` broadcasts: a sum of dy times a derivative, rounded once.

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <map>
#include <utility>
#include <vector>

#include "core/element.h"
#include "core/layout.h"
#include "core/loop.h"
#include "cpu/parallel.h"
#include "cpu/settle.h"
#include "numeric/compensated_sum.h"
#include "numeric/integer.h"
#include "ops/pointwise/evaluator.h"
#include "ops/pointwise/kernels.h"
#include "ops/pointwise/plain.h"

namespace halfulp::cpu {
namespace {

using namespace pointwise;

constexpr double kNoLimit = std::numeric_limits<double>::infinity();
// Longer sums are cut into pieces, which threads share.
constexpr int64_t kPiece = 1 << 14;

// The operands of the loop.
enum : uint8_t { kSum, kX, kParameter, kFactor, kOperands };
using Offsets = Loop<kOperands>::Offsets;

// All the terms, numbered so that those of each sum follow one another.
class Terms {
 public:
  Terms(const Pointwise& call, const View& sums)
      : curve_(call.curve), arrays_{sums, *call.x, *call.parameter, *call.factor} {
    const Dims& shape = call.factor->shape;
    std::array<Dims, kOperands> strides;
    for (int k = 0; k < kOperands; ++k) {
      strides[k] = broadcast_strides(arrays_[k].shape, arrays_[k].strides, shape);
    }
    Loop<kOperands> unordered(shape, strides);
    unordered.sort_by(kFactor);
    for (const bool is_summed : {false, true}) {
      for (int axis = 0; axis < unordered.rank(); ++axis) {
        if ((unordered[axis].stride[kSum] == 0) == is_summed) loop_.push_back(unordered[axis]);
      }
    }
    loop_.merge();
    length_ = loop_.size() / element_count(sums.shape);
  }

  [[nodiscard]] int64_t length() const { return length_; }
  [[nodiscard]] int64_t offset_of(int64_t sum) const { return loop_.at(sum * length_)[kSum]; }

  [[nodiscard]] bool has_vector_tier() const {
    return std::ranges::all_of(
        arrays_, [](const ConstView& it) { return pointwise_kernels(it.dtype) != nullptr; });
  }

  // Calls visit(term, its error) for a range of terms, from the vector tier.
  template <class Visit>
  void estimate(int64_t begin, int64_t end, const Visit& visit) const {
    Evaluator evaluator(curve_);
    std::array<BatchOfFloats, kOperands> batch;
    for (int64_t first = begin; first < end; first += kBatch) {
      const auto count = static_cast<int>(std::min<int64_t>(kBatch, end - first));
      for (const int k : {kX, kParameter, kFactor}) gather(k, first, count, batch[k].data());
      const BatchOfBounds& bounds =
          evaluator.enclose({{batch[kX].data()}, {}, {}, {batch[kParameter].data()}}, count);
      for (int i = 0; i < count; ++i) {
        const double one = bounds.one[i] * batch[kFactor][i];
        const double other = bounds.other[i] * batch[kFactor][i];
        visit(one, std::abs(one - other));
      }
    }
  }

  [[nodiscard]] Ball ball(int64_t begin, int64_t end) const {
    Ball total;
    loop_.for_each(begin, end, [&](const Offsets& at) {
      total += slope<Ball>(read(kX, at), read(kParameter, at)) * read(kFactor, at);
    });
    return total;
  }

  [[nodiscard]] uint64_t settle_with_mpfr(int64_t sum) const;

 private:
  [[nodiscard]] double read(int k, const Offsets& at) const {
    return read_element(arrays_[k].data, arrays_[k].dtype, at[k]);
  }

  void gather(int k, int64_t first, int count, float* to) const {
    const int64_t step = loop_[loop_.rank() - 1].stride[k];
    with_format(arrays_[k].dtype, [&]<class F>(F) {
      loop_.for_each_run(first, first + count, [&](const Offsets& at, int64_t length) {
        const auto* from = static_cast<const BitsOf<F>*>(arrays_[k].data) + at[k];
        for (int64_t i = 0; i < length; ++i)
          *to++ = static_cast<float>(to_double<F>(from[i * step]));
      });
    });
  }

  // Huge terms may cancel, so no exponential is held within a reach.
  template <class Number>
  [[nodiscard]] Number slope(double x, double parameter) const {
    return curve_at<Number>({curve_.function, {parameter}, true}, x, kNoLimit);
  }

  Curve curve_;
  std::array<ConstView, kOperands> arrays_;
  Loop<kOperands> loop_;
  int64_t length_;
};

// x is the same throughout a sum, so the terms that share a parameter share a slope. Adding their
// factors first lets equal terms cancel, however large they are.
uint64_t Terms::settle_with_mpfr(int64_t sum) const {
  const DType dtype = arrays_[kSum].dtype;
  const double x = read(kX, loop_.at(sum * length_));
  std::optional<uint64_t> bits;
  raise_interval_precision([&] {
    Interval total;
    std::map<double, Interval> weights;
    loop_.for_each(sum * length_, (sum + 1) * length_, [&](const Offsets& at) {
      const double parameter = read(kParameter, at);
      if (std::isfinite(x) && std::isfinite(parameter) && x != 0 && parameter != 0) {
        weights[parameter] += read(kFactor, at);
      } else {
        total += slope<Interval>(x, parameter) * read(kFactor, at);
      }
    });
    Interval largest;
    double largest_logarithm = -kNoLimit;
    for (const auto& [parameter, weight] : weights) {
      const Interval term = slope<Interval>(x, parameter) * weight;
      total += term;
      const double logarithm = curve_.function == Function::kPower
                                   ? parameter * std::log(std::abs(x))
                                   : x * std::log(std::abs(parameter));
      if (weight.is_zero() || logarithm < largest_logarithm) continue;
      largest = term;
      largest_logarithm = logarithm;
    }
    bits = rounded(total, dtype, Zeros::kPositive);
    // Only terms past MPFR's range are still open now, and of those the largest dwarfs the rest.
    if (!bits && Interval::Precision::is_most()) bits = rounded(largest, dtype, Zeros::kPositive);
    return bits.has_value();
  });
  return bits.value();
}

// A piece of a sum, from the vector tier.
class Estimate {
 public:
  void add(double term, double error) {
    const bool is_huge = !(std::abs(term) < 0x1p240);
    sum_.add(term, is_huge ? kNoLimit : error);
    if (!std::isfinite(term)) non_finite_ += term;
  }

  // A term whose exponential was held within kReach is huge, or else is out by less than 2^-320.
  [[nodiscard]] Ball ball() const {
    return non_finite_ != 0 ? Ball(non_finite_) : sum_.value() + Ball::around(0, 0x1p-300);
  }

 private:
  CompensatedSum sum_;
  double non_finite_ = 0;  // The sum of the infinite and NaN terms.
};

}  // namespace

void sum_curve(const Pointwise& call, const View& sums) {
  const Terms terms(call, sums);
  const int64_t count = element_count(sums.shape);
  const int64_t length = terms.length();
  if (length == 0) {
    for (int64_t i = 0; i < count; ++i) write_element(sums.data, sums.dtype, i, 0);
    return;
  }
  const int64_t pieces = ceil_div(length, kPiece);
  const int64_t piece_cost = std::min(length, kPiece) * kScalarCost;
  const auto start_of = [&](int64_t piece) {
    return piece / pieces * length + piece % pieces * kPiece;
  };
  std::vector<Ball> balls(count * pieces, Ball::unknown());
  std::vector<uint8_t> is_settled(count);
  // Rounds the sums that are open from their pieces, or else by calling last_resort(sum).
  const auto round_sums = [&](const auto& last_resort) {
    parallel_for(count, pieces * kScalarCost, [&](int64_t begin, int64_t end) {
      for (int64_t sum = begin; sum < end; ++sum) {
        if (is_settled[sum] != 0) continue;
        Ball total = balls[sum * pieces];
        for (int64_t piece = 1; piece < pieces; ++piece) total += balls[sum * pieces + piece];
        std::optional<uint64_t> bits = rounded(total, sums.dtype, Zeros::kPositive);
        if (!bits) bits = last_resort(sum);
        if (bits) write_element(sums.data, sums.dtype, terms.offset_of(sum), *bits);
        is_settled[sum] = bits.has_value();
      }
    });
  };

  if (terms.has_vector_tier()) {
    parallel_for(count * pieces, piece_cost, [&](int64_t piece, int64_t end) {
      Estimate estimate;
      int64_t left = start_of(piece + 1) - start_of(piece);
      terms.estimate(start_of(piece), start_of(end), [&](double term, double error) {
        estimate.add(term, error);
        if (--left > 0) return;
        balls[piece++] = std::exchange(estimate, {}).ball();
        left = start_of(piece + 1) - start_of(piece);
      });
    });
    round_sums([](int64_t /*sum*/) { return std::optional<uint64_t>(); });
  }
  parallel_for(count * pieces, piece_cost, [&](int64_t begin, int64_t end) {
    for (int64_t piece = begin; piece < end; ++piece) {
      if (is_settled[piece / pieces] != 0) continue;
      count_slow_path(SlowPath::kDoubleDouble);
      balls[piece] = terms.ball(start_of(piece), start_of(piece + 1));
    }
  });
  round_sums([&](int64_t sum) { return terms.settle_with_mpfr(sum); });
}

}  // namespace halfulp::cpu
