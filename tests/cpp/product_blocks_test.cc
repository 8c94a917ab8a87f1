// Drawn products are too small to have many blocks of many steps each. These shapes have them, for
// each method in cpu/product/contract.cc. The gradients give each length another role.

#include <gtest/gtest.h>

#include "agreement.h"
#include "core/layout.h"
#include "halfulp/halfulp.h"
#include "product_calls.h"

namespace halfulp::test {
namespace {

void expect_agreement(uint64_t seed, int calls, const std::function<Call(Draw&, DType)>& call_of) {
  Draw draw(seed);
  Draw conditions(~seed);
  for (int i = 0; i < calls; ++i) {
    draw.choose_layout();
    const Call call = call_of(draw, static_cast<DType>(i % 3));
    ASSERT_EQ(difference_on_any_target(call, plain_results(call), conditions), "")
        << describe(call);
  }
}

struct MatmulShapes {
  const char* name;
  Dims a;
  Dims b;
  int calls = 6;
};

const std::array kMatmulShapes{
    MatmulShapes{"packed", {197, 37}, {37, 389}, 3},
    MatmulShapes{"packed_long_sums", {9, 6007}, {6007, 13}},
    MatmulShapes{"thin", {2, 67}, {67, 2053}},
    MatmulShapes{"thin_long_sums", {2, 30'011}, {30'011, 3}},
    MatmulShapes{"lanewise_long_sums", {35, 1, 701}, {35, 701, 2}},
};

using MatmulBlocks = testing::TestWithParam<MatmulShapes>;

TEST_P(MatmulBlocks, GiveTheBitsOfThePlainCode) {
  expect_agreement(element_count(GetParam().a), GetParam().calls, [](Draw& draw, DType dtype) {
    const auto alpha = draw.pick<double>({1, 1, -1, 0.1, -0.3});
    return addmm_call_of(draw, dtype, GetParam().a, GetParam().b, 1, alpha);
  });
}

INSTANTIATE_TEST_SUITE_P(, MatmulBlocks, testing::ValuesIn(kMatmulShapes),
                         [](const auto& info) { return info.param.name; });

struct ConvShapes {
  const char* name;
  Dims x;
  Dims weight;
  ConvOptions options;
};

const std::array kConvShapes{
    ConvShapes{"packed", {1, 45, 13, 16}, {9, 45, 3, 3}, {.padding = {1}}},
    ConvShapes{"packed_long_sums", {2, 2, 50, 51}, {7, 2, 3, 3}, {.padding = {1}}},
    ConvShapes{"thin", {1, 130, 19, 17}, {1, 130, 3, 3}, {.padding = {2}, .dilation = {2}}},
    ConvShapes{"lanewise", {1, 35, 29, 37}, {35, 1, 3, 3}, {.padding = {1}, .groups = 35}},
    ConvShapes{"lanewise_long_sums", {3, 5, 61, 67}, {5, 1, 2, 2}, {.groups = 5}},
    ConvShapes{"phases",
               {1, 11, 21, 23},
               {11, 5, 4, 3},
               {.stride = {2}, .padding = {1}, .transposed = true}},
};

using ConvBlocks = testing::TestWithParam<ConvShapes>;

TEST_P(ConvBlocks, GiveTheBitsOfThePlainCode) {
  const ConvShapes& c = GetParam();
  expect_agreement(element_count(c.x), 6, [&](Draw& draw, DType dtype) {
    return conv_call_of(draw, dtype,
                        {c.options, c.x, c.weight, conv_shape(c.x, c.weight, c.options)});
  });
}

INSTANTIATE_TEST_SUITE_P(, ConvBlocks, testing::ValuesIn(kConvShapes),
                         [](const auto& info) { return info.param.name; });

}  // namespace
}  // namespace halfulp::test
