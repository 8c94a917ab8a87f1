// Every public function refuses each way of spoiling each of its arguments, before it writes.

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <stdexcept>

#include "arrays.h"
#include "halfulp/halfulp.h"

namespace halfulp::test {
namespace {

using Views = std::vector<View>;

constexpr DType kHalf = DType::kFloat16;
constexpr auto kBadEnum = 200;

// Bits, so that a fault can name the roles that it applies to.
enum Role : uint8_t {
  kInput = 1,
  kTiedInput = 2,  // Its shape follows from another argument's.
  kOutput = 4,
  kFreeOutput = 8,  // Its shape sets the others'.
  kOutputs = kOutput | kFreeOutput,
  kAll = 15,
};

struct Argument {
  const char* name;
  Role role;
  DType dtype;
  Dims shape;
};

struct Function {
  const char* name;
  const char* op;  // As messages have it.
  std::vector<Argument> arguments;
  void (*call)(const Views&);
};

const Dims kX{2, 3, 2};
const Dims kPooled{2, 3, 1};
PoolOptions windows() { return {.data_format = DataFormat::kNCL, .kernel_size = {2}}; }
PadOptions widths() { return {.pad = {1, 1}, .mode = PadMode::kReflect}; }
constexpr FrameOptions kFrames{2, 1};
ReduceOptions last_axis() { return {{-1}, true}; }
InterpolateOptions stretching() { return {DataFormat::kNCL, InterpolateMode::kLinear, {4}}; }

const Argument kReadX{"x", kInput, kHalf, kX};
const Argument kTiedX{"x", kTiedInput, kHalf, kX};
const Argument kDx{"the gradient", kFreeOutput, kHalf, kX};
const Argument kMask{"mask", kTiedInput, DType::kBool, kX};
Argument result(const Dims& shape, DType dtype = kHalf) {
  return {"the result", kOutput, dtype, shape};
}
Argument dy(const Dims& shape) { return {"grad_out", kTiedInput, kHalf, shape}; }
Argument leading(const char* name, const Dims& shape) { return {name, kInput, kHalf, shape}; }
Argument tied(const char* name, const Dims& shape) { return {name, kTiedInput, kHalf, shape}; }
Argument indices(const char* name, const Dims& shape) {
  return {name, kTiedInput, DType::kInt64, shape};
}
Argument gradient(const Dims& shape) { return {"the gradient", kFreeOutput, kHalf, shape}; }

const Dims kLeft{2, 3};
const Dims kRight{3, 4};
const Dims kWeight{4, 3};
const Dims kProduct{2, 4};
const Dims kFilters{4, 3, 2};
const Dims kFiltered{2, 4, 1};
ConvOptions filtering() { return {.data_format = DataFormat::kNCL}; }

const Dims kRows{2, 2};
const Argument kSoft = tied("target", kX);
const Argument kClasses{"target", kInput, DType::kInt16, kRows};
const Argument kClassWeights = tied("weight", {3});
constexpr LossOptions kEachRow{.reduction = LossReduction::kNone};
// A norm's arrays, each with the name that its messages use.
Argument small_output(const char* name, int64_t length) { return {name, kOutput, kHalf, {length}}; }
std::vector<Argument> of_norm(int64_t length, std::initializer_list<Argument> more = {}) {
  std::vector<Argument> all{kReadX, tied("weight", {length}), tied("bias", {length}), result(kX)};
  all.insert(all.end(), more);
  return all;
}
std::vector<Argument> of_norm_backward(int64_t length, std::initializer_list<Argument> more = {}) {
  std::vector<Argument> all{dy(kX),
                            kReadX,
                            tied("weight", {length}),
                            result(kX),
                            small_output("the weight's gradient", length),
                            small_output("the bias's gradient", length)};
  all.insert(all.end(), more);
  return all;
}
const Argument kRunningMean = tied("running_mean", {3});
const Argument kRunningVariance = tied("running_var", {3});
const std::vector<Argument> kOfTraining = of_norm(
    3,
    {kRunningMean, kRunningVariance, small_output("new_mean", 3), small_output("new_variance", 3)});
RunningUpdate update_in(const Views& v) { return {{v[4], v[5]}, 0.1, v[6], v[7]}; }
NormGradients gradients_in(const Views& v) { return {v[3], v[4], v[5]}; }

const std::vector<Function> kFunctions{
    {"layer_norm", "layer_norm", of_norm(2),
     [](const Views& v) { layer_norm(v[0], {2}, v[1], v[2], 1, v[3]); }},
    {"layer_norm_backward", "layer_norm", of_norm_backward(2),
     [](const Views& v) { layer_norm_backward(v[0], v[1], {2}, v[2], 1, gradients_in(v)); }},
    {"rms_norm",
     "rms_norm",
     {kReadX, tied("weight", {2}), result(kX)},
     [](const Views& v) { rms_norm(v[0], {2}, v[1], 1, v[2]); }},
    {"rms_norm_backward", "rms_norm", of_norm_backward(2),
     [](const Views& v) { rms_norm_backward(v[0], v[1], {2}, v[2], 1, gradients_in(v)); }},
    {"group_norm", "group_norm", of_norm(3),
     [](const Views& v) { group_norm(v[0], 1, v[1], v[2], {}, v[3]); }},
    {"group_norm_backward", "group_norm", of_norm_backward(3),
     [](const Views& v) { group_norm_backward(v[0], v[1], 1, v[2], {}, gradients_in(v)); }},
    {"batch_norm", "batch_norm", kOfTraining,
     [](const Views& v) { batch_norm(v[0], v[1], v[2], update_in(v), {}, v[3]); }},
    {"batch_norm_backward", "batch_norm", of_norm_backward(3),
     [](const Views& v) { batch_norm_backward(v[0], v[1], v[2], {}, gradients_in(v)); }},
    {"instance_norm", "instance_norm", kOfTraining,
     [](const Views& v) { instance_norm(v[0], v[1], v[2], update_in(v), {}, v[3]); }},
    {"instance_norm_backward", "instance_norm", of_norm_backward(3),
     [](const Views& v) { instance_norm_backward(v[0], v[1], v[2], {}, gradients_in(v)); }},
    {"frozen_norm", "batch_norm", of_norm(3, {kRunningMean, kRunningVariance}),
     [](const Views& v) {
       frozen_norm(v[0], {v[4], v[5]}, v[1], v[2], {}, v[3]);
     }},
    {"frozen_norm_backward", "batch_norm", of_norm_backward(3, {kRunningMean, kRunningVariance}),
     [](const Views& v) {
       frozen_norm_backward(v[0], v[1], {v[6], v[7]}, v[2], {}, gradients_in(v));
     }},
    {"weight_norm",
     "weight_norm",
     {leading("v", kX), tied("g", {2}), result(kX)},
     [](const Views& v) { weight_norm(v[0], v[1], 0, v[2]); }},
    {"weight_norm_backward",
     "weight_norm",
     {dy(kX), leading("v", kX), tied("g", {2}), result(kX), gradient({2})},
     [](const Views& v) {
       weight_norm_backward(v[0], v[1], v[2], 0, {v[3], v[4]});
     }},
    {"avg_pool",
     "avg_pool1d",
     {kReadX, result(kPooled)},
     [](const Views& v) { avg_pool(v[0], windows(), v[1]); }},
    {"avg_pool_backward",
     "avg_pool1d",
     {dy(kPooled), kDx},
     [](const Views& v) { avg_pool_backward(v[0], windows(), v[1]); }},
    {"max_pool",
     "max_pool1d",
     {kReadX,
      result(kPooled),
      {"indices", kOutput, DType::kInt64, kPooled},
      {"winners", kOutput, DType::kInt16, kPooled}},
     [](const Views& v) {
       max_pool(v[0], windows(), v[1], {v[2], v[3]});
     }},
    {"max_pool_backward",
     "max_pool1d",
     {dy(kPooled), kTiedX, kDx},
     [](const Views& v) { max_pool_backward(v[0], v[1], windows(), v[2]); }},
    {"max_pool_backward_from_indices",
     "max_pool1d",
     {dy(kPooled), {"indices", kTiedInput, DType::kInt64, kPooled}, kDx},
     [](const Views& v) { max_pool_backward_from_indices(v[0], v[1], windows(), v[2]); }},
    {"max_pool_backward_from_winners",
     "max_pool1d",
     {dy(kPooled), {"winners", kTiedInput, DType::kInt16, kPooled}, kDx},
     [](const Views& v) { max_pool_backward_from_winners(v[0], v[1], windows(), v[2]); }},
    {"pad", "pad", {kReadX, result({2, 3, 4})}, [](const Views& v) { pad(v[0], widths(), v[1]); }},
    {"pad_backward",
     "pad",
     {dy({2, 3, 4}), kDx},
     [](const Views& v) { pad_backward(v[0], widths(), v[1]); }},
    {"frame",
     "frame",
     {kReadX, result({2, 3, 2, 1})},
     [](const Views& v) { frame(v[0], kFrames, v[1]); }},
    {"frame_backward",
     "frame",
     {dy({2, 3, 2, 1}), kDx},
     [](const Views& v) { frame_backward(v[0], kFrames, v[1]); }},
    {"interpolate",
     "interpolate",
     {kReadX, result({2, 3, 4})},
     [](const Views& v) { interpolate(v[0], stretching(), v[1]); }},
    {"interpolate_backward",
     "interpolate",
     {dy({2, 3, 4}), kDx},
     [](const Views& v) { interpolate_backward(v[0], stretching(), v[1]); }},
    {"dropout", "dropout", {kReadX, result(kX)}, [](const Views& v) { dropout(v[0], {}, v[1]); }},
    {"dropout_backward",
     "dropout",
     {dy(kX), kDx},
     [](const Views& v) { dropout_backward(v[0], {}, v[1]); }},
    {"lgamma", "lgamma", {kReadX, result(kX)}, [](const Views& v) { lgamma(v[0], v[1]); }},
    {"lgamma_backward",
     "lgamma",
     {dy(kX), kTiedX, kDx},
     [](const Views& v) { lgamma_backward(v[0], v[1], v[2]); }},
    {"silu", "silu", {kReadX, result(kX)}, [](const Views& v) { silu(v[0], v[1]); }},
    {"silu_backward",
     "silu",
     {dy(kX), kTiedX, kDx},
     [](const Views& v) { silu_backward(v[0], v[1], v[2]); }},
    {"glu", "glu", {kReadX, result({2, 3, 1})}, [](const Views& v) { glu(v[0], -1, v[1]); }},
    {"glu_backward",
     "glu",
     {dy({2, 3, 1}), kTiedX, kDx},
     [](const Views& v) { glu_backward(v[0], v[1], -1, v[2]); }},
    {"pow",
     "pow",
     {kReadX, tied("exponent", {3, 1}), result(kX)},
     [](const Views& v) { pow(v[0], v[1], v[2]); }},
    {"pow_backward_x",
     "pow",
     {dy(kX), kReadX, tied("exponent", {3, 1}), gradient(kX)},
     [](const Views& v) { pow_backward_x(v[0], v[1], v[2], v[3]); }},
    {"pow_backward_exponent",
     "pow",
     {dy(kX), kReadX, tied("exponent", {3, 1}), gradient({3, 1})},
     [](const Views& v) { pow_backward_exponent(v[0], v[1], v[2], v[3]); }},
    {"masked_select",
     "masked_select",
     {kReadX, kMask},
     [](const Views& v) {
       static const Array y(kHalf, {12});
       masked_select(v[0], v[1], [](int64_t) { return y.view().data; });
     }},
    {"masked_select_backward",
     "masked_select",
     {dy({12}), kMask, kDx},
     [](const Views& v) { masked_select_backward(v[0], v[1], v[2]); }},
    {"isclose",
     "isclose",
     {kReadX, {"y", kTiedInput, kHalf, kX}, result(kX, DType::kBool)},
     [](const Views& v) { isclose(v[0], v[1], {}, v[2]); }},
    {"allclose",
     "allclose",
     {kReadX, {"y", kTiedInput, kHalf, kX}},
     [](const Views& v) { allclose(v[0], v[1]); }},
    {"eye",
     "eye",
     {{"the result", kFreeOutput, kHalf, {2, 3}}},
     [](const Views& v) { eye(0, v[0]); }},
    {"cast",
     "cast",
     {kReadX, result(kX, DType::kFloat32)},
     [](const Views& v) { cast(v[0], v[1]); }},
    {"sum", "sum", {kReadX, result(kPooled)}, [](const Views& v) { sum(v[0], last_axis(), v[1]); }},
    {"sum_backward",
     "sum",
     {dy(kPooled), kDx},
     [](const Views& v) { sum_backward(v[0], last_axis(), v[1]); }},
    {"mean",
     "mean",
     {kReadX, result(kPooled)},
     [](const Views& v) { mean(v[0], last_axis(), v[1]); }},
    {"mean_backward",
     "mean",
     {dy(kPooled), kDx},
     [](const Views& v) { mean_backward(v[0], last_axis(), v[1]); }},
    {"var",
     "var",
     {kReadX, result(kPooled)},
     [](const Views& v) { var(v[0], last_axis(), 1, v[1]); }},
    {"var_backward",
     "var",
     {dy(kPooled), kTiedX, kDx},
     [](const Views& v) { var_backward(v[0], v[1], last_axis(), 1, v[2]); }},
    {"var_mean_backward",
     "var",
     {dy(kPooled), tied("grad_mean", kPooled), kTiedX, kDx},
     [](const Views& v) { var_mean_backward(v[0], v[1], v[2], last_axis(), 1, v[3]); }},
    {"stddev",
     "std",
     {kReadX, result(kPooled)},
     [](const Views& v) { stddev(v[0], last_axis(), 1, v[1]); }},
    {"stddev_backward",
     "std",
     {dy(kPooled), kTiedX, kDx},
     [](const Views& v) { stddev_backward(v[0], v[1], last_axis(), 1, v[2]); }},
    {"stddev_mean_backward",
     "std",
     {dy(kPooled), tied("grad_mean", kPooled), kTiedX, kDx},
     [](const Views& v) { stddev_mean_backward(v[0], v[1], v[2], last_axis(), 1, v[3]); }},
    {"vector_norm",
     "vector_norm",
     {kReadX, result(kPooled)},
     [](const Views& v) { vector_norm(v[0], last_axis(), 2, v[1]); }},
    {"vector_norm_backward",
     "vector_norm",
     {dy(kPooled), kTiedX, kDx},
     [](const Views& v) { vector_norm_backward(v[0], v[1], last_axis(), 2, v[2]); }},
    {"logsumexp",
     "logsumexp",
     {kReadX, result(kPooled)},
     [](const Views& v) { logsumexp(v[0], last_axis(), v[1]); }},
    {"logsumexp_backward",
     "logsumexp",
     {dy(kPooled), kTiedX, kDx},
     [](const Views& v) { logsumexp_backward(v[0], v[1], last_axis(), v[2]); }},
    {"cumsum", "cumsum", {kReadX, result(kX)}, [](const Views& v) { cumsum(v[0], 1, v[1]); }},
    {"cumsum_backward",
     "cumsum",
     {dy(kX), kDx},
     [](const Views& v) { cumsum_backward(v[0], 1, v[1]); }},
    {"softmax", "softmax", {kReadX, result(kX)}, [](const Views& v) { softmax(v[0], 1, v[1]); }},
    {"softmax_backward",
     "softmax",
     {dy(kX), kReadX, result(kX)},
     [](const Views& v) { softmax_backward(v[0], v[1], 1, v[2]); }},
    {"log_softmax",
     "log_softmax",
     {kReadX, result(kX)},
     [](const Views& v) { log_softmax(v[0], 1, v[1]); }},
    {"log_softmax_backward",
     "log_softmax",
     {dy(kX), kReadX, result(kX)},
     [](const Views& v) { log_softmax_backward(v[0], v[1], 1, v[2]); }},
    {"cross_entropy",
     "cross_entropy",
     {kReadX, kSoft, kClassWeights, result(kRows)},
     [](const Views& v) { cross_entropy(v[0], v[1], v[2], kEachRow, v[3]); }},
    {"cross_entropy_backward_x",
     "cross_entropy",
     {dy(kRows), kReadX, kSoft, kClassWeights, result(kX)},
     [](const Views& v) { cross_entropy_backward_x(v[0], v[1], v[2], v[3], kEachRow, v[4]); }},
    {"cross_entropy_backward_target",
     "cross_entropy",
     {dy(kRows), kReadX, kSoft, kClassWeights, result(kX)},
     [](const Views& v) { cross_entropy_backward_target(v[0], v[1], v[2], v[3], kEachRow, v[4]); }},
    {"cross_entropy_backward_weight",
     "cross_entropy",
     {dy(kRows), kReadX, kSoft, kClassWeights, result({3})},
     [](const Views& v) { cross_entropy_backward_weight(v[0], v[1], v[2], v[3], kEachRow, v[4]); }},
    {"nll_loss",
     "nll_loss",
     {kReadX, kClasses, kClassWeights, result(kRows)},
     [](const Views& v) { nll_loss(v[0], v[1], v[2], kEachRow, v[3]); }},
    {"nll_loss_backward_x",
     "nll_loss",
     {dy(kRows), kClasses, kClassWeights, kDx},
     [](const Views& v) { nll_loss_backward_x(v[0], v[1], v[2], kEachRow, v[3]); }},
    {"nll_loss_backward_weight",
     "nll_loss",
     {dy(kRows), kReadX, kClasses, kClassWeights, result({3})},
     [](const Views& v) { nll_loss_backward_weight(v[0], v[1], v[2], v[3], kEachRow, v[4]); }},
    {"mse_loss",
     "mse_loss",
     {kReadX, kSoft, result(kX)},
     [](const Views& v) { mse_loss(v[0], v[1], LossReduction::kNone, v[2]); }},
    {"mse_loss_backward_x",
     "mse_loss",
     {dy(kX), kReadX, kSoft, result(kX)},
     [](const Views& v) { mse_loss_backward_x(v[0], v[1], v[2], LossReduction::kNone, v[3]); }},
    {"mse_loss_backward_target",
     "mse_loss",
     {dy(kX), kReadX, kSoft, result(kX)},
     [](const Views& v) {
       mse_loss_backward_target(v[0], v[1], v[2], LossReduction::kNone, v[3]);
     }},
    {"add",
     "add",
     {kReadX, tied("other", kX), result(kX)},
     [](const Views& v) { add(v[0], v[1], 2, v[2]); }},
    {"add_backward_other",
     "add",
     {dy(kX), kDx},
     [](const Views& v) { add_backward_other(v[0], 2, v[1]); }},
    {"sub",
     "sub",
     {kReadX, tied("other", kX), result(kX)},
     [](const Views& v) { sub(v[0], v[1], 2, v[2]); }},
    {"sub_backward_other",
     "sub",
     {dy(kX), kDx},
     [](const Views& v) { sub_backward_other(v[0], 2, v[1]); }},
    {"add_backward_x", "add", {dy(kX), kDx}, [](const Views& v) { add_backward_x(v[0], v[1]); }},
    {"lerp",
     "lerp",
     {kReadX, tied("end", kX), tied("weight", kX), result(kX)},
     [](const Views& v) { lerp(v[0], v[1], v[2], v[3]); }},
    {"lerp_backward_x",
     "lerp",
     {dy(kX), tied("weight", kX), kDx},
     [](const Views& v) { lerp_backward_x(v[0], v[1], v[2]); }},
    {"lerp_backward_end",
     "lerp",
     {dy(kX), tied("weight", kX), kDx},
     [](const Views& v) { lerp_backward_end(v[0], v[1], v[2]); }},
    {"lerp_backward_weight",
     "lerp",
     {dy(kX), kTiedX, tied("end", kX), kDx},
     [](const Views& v) { lerp_backward_weight(v[0], v[1], v[2], v[3]); }},
    {"addcmul",
     "addcmul",
     {kReadX, tied("tensor1", kX), tied("tensor2", kX), result(kX)},
     [](const Views& v) { addcmul(v[0], v[1], v[2], 2, v[3]); }},
    {"addcdiv",
     "addcdiv",
     {kReadX, tied("tensor1", kX), tied("tensor2", kX), result(kX)},
     [](const Views& v) { addcdiv(v[0], v[1], v[2], 2, v[3]); }},
    {"addcmul_backward_factor",
     "addcmul",
     {dy(kX), tied("a factor", kX), kDx},
     [](const Views& v) { addcmul_backward_factor(v[0], v[1], 2, v[2]); }},
    {"addcdiv_backward_tensor1",
     "addcdiv",
     {dy(kX), tied("tensor2", kX), kDx},
     [](const Views& v) { addcdiv_backward_tensor1(v[0], v[1], 2, v[2]); }},
    {"addcdiv_backward_tensor2",
     "addcdiv",
     {dy(kX), tied("tensor1", kX), tied("tensor2", kX), kDx},
     [](const Views& v) { addcdiv_backward_tensor2(v[0], v[1], v[2], 2, v[3]); }},
    {"arange",
     "arange",
     {{"the result", kFreeOutput, kHalf, {3}}},
     [](const Views& v) { arange(0, 1, v[0]); }},
    {"linspace",
     "linspace",
     {{"the result", kFreeOutput, kHalf, {3}}},
     [](const Views& v) { linspace(0, 1, v[0]); }},
    {"embedding",
     "embedding",
     {indices("x", kLeft), leading("weight", kRight), result({2, 3, 4})},
     [](const Views& v) { embedding(v[0], v[1], {}, v[2]); }},
    {"embedding_backward",
     "embedding",
     {dy({2, 3, 4}), indices("x", kLeft), gradient(kRight)},
     [](const Views& v) { embedding_backward(v[0], v[1], {}, v[2]); }},
    {"index_add",
     "index_add",
     {kReadX, indices("index", {3}), tied("source", kX), result(kX)},
     [](const Views& v) { index_add(v[0], 1, v[1], v[2], 2, v[3]); }},
    {"index_add_backward_x",
     "index_add",
     {dy(kX), kDx},
     [](const Views& v) { index_add_backward_x(v[0], v[1]); }},
    {"index_add_backward_source",
     "index_add",
     {dy(kX), indices("index", {3}), kDx},
     [](const Views& v) { index_add_backward_source(v[0], 1, v[1], 2, v[2]); }},
    {"scatter_add",
     "scatter_add",
     {kReadX, indices("index", kX), leading("src", kX), result(kX)},
     [](const Views& v) { scatter_add(v[0], 1, v[1], v[2], v[3]); }},
    {"scatter_add_backward_src",
     "scatter_add",
     {leading("grad_out", kX), indices("index", kX), kDx},
     [](const Views& v) { scatter_add_backward_src(v[0], 1, v[1], v[2]); }},
    {"matmul",
     "matmul",
     {leading("a", kLeft), tied("b", kRight), result(kProduct)},
     [](const Views& v) { matmul(v[0], v[1], v[2]); }},
    {"matmul_backward_a",
     "matmul",
     {dy(kProduct), tied("b", kRight), gradient(kLeft)},
     [](const Views& v) { matmul_backward_a(v[0], v[1], v[2]); }},
    {"matmul_backward_b",
     "matmul",
     {dy(kProduct), tied("a", kLeft), gradient(kRight)},
     [](const Views& v) { matmul_backward_b(v[0], v[1], v[2]); }},
    {"linear",
     "linear",
     {leading("x", kLeft), tied("weight", kWeight), tied("bias", {4}), result(kProduct)},
     [](const Views& v) { linear(v[0], v[1], v[2], v[3]); }},
    {"linear_backward_x",
     "linear",
     {dy(kProduct), tied("weight", kWeight), gradient(kLeft)},
     [](const Views& v) { linear_backward_x(v[0], v[1], v[2]); }},
    {"linear_backward_weight",
     "linear",
     {dy(kProduct), tied("x", kLeft), gradient(kWeight)},
     [](const Views& v) { linear_backward_weight(v[0], v[1], v[2]); }},
    {"linear_backward_bias",
     "linear",
     {dy(kProduct), gradient(kProduct)},
     [](const Views& v) { linear_backward_bias(v[0], v[1]); }},
    {"addmm",
     "addmm",
     {tied("x", kProduct), leading("a", kLeft), tied("b", kRight), result(kProduct)},
     [](const Views& v) { addmm(v[0], v[1], v[2], 2, 3, v[3]); }},
    {"addmm_backward_x",
     "addmm",
     {dy(kProduct), gradient(kProduct)},
     [](const Views& v) { addmm_backward_x(v[0], 2, v[1]); }},
    {"addmm_backward_a",
     "addmm",
     {dy(kProduct), tied("b", kRight), gradient(kLeft)},
     [](const Views& v) { addmm_backward_a(v[0], v[1], 3, v[2]); }},
    {"addmm_backward_b",
     "addmm",
     {dy(kProduct), tied("a", kLeft), gradient(kRight)},
     [](const Views& v) { addmm_backward_b(v[0], v[1], 3, v[2]); }},
    {"attention",
     "scaled_dot_product_attention",
     {leading("query", kX), tied("key", kX), tied("value", kX), tied("attn_mask", {3, 3}),
      result(kX)},
     [](const Views& v) { scaled_dot_product_attention(v[0], v[1], v[2], v[3], {}, v[4]); }},
    {"attention_backward",
     "scaled_dot_product_attention",
     {dy(kX), leading("query", kX), tied("key", kX), tied("value", kX), tied("attn_mask", {3, 3}),
      result(kX), result(kX), result(kX), result({3, 3})},
     [](const Views& v) {
       scaled_dot_product_attention_backward(v[0], v[1], v[2], v[3], v[4], {},
                                             {v[5], v[6], v[7], v[8]});
     }},
    {"conv",
     "conv1d",
     {kReadX, tied("weight", kFilters), tied("bias", {4}), result(kFiltered)},
     [](const Views& v) { conv(v[0], v[1], v[2], filtering(), v[3]); }},
    {"conv_backward_x",
     "conv1d",
     {dy(kFiltered), tied("weight", kFilters), kDx},
     [](const Views& v) { conv_backward_x(v[0], v[1], filtering(), v[2]); }},
    {"conv_backward_weight",
     "conv1d",
     {dy(kFiltered), kTiedX, gradient(kFilters)},
     [](const Views& v) { conv_backward_weight(v[0], v[1], filtering(), v[2]); }},
    {"conv_backward_bias",
     "conv1d",
     {dy({4, 2}), gradient({4})},
     [](const Views& v) { conv_backward_bias(v[0], filtering(), v[1]); }},
};

struct Fault {
  int roles;
  const char* message;  // A part of it.
  void (*spoil)(View&);
};

const std::vector<Fault> kFaults{
    {kAll, "must not be null", [](View& v) { v.data = nullptr; }},
    {kAll, "no valid dtype", [](View& v) { v.dtype = static_cast<DType>(kBadEnum); }},
    {kAll, "device", [](View& v) { v.device.type = static_cast<DeviceType>(kBadEnum); }},
    {kAll, "a stride for each axis", [](View& v) { v.strides = {}; }},
    {kAll, "no negative length", [](View& v) { v.shape[0] = -2; }},
    {kAll, "must fit 64 bits", [](View& v) { v.shape[0] = INT64_MAX; }},
    {kAll, "within memory", [](View& v) { v.strides[0] = INT64_MIN; }},
    {kAll, "within memory", [](View& v) { v.strides[0] = INT64_MAX; }},
    {kTiedInput | kOutput, "must ", [](View& v) { v.shape[0] += 1; }},
    {kTiedInput | kOutput, "must be on device cpu",
     [](View& v) { v.device.type = DeviceType::kCuda; }},
    {kTiedInput | kOutput, "dtype", [](View& v) { v.dtype = DType::kUInt16; }},
    {kOutput, "must have shape", [](View& v) { v.shape.push_back(1), v.strides.push_back(1); }},
    {kOutputs, "must be dense", [](View& v) { v.strides[0] = 0; }},
    {kOutputs, "must be dense", [](View& v) { v.strides[0] -= 1; }},
    {kOutputs, "must be dense", [](View& v) { v.strides[0] += 1; }},
    {kOutputs, "must be dense", [](View& v) { v.strides[0] *= -1; }},
};

// The message of the TypeError or ValueError.
std::string refusal_of(const std::function<void()>& call) {
  try {
    call();
  } catch (const std::invalid_argument& error) {
    return error.what();
  }
  return "nothing was refused";
}

void expect_refusal(const std::string& op, const char* part, const std::function<void()>& call) {
  const std::string message = refusal_of(call);
  EXPECT_TRUE(message.starts_with(op + ": ") && message.find(part) != std::string::npos)
      << "expected " << op << ": ..." << part << "..., got " << message;
}

class Refusals : public testing::TestWithParam<Function> {
 protected:
  // The arrays are read-only afterwards, since a call that is refused must write nothing.
  void SetUp() override {
    for (const Argument& argument : GetParam().arguments) {
      const Array& array = arrays_.emplace_back(argument.dtype, argument.shape);
      if (argument.dtype == DType::kBool) std::ranges::fill(array.memory(), 1);
    }
    GetParam().call({arrays_.begin(), arrays_.end()});
    for (const Array& array : arrays_) array.freeze();
  }

  void expect_refused(size_t argument, const char* part, const std::function<void(View&)>& spoil) {
    SCOPED_TRACE(GetParam().arguments[argument].name);
    Views views(arrays_.begin(), arrays_.end());
    spoil(views[argument]);
    expect_refusal(GetParam().op, part, [&] { GetParam().call(views); });
  }

  std::vector<Array> arrays_;
};

TEST_P(Refusals, OfMalformedViews) {
  for (size_t i = 0; i < arrays_.size(); ++i) {
    for (const Fault& fault : kFaults) {
      if ((fault.roles & GetParam().arguments[i].role) == 0) continue;
      expect_refused(i, fault.message, fault.spoil);
    }
    if (size_of(arrays_[i].view().dtype) == 1) continue;
    expect_refused(i, "must be aligned", [](View& v) { v.data = static_cast<char*>(v.data) - 1; });
  }
}

TEST_P(Refusals, OfAnOutputThatSharesEitherEndOfAnotherArgument) {
  for (size_t i = 0; i < arrays_.size(); ++i) {
    for (size_t other = 0; other < arrays_.size(); ++other) {
      if (other == i || (GetParam().arguments[i].role & kOutputs) == 0) continue;
      const std::span<uint8_t> theirs = arrays_[other].memory();
      const int width = size_of(arrays_[i].view().dtype);
      uint8_t* first = theirs.data() - reinterpret_cast<uintptr_t>(theirs.data()) % width;
      for (uint8_t* start :
           {first + width - arrays_[i].memory().size(), &theirs.back() + 1 - width}) {
        expect_refused(i, "must not overlap", [&](View& v) { v.data = start; });
      }
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, Refusals, testing::ValuesIn(kFunctions),
                         [](const auto& info) { return info.param.name; });

TEST(Refusal, OfWhatAnAllocatorReturns) {
  const Array x(kHalf, {4});
  const Array mask(DType::kBool, {4}, std::vector<uint8_t>{1, 1, 0, 0});
  const auto refuses = [&](const char* part, const Allocator& allocate) {
    expect_refusal("masked_select", part, [&] { masked_select(x, mask, allocate); });
  };
  refuses("allocate must not be empty", {});
  refuses("must not be null", [](int64_t) { return nullptr; });
  refuses("must be aligned", [&](int64_t) { return &x.memory()[1]; });
  refuses("must not overlap x", [&](int64_t) { return &x.memory()[4]; });
  refuses("must not overlap mask", [&](int64_t) { return mask.view().data; });
  EXPECT_THROW(masked_select(x, mask, [](int64_t) -> void* { throw std::bad_alloc(); }),
               std::bad_alloc);
}

TEST(Refusal, OfUnknownEnumerators) {
  const auto format = static_cast<DataFormat>(kBadEnum);
  const PoolOptions pooling{.data_format = format, .kernel_size = {1}};
  expect_refusal("avg_pool3d", "data_format", [&] { avg_pool_shape(kX, pooling); });
  expect_refusal("max_pool3d", "data_format", [&] { max_pool_shape(kX, pooling); });
  expect_refusal("max_pool3d", "data_format", [&] { max_pool_winners_dtype(kX, pooling); });
  expect_refusal("conv3d", "data_format", [&] { conv_shape(kX, kFilters, {format}); });
  expect_refusal("pad", "data_format", [&] { pad_shape(kX, {.data_format = format}); });
  expect_refusal("pad", "mode", [] { pad_shape(kX, {.mode = static_cast<PadMode>(kBadEnum)}); });
  expect_refusal("gelu", "approximate", [] { gelu({}, static_cast<GeluForm>(kBadEnum), {}); });
  expect_refusal("halfulp", "dtype", [] { size_of(static_cast<DType>(kBadEnum)); });
  expect_refusal("halfulp", "dtype", [] { name_of(static_cast<DType>(kBadEnum)); });
  expect_refusal("halfulp", "device", [] { name_of(static_cast<DeviceType>(kBadEnum)); });
}

TEST(Refusal, OfImpossibleShapes) {
  for (const auto& [part, shape] :
       {std::pair("negative", Dims{-1, 2, 2}), std::pair("64 bits", Dims{INT64_MAX, 2, 2})}) {
    const Dims& x = shape;
    expect_refusal("avg_pool1d", part, [&] { avg_pool_shape(x, windows()); });
    expect_refusal("max_pool1d", part, [&] { max_pool_shape(x, windows()); });
    expect_refusal("pad", part, [&] { pad_shape(x, widths()); });
    expect_refusal("frame", part, [&] { frame_shape(x, kFrames); });
    expect_refusal("isclose", part, [&] { isclose_shape(x, {}); });
    expect_refusal("matmul", part, [&] { matmul_shape(x, {2}); });
    expect_refusal("linear", part, [&] { linear_shape(x, {2}); });
    expect_refusal("addmm", part, [&] { addmm_shape({}, {2}, x); });
    expect_refusal("conv1d", part, [&] { conv_shape(kX, x, filtering()); });
    expect_refusal("eye", part, [&] { eye_shape(x[0], x[1]); });
  }
  const Dims largest{1, 1, 1, 1, 1, 1, 1, 2};
  expect_refusal("frame", "from 1 to 7 axes", [&] { frame_shape(largest, kFrames); });
  expect_refusal("halfulp", "at most 8 axes", [&] { Dims(largest).push_back(1); });
  expect_refusal("eye", "2 axes", [] { eye(0, Array(kHalf, kX)); });
}

TEST(Refusal, OfContradictoryOptions) {
  expect_refusal("adaptive_max_pool2d", "output_size", [] {
    max_pool_shape({1, 4, 4}, {.kernel_size = {2}, .output_size = {1}});
  });
  expect_refusal("avg_pool2d", "padding", [] {
    avg_pool_shape({1, 4, 4}, {.kernel_size = {2}, .padding = {1}, .same_padding = true});
  });
  expect_refusal("avg_pool2d", "window_count", [] {
    avg_pool_shape({1, 3, 3}, {.kernel_size = {2}, .window_count = {3}});
  });
}

TEST(Refusal, OfAxesAndOrdersThatNoReductionHas) {
  const Array x(kHalf, kX);
  const Array y(kHalf, {});
  expect_refusal("sum", "axis must be from -3 to 2, got 3", [&] { sum(x, {{3}}, y); });
  expect_refusal("var", "an axis twice, got [1, -2]", [&] { var(x, {{1, -2}}, 0, y); });
  expect_refusal("cumsum", "axis must be from -1 to 0, got -2", [&] { cumsum(y, -2, x); });
  expect_refusal("vector_norm", "1, 2 or infinity, got 3", [&] { vector_norm(x, {}, 3, y); });
  expect_refusal("vector_norm", "not empty", [] { vector_norm_shape({2, 0}, {{1}}, HUGE_VAL); });
}

TEST(Refusal, OfALossThatCannotBe) {
  const Array x(kHalf, {2, 3});
  const Array classes(DType::kInt8, {2}, std::vector<int8_t>{0, 3});
  const Array y(kHalf, {});
  y.freeze();
  EXPECT_THROW(cross_entropy(x, classes, {}, {}, y), IndexError);
  expect_refusal("nll_loss", "the class 3, but x has 3", [&] { nll_loss(x, classes, {}, {}, y); });
  expect_refusal("nll_loss", "label_smoothing must be 0",
                 [&] { nll_loss(x, classes, {}, {.label_smoothing = 0.5}, y); });
  expect_refusal("cross_entropy", "int8 has no gradient",
                 [&] { cross_entropy_backward_target(y, x, classes, {}, {}, x); });
  expect_refusal("mse_loss", "reduction",
                 [&] { mse_loss(x, x, static_cast<LossReduction>(kBadEnum), y); });
  expect_refusal("softmax", "masked_rows",
                 [&] { softmax(x, 0, y, static_cast<MaskedRows>(kBadEnum)); });
}

TEST(Refusal, OfFactorsThatDoNotMatchNamesBoth) {
  expect_refusal("matmul", "as many columns as b has rows, got shapes [2, 3] and [4, 3]",
                 [] { matmul_shape(kLeft, kWeight); });
  expect_refusal("matmul", "broadcast together, got shapes [2, 3, 2] and [3, 2, 1]", [] {
    matmul_shape(kX, {3, 2, 1});
  });
  expect_refusal("matmul", "at least one axis, got shapes [] and [3]",
                 [] { matmul_shape({}, {3}); });
  expect_refusal("matmul", "size of the result", [] {
    matmul_shape({1L << 31, 1}, {1, 1L << 31});
  });
  expect_refusal("linear", "same length, got shapes [2, 3] and [3, 4]",
                 [] { linear_shape(kLeft, kRight); });
  expect_refusal("linear", "one or two, got shapes [2, 3, 2] and [2, 3, 2]",
                 [] { linear_shape(kX, kX); });
  expect_refusal("addmm", "x must broadcast to the result's shape [2, 4], got shape [2, 3]",
                 [] { addmm_shape(kLeft, kLeft, kRight); });
  expect_refusal("matmul", "a and b must have the same dtype, got float16 and float32", [] {
    matmul(Array(kHalf, kLeft), Array(DType::kFloat32, kRight), Array(kHalf, kProduct));
  });
  expect_refusal("matmul", "the dtype of a must be one of", [] {
    matmul(Array(DType::kInt32, {2}), Array(DType::kInt32, {2}), Array(DType::kInt32, {}));
  });
}

TEST(Refusal, OfAConvolutionThatCannotBe) {
  const auto refuses = [](const char* part, const Dims& weight, const ConvOptions& options) {
    expect_refusal(options.transposed ? "conv_transpose2d" : "conv2d", part, [&] {
      conv_shape({1, 4, 5, 5}, weight, options);
    });
  };
  const Dims weight{4, 4, 3, 3};
  refuses("got x of shape [1, 4, 5, 5] and weight of shape [4, 2, 3, 3]", {4, 2, 3, 3}, {});
  refuses("weight must have 4 axes", {4, 4, 3}, {});
  refuses("must not be empty", {4, 4, 3, 0}, {});
  refuses("kernel size must be at most", {4, 4, 1, 1L << 31}, {});
  refuses("at least one window", weight, {.dilation = {3}});
  refuses("stride must be from 1", weight, {.stride = {0}});
  refuses("stride must hold one value", weight, {.stride = {1, 1, 1}});
  refuses("dilation must be from 1", weight, {.dilation = {1L << 31}});
  refuses("padding must be from 0", weight, {.padding = {-1}});
  refuses("padding must be empty", weight, {.padding = {1}, .same_padding = true});
  refuses("size of the result", weight, {.padding = {INT32_MAX}});
  refuses("groups must be from 1", weight, {.groups = 0});
  refuses("groups, which is 3, must divide", weight, {.groups = 3});
  refuses("only a transposed", weight, {.output_padding = {0}});
  refuses("\"same\" padding", weight, {.same_padding = true, .transposed = true});
  refuses("at least one output", weight, {.padding = {4}, .transposed = true});
  refuses("output_padding must be from 0 to 1", weight,
          {.stride = {2}, .transposed = true, .output_padding = {2}});
}

TEST(Refusal, OfAResamplingThatCannotBe) {
  const auto refuses = [](const char* part, const InterpolateOptions& options) {
    expect_refusal("interpolate", part, [&] { interpolate_shape(kX, options); });
  };
  refuses("either size or scale_factor", {});
  refuses("mode is not valid", {.mode = static_cast<InterpolateMode>(kBadEnum), .size = {2}});
  refuses("bicubic needs 2 spatial axes", {DataFormat::kNCL, InterpolateMode::kBicubic, {2}});
  refuses("scale_factor must hold one value", {.scale_factor = {2, 2, 2}});
  refuses("must not reach past", {.size = {8}, .scale_factor = {0x1p-52}});
  refuses("size of the result", {.size = {int64_t{1} << 40}});
  expect_refusal("dropout", "p must be from 0 to 1",
                 [] { dropout(Array(kHalf, kX), {.p = -0.5}, Array(kHalf, kX)); });
}

TEST(Refusal, OfAnIndexOutOfRangeLeavesTheResultAlone) {
  const Array x(kHalf, {2});
  const Array terms(kHalf, {3});
  x.freeze();
  for (const int64_t bad : {int64_t{2}, int64_t{-1}, INT64_MIN, INT64_MAX}) {
    const Array index(DType::kInt64, {3}, std::vector<int64_t>{0, 1, bad});
    EXPECT_THROW(index_add(x, 0, index, terms, 1, x), IndexError);
    expect_refusal("scatter_add", "out of range for axis 0 of x, whose length is 2",
                   [&] { scatter_add(x, 0, index, terms, x); });
  }
}

TEST(Refusal, OfAGradientForAMaskThatHasNone) {
  const Array x(kHalf, kX);
  const Array flags(DType::kBool, {3, 3});
  for (const std::optional<ConstView>& mask :
       {std::optional<ConstView>(), std::optional<ConstView>(flags)}) {
    expect_refusal("scaled_dot_product_attention", "only a floating attn_mask", [&] {
      scaled_dot_product_attention_backward(x, x, x, x, mask, {}, {.mask = Array(kHalf, {3, 3})});
    });
  }
}

TEST(Refusal, TellsAWrongTypeFromAWrongValue) {
  const Array x(kHalf, {4});
  EXPECT_THROW(lgamma(x, Array(DType::kBFloat16, {4})), TypeError);
  EXPECT_THROW(lgamma(x, Array(kHalf, {3})), ValueError);
}

TEST(Refusal, OfCudaInABuildWithoutIt) {
  if (std::ranges::count(supported_kernels(), DeviceType::kCuda, &SupportedKernel::device) > 0) {
    GTEST_SKIP() << "this build has CUDA";
  }
  const Array array(kHalf, {2, 2});
  View y = array;
  y.device = {DeviceType::kCuda, 1};
  expect_refusal("eye", "on device cuda:1, for which this build has no kernels",
                 [&] { eye(0, y); });
}

}  // namespace
}  // namespace halfulp::test
