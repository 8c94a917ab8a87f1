// Each pooling method, forced on every seeded call that it can run, gives the reference kernel's
// bits. The other tests only see a method on the calls for which it is the quickest.

#include <gtest/gtest.h>

#include "agreement.h"
#include "halfulp/halfulp.h"
#include "ops/pool/cpu/dispatch.h"

namespace halfulp::test {
namespace {

using cpu::PoolMethod;

class ForcedPoolMethod : public testing::TestWithParam<int> {
 protected:
  void TearDown() override { cpu::set_pool_overrides({}); }
};

TEST_P(ForcedPoolMethod, GivesTheBitsOfTheReferenceKernel) {
  const auto method = static_cast<PoolMethod>(GetParam());
  if (cpu_targets().size() == 1) GTEST_SKIP() << "this build has no SIMD target";
  Draw draw(100 + GetParam());
  Draw conditions(4);
  int ran = 0;
  for (int i = 0; i < 180; ++i) {
    const Family& family = kFamilies[i % 2];
    ASSERT_TRUE(std::string_view(family.name).ends_with("pool"));
    const Call call =
        family.call(draw, {static_cast<DType>(i / 2 % 3), i % 41 == 0 ? 70'000 : 2500});
    cpu::set_pool_overrides({.forced = PoolMethod::kReference});
    cpu::take_used_pool_methods();
    const Arrays expected = plain_results(call);
    ASSERT_EQ(cpu::take_used_pool_methods() & ~cpu::only(PoolMethod::kReference), 0U);
    cpu::set_pool_overrides({.forced = method});
    ASSERT_EQ(difference_on_any_target(call, expected, conditions), "") << describe(call);
    ran += (cpu::take_used_pool_methods() & cpu::only(method)) != 0 ? 1 : 0;
  }
  EXPECT_GE(ran, 5);
}

INSTANTIATE_TEST_SUITE_P(, ForcedPoolMethod, testing::Range<int>(1, cpu::kPoolMethodNames.size()),
                         [](const auto& info) { return cpu::kPoolMethodNames[info.param]; });

// The choice needs no data, so these calls have none.
std::string_view chosen_for(PoolKind kind, bool backward, const Dims& shape,
                            const PoolOptions& options, DType dtype = DType::kBFloat16) {
  const PoolPlan plan = plan_pool(kind, shape, options);
  const auto view = [&](const Dims& of, DType type) {
    return plan.in_five_axes(View{nullptr, type, of, contiguous_strides(of)});
  };
  const View x = view(shape, dtype);
  const View y = view(plan.y_shape, dtype);
  const View winners = view(plan.y_shape, plan.winners_dtype());
  const ConstView in = backward ? y : x;
  const cpu::PoolCall call{{plan, kind, backward},
                           in,
                           backward ? &x : &y,
                           0,
                           kind == PoolKind::kMax ? &winners : nullptr};
  return cpu::kPoolMethodNames[static_cast<size_t>(cpu::choose_method(call, {16, 2}))];
}

TEST(PoolMethods, EachIsChosenForItsOwnKindOfCall) {
  using enum PoolKind;
  const auto windows = [](int64_t kernel, int64_t stride) {
    return PoolOptions{.kernel_size = {kernel}, .stride = {stride}, .padding = {(kernel - 1) / 2}};
  };
  const PoolOptions global{.output_size = {1}};
  const Dims images{8, 64, 112, 112};
  EXPECT_EQ(chosen_for(kMax, false, {1, 2, 4, 4}, windows(2, 2)), "small");
  EXPECT_EQ(chosen_for(kAverage, false, images, windows(2, 2)), "disjoint");
  EXPECT_EQ(chosen_for(kMax, false, images, windows(3, 2)), "stencils");
  EXPECT_EQ(chosen_for(kAverage, false, images, windows(3, 2), DType::kFloat32), "stencils");
  EXPECT_EQ(chosen_for(kMax, false, images, windows(5, 1)), "columns");
  EXPECT_EQ(chosen_for(kAverage, false, images, windows(31, 1)), "sweeps");
  EXPECT_EQ(chosen_for(kAverage, false, {1, 64, 3000, 3000}, windows(1001, 1)), "sliding");
  // The divisors of these few clipped windows have no common multiple that fits a double.
  EXPECT_NE(chosen_for(kAverage, true, {1, 20, 1, 100'000},
                       {.kernel_size = {1, 60'255}, .stride = {1, 10'356}, .padding = {0, 30'127}}),
            "reference");
  EXPECT_EQ(chosen_for(kAverage, false, images, global), "wide");
  EXPECT_EQ(chosen_for(kAverage, true, images, global), "spread");
  EXPECT_EQ(chosen_for(kMax, true, images, windows(13, 1)), "scatter");
  EXPECT_EQ(chosen_for(kMax, true, images, {.output_size = {3}}), "sparse");
}

}  // namespace
}  // namespace halfulp::test
