// Lays a problem out for the row engine, and chooses between the vector passes and plain code.

#include <algorithm>
#include <bit>
#include <cmath>
#include <mutex>
#include <vector>

#include "core/layout.h"
#include "core/loop.h"
#include "cpu/parallel.h"
#include "halfulp/index_error.h"
#include "ops/softmax/kernels.h"
#include "ops/softmax/plain.h"
#include "ops/softmax/simd.h"

namespace halfulp::cpu::scores {
namespace {

using reduce::Block;
using reduce::input;
using reduce::Row;
using reduce::Rows;

constexpr int64_t kCost = 12;
constexpr int64_t kFillCost = 2;
constexpr int64_t kSquaredErrorCost = 4;

// Checks each class, and finds the divisor of a mean.
void survey_targets(Job& job) {
  const Loss& loss = *job.loss;
  const bool is_mean = loss.options.reduction == LossReduction::kMean;
  int64_t rows = 1;
  for (int axis = 0; axis < job.x.shape.size(); ++axis) {
    rows *= axis == job.axis ? 1 : job.x.shape[axis];
  }
  if (job.formula == Formula::kWeightGradient) job.counts.resize(job.classes());
  const bool sums_weights = is_mean && loss.has_indices() && loss.weight;
  if (loss.has_indices()) {
    Loop<1> targets(loss.target.shape, {loss.target.strides});
    targets.merge();
    const int64_t stride = targets[targets.rank() - 1].stride[0];
    const bool needs_classes = sums_weights || !job.counts.empty();
    const int64_t classes = job.classes();
    const int64_t ignore_index = loss.options.ignore_index;
    with_integers(loss.target.data, loss.target.dtype, [&](auto read) {
      targets.for_each_run(0, rows, [&](const Loop<1>::Offsets& start, int64_t count) {
        int64_t ignored = 0;
        for (int64_t i = 0; i < count; ++i) {
          const int64_t index = read(start[0] + i * stride);
          const bool is_ignored = index == ignore_index;
          ignored += is_ignored ? 1 : 0;
          if ((index < 0 || index >= classes) && !is_ignored) {
            Checks(job.name).fail<IndexError>("target holds the class ", index, ", but x has ",
                                              classes, " classes");
          }
          if (!needs_classes || is_ignored) continue;
          if (sums_weights) job.divisor.add(job.weight_of(index));
          if (!job.counts.empty()) ++job.counts[index];
        }
        rows -= ignored;
      });
    });
  }
  job.has_rows = rows > 0;
  if (!sums_weights) job.divisor.add(is_mean ? static_cast<double>(rows) : 1);
}

// The weights as an array that broadcasts to x.
ConstView along_classes(const Job& job) {
  if (!job.loss || !job.loss->weight) return {};
  ConstView weight = *job.loss->weight;
  for (int axis = job.axis + 1; axis < job.x.shape.size(); ++axis) {
    weight.shape.push_back(1);
    weight.strides.push_back(1);
  }
  return weight;
}

// The rows of a job. `sums` has room for two numbers for each class, if the job needs those.
Rows rows_of(const Job& job, double* sums) {
  const AxisSet axes = AxisSet{1} << job.axis;
  const int rank = job.x.shape.size();
  const bool is_reduced = job.loss && job.loss->options.reduction != LossReduction::kNone;
  const auto per_row = [&]<class AnyView>(const AnyView& view) {
    return view.shape.size() == 0 ? view : with_reduced_axes(view, axes, rank);
  };
  const bool has_totals =
      job.formula == Formula::kWeightGradient || (job.formula == Formula::kLoss && is_reduced);
  const ConstView weight = along_classes(job);
  const auto total = [&](int64_t offset) {
    if (sums == nullptr) return reduce::Operand{};
    return reduce::total(
        {sums + offset, DType::kFloat64, weight.shape, contiguous_strides(weight.shape)});
  };
  // nll_loss reads one element of each row, so the engine need not know of the others.
  const bool is_picked = job.loss && !job.loss->takes_logits;
  Dims shape = job.x.shape;
  if (is_picked && job.formula == Formula::kLoss) shape[job.axis] = 1;
  ConstView first_dy = job.formula == Formula::kSoftmaxGradient ? job.dy : ConstView{};
  if (first_dy.shape.size() > 0) first_dy.shape[job.axis] = 1;
  return Rows(shape, axes,
              {input(job.x), reduce::output(has_totals ? View{} : per_row(job.out)),
               input(per_row(job.dy)), input(job.loss ? per_row(job.loss->target) : ConstView{}),
               input(weight), reduce::temporary(DType::kFloat64), total(0),
               total(sums == nullptr ? 0 : job.classes()), input(first_dy)},
              is_picked && job.formula == Formula::kLogGradient ? kFillCost : kCost);
}

const ScoreKernels* kernels_for(const Job& job) {
  DType widest = std::max({job.x.dtype, job.out.dtype, job.dy.dtype});
  if (job.loss && job.loss->weight) widest = std::max(widest, job.loss->weight->dtype);
  if (job.loss && !job.loss->has_indices()) widest = std::max(widest, job.loss->target.dtype);
  // The bounds assume that a row's sums lose only a few of a double's bits.
  constexpr int64_t kLongestRow = int64_t{1} << 34;
  const int64_t count = element_count(job.x.shape);
  const bool is_suitable = count > 0 && (job.x.shape.size() == 0 || job.classes() < kLongestRow);
  return is_suitable ? score_kernels(widest) : nullptr;
}

bool estimate_loss(const Work& work, const ScoreKernels& simd) {
  LossSum total;
  std::mutex adding;
  work.rows.for_each_block([&](Block& block) {
    LossSum sum;
    simd.losses(work, block, sum);
    const std::lock_guard lock(adding);
    total.whole.add(sum.whole);
    total.small += sum.small;
  });
  const Ball sum = total.whole.as<Ball>() + total.small;
  return work.job.loss->options.reduction == LossReduction::kNone ||
         round_totals(work.job, {&sum, 1});
}

bool estimate_weight_gradient(const Work& work, const ScoreKernels& simd, const double* totals) {
  double error = 0;
  std::mutex comparing;
  work.rows.for_each_block([&](Block& block) {
    const double own = simd.class_terms(work, block);
    const std::lock_guard lock(comparing);
    error = std::max(error, own);
  });
  // A sum has a term from each row. Each term may lack the far elements' part of log Z.
  const auto terms = static_cast<double>(work.rows.count());
  error += (terms + 8) * 0x1p-51;
  const int64_t classes = work.job.classes();
  std::vector<Ball> sums(classes);
  for (int64_t i = 0; i < classes; ++i) {
    const double doubt = error * totals[classes + i] + terms * 0x1p-480;
    if (!std::isfinite(doubt)) return false;
    sums[i] = Ball::around(totals[i], doubt);
  }
  return round_totals(work.job, sums);
}

void run(const Problem& problem) {
  Job job{problem};
  job.loss ? survey_targets(job) : job.divisor.add(1);
  if (element_count(job.out.shape) == 0) return;
  const auto divisor = job.divisor.as<Ball>();
  const double nearest = divisor.nearest();
  const bool is_ordinary = std::isnormal(nearest) && divisor.error() <= 0x1p-52 * std::abs(nearest);
  const ScoreKernels* simd = is_ordinary ? kernels_for(job) : nullptr;

  const bool is_for_weights = job.formula == Formula::kWeightGradient;
  const bool has_totals = simd != nullptr && is_for_weights && job.loss->takes_logits;
  std::vector<double> totals(has_totals ? 2 * job.classes() : 0);
  const Rows rows = rows_of(job, has_totals ? totals.data() : nullptr);
  const bool is_short = divisor.is_double() && nearest == leading_bits(nearest, 26);
  Attempts attempts;
  const Work work{job, rows, attempts, nearest, is_short ? 0 : 0x1p-51};

  if (is_for_weights) {
    if (!has_totals || !estimate_weight_gradient(work, *simd, totals.data())) {
      settle_totals(job, rows);
    }
  } else if (job.formula == Formula::kLoss && simd != nullptr) {
    Work rough = work;
    rough.is_rough = is_half(job.out.dtype) && job.loss->takes_logits &&
                     job.loss->options.reduction != LossReduction::kNone;
    if (rough.is_rough && estimate_loss(rough, *simd)) return;
    if (!estimate_loss(work, *simd)) settle_totals(job, rows);
  } else if (job.formula == Formula::kLoss && job.loss->options.reduction != LossReduction::kNone) {
    settle_totals(job, rows);
  } else if (simd != nullptr) {
    rows.for_each_block([&](Block& block) { simd->elements(work, block); });
  } else {
    rows.for_each_row([&](const Row& row) { settle_row(job, row); });
  }
}

}  // namespace

void compute_scores(const Problem& problem) {
  // This puts the calling thread in the default floating-point mode.
  parallel_for(1, 0, [&](int64_t /*begin*/, int64_t /*end*/) { run(problem); });
}

void compute_squared_error(const SquaredError& problem) {
  const Dims& shape = problem.shape;
  if (element_count(problem.out.shape) == 0) return;
  const Dims own = broadcast_strides(problem.out.shape, problem.out.strides, shape);
  AxisSet summed = 0;
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (own[axis] == 0 && shape[axis] != 1) summed |= AxisSet{1} << axis;
  }
  // If nothing is summed, all the elements make one row, whose passes the threads share.
  const ConstView dy = problem.dy.value_or(ConstView{});
  const Rows rows(shape, summed != 0 ? summed : all_axes(shape.size()),
                  {input(problem.x), reduce::output(problem.out), input(dy), input(problem.target)},
                  kSquaredErrorCost);
  const ScoreKernels* simd =
      score_kernels(std::max({problem.x.dtype, problem.target.dtype, dy.dtype, problem.out.dtype}));
  if (simd == nullptr || rows.length() == 0) {
    return rows.for_each_row(
        [&](const Row& row) { settle_squared_error(problem, row, summed != 0); });
  }
  rows.for_each_block(
      [&](Block& block) { simd->squared_error(problem, rows, block, summed != 0); });
}

}  // namespace halfulp::cpu::scores
