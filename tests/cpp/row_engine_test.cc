// The ops' own tests compare the engine's vector passes with its plain rows. This compares both
// with plain loops, for every kind of operand.

#include <gtest/gtest.h>
#include <omp.h>

#include <algorithm>

#include "calls.h"
#include "core/layout.h"
#include "cpu/reduce/rows.h"
#include "halfulp/runtime.h"
#include "numeric/ball.h"
#include "numeric/rounding.h"
#include "simd_row_probes.h"

namespace halfulp::test {
namespace {

namespace reduce = cpu::reduce;

struct ProbedRows {
  static constexpr double kMark = 7;

  ProbedRows(Draw& draw, int64_t elements)
      : shape(draw.shape(draw.below(5), elements)),
        axes(draw.below(1 << shape.size())),
        row_shape(reduced_shape(shape, axes, true)),
        x(draw.input(any_dtype(draw), shape)),
        weight(broadcast_input(draw, operand_shape(draw, shape))),
        offset(broadcast_input(draw, operand_shape(draw, row_shape))),
        y(draw.result(any_dtype(draw), shape)),
        count(draw.result(DType::kFloat32, row_shape)),
        total(draw.result(DType::kFloat64, operand_shape(draw, shape))),
        cost(draw.pick({1, 16, 1000})) {}

  static DType any_dtype(Draw& draw) { return static_cast<DType>(draw.below(3)); }
  static Array broadcast_input(Draw& draw, const Dims& own) {
    return draw.input(any_dtype(draw), own);
  }

  void run() const {
    using P = cpu::RowProbes;
    std::ranges::fill(total.memory(), 0);
    std::ranges::fill(y.memory(), 0x55);
    const reduce::Rows rows(
        shape, axes,
        {reduce::input(x), reduce::input(weight), reduce::output(y), reduce::total(total),
         reduce::temporary(DType::kFloat64), reduce::input(offset), reduce::output(count)},
        cost);
    const P& probes = *cpu::row_probes(DType::kFloat32);
    rows.for_each_block([&](reduce::Block& block) {
      double* counts = block.per_row();
      double* lasts = block.per_row();
      EXPECT_TRUE(block.pass(cpu::Direction::kUp, {P::kX, P::kTotal, P::kKept},
                             {reduce::sum_into(counts), reduce::maximum_into(lasts)},
                             probes.count));
      if (rows.length() > 0) {
        EXPECT_EQ(std::count(lasts, lasts + block.size(), rows.length() - 1), block.size());
      }
      block.write(P::kCount, counts, counts);
      const double* offsets = block.read(P::kOffset);
      block.pass({P::kKept, P::kWeight, P::kY}, {},
                 [&](const reduce::Tile& tile) { probes.choose(tile, offsets); });
      block.for_each_open([&](const reduce::Row& row) {
        row.for_each_open([&](const reduce::Element& element) {
          if (element.read(P::kX) < 0) element.write(P::kY, bits_in_y(kMark));
        });
      });
    });
  }

  [[nodiscard]] uint64_t bits_in_y(double value) const {
    return *rounded(Ball(value), y.view().dtype, Zeros::kPositive);
  }

  // How many elements of the outputs and the total are wrong.
  [[nodiscard]] int64_t faults() const {
    const std::array<View, 6> views{x, weight, offset, y, count, total};
    std::array<Dims, 6> strides;
    for (size_t k = 0; k < views.size(); ++k) {
      strides[k] = broadcast_strides(views[k].shape, views[k].strides, shape);
    }
    std::vector<float> counts(element_count(row_shape));
    std::vector<double> totals(element_count(total.view().shape));
    int64_t wrong = 0;
    Loop<6>(shape, strides).for_each([&](const Loop<6>::Offsets& at) {
      const auto read = [&](int k) { return read_element(views[k].data, views[k].dtype, at[k]); };
      const double value = read(0);
      wrong += bits_in_y(read(3)) != bits_in_y(value < 0 ? kMark : read(value > 0 ? 1 : 2));
      counts[at[4]] += value > 0;
      totals[at[5]] += value > 0;
    });
    return wrong + (counts != count.values<float>()) + (totals != total.values<double>());
  }

  Dims shape;
  AxisSet axes;
  Dims row_shape;
  Array x, weight, offset, y, count, total;
  int64_t cost;
};

TEST(RowEngine, GivesEveryOperandItsOwnElementsOnAnyTargetAndThreads) {
  const std::string usual_target = cpu_target();
  const int usual_threads = omp_get_max_threads();
  std::vector<std::string> targets = cpu_targets();
  targets.pop_back();  // The scalar target has no blocks.
  if (targets.empty()) GTEST_SKIP() << "this build has no SIMD target";
  Draw draw(1);
  for (int i = 0; i < 600; ++i) {
    draw.choose_layout();
    const ProbedRows rows(draw, i % 20 == 0 ? 150'000 : i % 4 == 0 ? 10'000 : 1000);
    cpu::set_target(targets[draw.below(std::ssize(targets))]);
    omp_set_num_threads(draw.pick<int>({1, 2, 2, 3}));
    rows.run();
    EXPECT_EQ(rows.faults(), 0) << text("call ", i, ": shape ", rows.shape, ", strides ",
                                        rows.x.view().strides, ", axes ", rows.axes);
  }
  cpu::set_target(usual_target);
  omp_set_num_threads(usual_threads);
}

}  // namespace
}  // namespace halfulp::test
