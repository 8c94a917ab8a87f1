#include "calls.h"

#include <algorithm>
#include <stdexcept>

#include "attention_calls.h"
#include "core/checks.h"
#include "core/dtype.h"
#include "core/layout.h"
#include "halfulp/halfulp.h"
#include "norm_calls.h"
#include "pointwise_calls.h"
#include "product_calls.h"
#include "reduce_calls.h"
#include "resampling_calls.h"
#include "softmax_calls.h"
#include "update_calls.h"

namespace halfulp::test {
namespace {

constexpr int64_t kHuge = INT32_MAX;

void require(bool holds, const char* what) {
  if (!holds) throw std::logic_error(what);
}

// Small calls may have many terms for each element, and large ones few.
bool is_affordable(double terms, Scale scale) {
  return terms <= 60'000 + 10 * static_cast<double>(scale.elements);
}

double size_of_shape(const Dims& shape) { return static_cast<double>(element_count(shape)); }

template <class Options>
std::optional<Dims> shape_if_valid(Dims (*shape)(const Dims&, const Options&), const Dims& x_shape,
                                   const Options& options) {
  try {
    return shape(x_shape, options);
  } catch (const ValueError&) {
    return std::nullopt;
  }
}

// Each kind of window has kernels of its own.
enum class Windows : uint8_t { kSmall, kSideBySide, kOverlapping, kFew, kAdaptive, kPastTheData };

struct Window {
  int64_t kernel;
  int64_t stride;
  int64_t dilation = 1;
  int64_t before = 0;
  int64_t after = 0;
};

Window draw_window(Draw& draw, Windows kind, int64_t length) {
  Window w{};
  if (kind == Windows::kSideBySide) {
    w.kernel = w.stride = std::min(length, draw.pick({2, 2, 2, 2, 1, 3, 4, 8}));
    return w;
  }
  if (kind == Windows::kPastTheData) {
    w = {draw.pick({kHuge, kHuge / 2, length + 3}), draw.pick({1, 2, kHuge / 3, kHuge})};
    w.before = std::max<int64_t>(w.kernel - 1 - draw.below(length), 0);
    w.after = draw.one_in(2) ? w.before : draw.below(length + 4);
    return w;
  }
  if (kind == Windows::kSmall) {
    w = {draw.pick({3, 3, 3, 2, 2, 1, 4, 5}), draw.pick({1, 1, 2, 2, 3})};
  } else if (kind == Windows::kOverlapping) {
    w = {5 + draw.below(std::min(length, draw.pick({10, 60, 2000}))), draw.pick({1, 1, 1, 2, 3})};
  } else {
    w.kernel = 1 + draw.below(length);
    w.stride = 1 + w.kernel / 2 + draw.below(w.kernel + 2);
  }
  w.dilation = draw.pick({1, 1, 1, 1, 1, 1, 2, 3});
  w.before = w.after = draw.one_in(2) ? w.kernel / 2 : 0;
  if (draw.one_in(4)) w.before = draw.below(w.kernel);
  if (draw.one_in(4)) w.after = draw.below(w.kernel);
  return w;
}

struct Pooling {
  PoolOptions options;
  Dims x_shape;
  Dims y_shape;
};

std::optional<Pooling> draw_pooling(Draw& draw, Scale scale) {
  const auto rank = draw.pick<int>({2, 2, 2, 1, 3});
  const bool channels_last = draw.one_in(8);
  const int batch_axes = draw.one_in(8) ? 0 : 1;
  const int first = batch_axes + (channels_last ? 0 : 1);
  Dims x_shape = draw.shape(batch_axes + 1 + rank, scale.elements);
  if (batch_axes == 1 && draw.one_in(2)) {  // Small batches leave room for large planes.
    const Dims image = draw.shape(1 + rank, scale.elements);
    x_shape[0] = 1;
    for (int axis = 0; axis <= rank; ++axis) x_shape[1 + axis] = image[axis];
  }
  if (std::count(x_shape.begin() + first, x_shape.begin() + first + rank, 0) > 0) return {};

  PoolOptions options{.data_format = static_cast<DataFormat>(2 * rank - (channels_last ? 1 : 2))};
  const auto kind = static_cast<Windows>(draw.pick({0, 0, 0, 0, 1, 1, 2, 2, 2, 3, 3, 4, 4, 4, 5}));
  const bool is_square = kind <= Windows::kOverlapping && !draw.one_in(3);
  double taps = 1;
  Window window{};
  for (int axis = 0; axis < rank; ++axis) {
    const int64_t length = x_shape[first + axis];
    if (kind == Windows::kAdaptive) {
      const int64_t outputs = 1 + draw.below(draw.pick({1, 1, 3, 8, length + 2}));
      options.output_size.emplace_back(outputs);
      taps *= static_cast<double>(std::min(length, 2 + length / outputs));
      continue;
    }
    if (axis == 0 || !is_square) window = draw_window(draw, kind, length);
    options.kernel_size.push_back(window.kernel);
    options.stride.push_back(window.stride);
    options.dilation.push_back(window.dilation);
    options.padding.insert(options.padding.end(), {window.before, window.after});
    taps *= static_cast<double>(std::min(length, window.kernel));
  }
  if (kind != Windows::kAdaptive) {
    options.ceil_mode = draw.one_in(4);
    options.exclusive = draw.one_in(2);
    options.same_padding = draw.one_in(10);
    if (options.same_padding) options.padding.clear();
    if (draw.one_in(10)) options.divisor_override = draw.pick({1, 3, 4, 1025, kHuge});
  }
  const std::optional<Dims> y_shape = shape_if_valid(avg_pool_shape, x_shape, options);
  if (!y_shape || !is_affordable(size_of_shape(*y_shape) * taps, scale)) return {};
  return Pooling{options, x_shape, *y_shape};
}

std::string describe(const PoolOptions& o) {
  return text(o.data_format, " kernel ", Listed{o.kernel_size}, " stride ", Listed{o.stride},
              " dilation ", Listed{o.dilation}, " padding ", Listed{o.padding}, " same ",
              o.same_padding, " ceil ", o.ceil_mode, " exclusive ", o.exclusive, " divisor ",
              o.divisor_override.value_or(0));
}

std::optional<Call> average_call(Draw& draw, Scale scale) {
  const std::optional<Pooling> p = draw_pooling(draw, scale);
  if (!p) return {};
  return Call{describe(p->options),
              {draw.input(scale.dtype, p->x_shape), draw.input(scale.dtype, p->y_shape)},
              {draw.result(scale.dtype, p->y_shape), draw.result(scale.dtype, p->x_shape)},
              [options = p->options](const Arrays& in, const Arrays& out) {
                avg_pool(in[0], options, out[0]);
                avg_pool_backward(in[1], options, out[1]);
              }};
}

std::optional<Call> maximum_call(Draw& draw, Scale scale) {
  const std::optional<Pooling> p = draw_pooling(draw, scale);
  if (!p) return {};
  const auto y = [&] { return draw.result(scale.dtype, p->y_shape); };
  const Dims dx_strides = draw.result(scale.dtype, p->x_shape).view().strides;
  const auto dx = [&] { return Array{scale.dtype, p->x_shape, dx_strides, draw.one_in(2)}; };
  // Their code is private, so only the gradient that it leads to is compared.
  const Array winners = draw.result(max_pool_winners_dtype(p->x_shape, p->options), p->y_shape);
  const bool both_at_once = draw.one_in(4);
  // These may give any gradient, but no stray access.
  const Array wrong_winners = draw.input(winners.view().dtype, p->y_shape);
  const bool tries_wrong_winners = draw.one_in(4);
  return Call{describe(p->options),
              {draw.input(scale.dtype, p->x_shape), draw.input(scale.dtype, p->y_shape)},
              {y(), y(), y(), draw.result(DType::kInt64, p->y_shape), dx(), dx(), dx()},
              [=, options = p->options](const Arrays& in, const Arrays& out) {
                max_pool(in[0], options, out[0]);
                max_pool(in[0], options, out[1], {.indices = out[3]});
                max_pool(in[0], options, out[2],
                         {both_at_once ? std::optional(out[3].view()) : std::nullopt, winners});
                if (tries_wrong_winners)
                  max_pool_backward_from_winners(in[1], wrong_winners, options, out[4]);
                max_pool_backward(in[1], in[0], options, out[4]);
                max_pool_backward_from_indices(in[1], out[3], options, out[5]);
                max_pool_backward_from_winners(in[1], winners, options, out[6]);
                require(have_same_bits(out[4], out[5]) && have_same_bits(out[4], out[6]),
                        "the three gradients differ");
              }};
}

// Forward and, in a floating dtype, backward.
template <class Options>
std::optional<Call> mover_call(Draw& draw, Scale scale, const std::string& description,
                               const Dims& x_shape, const Options& options, auto* shape,
                               auto* forward, auto* backward) {
  const std::optional<Dims> y_shape = shape_if_valid(shape, x_shape, options);
  if (!y_shape || !is_affordable(2 * size_of_shape(*y_shape), scale)) return {};
  Call call{description,
            {draw.input(scale.dtype, x_shape)},
            {draw.result(scale.dtype, *y_shape)},
            [=](const Arrays& in, const Arrays& out) {
              forward(in[0], options, out[0], {});
              if (in.size() > 1) backward(in[1], options, out[1], {});
            }};
  if (is_floating(scale.dtype)) {
    call.inputs.push_back(draw.input(scale.dtype, *y_shape));
    call.results.push_back(draw.result(scale.dtype, x_shape));
  }
  return call;
}

int64_t draw_rank(Draw& draw) { return draw.pick({1, 1, 2, 2, 3, 3, 4, 4, 5, 0, 7, 8}); }

std::optional<Call> pad_call(Draw& draw, Scale scale) {
  const Dims x_shape = draw.shape(draw_rank(draw), scale.elements);
  PadOptions options{.mode = static_cast<PadMode>(draw.below(5))};
  if (options.mode == PadMode::kConstant) options.value = draw.below(2);
  const int64_t axes = std::min<int64_t>(x_shape.size(), draw.pick({1, 1, 2, 2, 3, 0, kMaxRank}));
  for (int64_t side = 0; side < 2 * axes; ++side) {
    const int64_t length = x_shape[static_cast<int>(x_shape.size() - 1 - side / 2)];
    const int64_t widest = draw.pick({3, 3, 3, 3, 10, 40, 3 * length, scale.elements});
    const int64_t width = draw.below(widest + 1);
    options.pad.push_back(draw.one_in(6) ? -width : width);
  }
  return mover_call(draw, scale,
                    text("mode ", static_cast<int>(options.mode), " pad ", Listed{options.pad}),
                    x_shape, options, pad_shape, pad, pad_backward);
}

std::optional<Call> frame_call(Draw& draw, Scale scale) {
  const Dims x_shape = draw.shape(std::max<int64_t>(draw_rank(draw), 1), scale.elements);
  const auto axis = static_cast<int>(draw.below(x_shape.size()));
  const int64_t length = 1 + draw.below(std::max<int64_t>(x_shape[axis] >> draw.below(4), 1));
  const FrameOptions options{length, 1 + draw.below(draw.pick({2, 8, length, 2 * length})),
                             axis - draw.pick({0, x_shape.size()})};
  return mover_call(draw, scale,
                    text("length ", length, " hop ", options.hop_length, " axis ", options.axis),
                    x_shape, options, frame_shape, frame, frame_backward);
}

std::optional<Call> select_call(Draw& draw, Scale scale) {
  const Dims shape = draw.shape(draw_rank(draw), scale.elements);
  const Array x = draw.input(scale.dtype, operand_shape(draw, shape));
  const Array mask = draw.input(DType::kBool, operand_shape(draw, shape));
  const Array flags = mask.with_strides(contiguous_strides(mask.view().shape));
  const int64_t count = element_count(isclose_shape(x.view().shape, mask.view().shape)) /
                        std::max<int64_t>(std::ssize(flags.memory()), 1) *
                        (std::ssize(flags.memory()) - std::ranges::count(flags.memory(), 0));
  Call call{"",
            {x, mask},
            {draw.result(scale.dtype, {count})},
            [count](const Arrays& in, const Arrays& out) {
              masked_select(in[0], in[1], [&](int64_t selected) {
                require(selected == count, "the count is wrong");
                return out[0].view().data;
              });
              if (in.size() > 2) masked_select_backward(in[2], in[1], out[1]);
            }};
  if (is_floating(scale.dtype)) {
    call.inputs.push_back(draw.input(scale.dtype, {count}));
    call.results.push_back(draw.result(scale.dtype, x.view().shape));
  }
  return call;
}

std::optional<Call> lgamma_call(Draw& draw, Scale scale) {
  const Dims shape = draw.shape(draw_rank(draw), scale.elements);
  return Call{"",
              {draw.input(scale.dtype, shape), draw.input(scale.dtype, shape)},
              {draw.result(scale.dtype, shape), draw.result(scale.dtype, shape)},
              [](const Arrays& in, const Arrays& out) {
                lgamma(in[0], out[0]);
                lgamma_backward(in[1], in[0], out[1]);
              }};
}

std::optional<Call> cast_call(Draw& draw, Scale scale) {
  const Dims shape = draw.shape(draw_rank(draw), scale.elements);
  const auto other = static_cast<DType>(draw.below(4));
  return Call{"",
              {draw.input(scale.dtype, shape), draw.input(other, shape)},
              {draw.result(other, shape), draw.result(scale.dtype, shape)},
              [](const Arrays& in, const Arrays& out) {
                cast(in[0], out[0]);
                cast(in[1], out[1]);
              }};
}

std::optional<Call> isclose_call(Draw& draw, Scale scale) {
  const Dims shape = draw.shape(draw_rank(draw), scale.elements);
  const Array x = draw.input(scale.dtype, operand_shape(draw, shape));
  const DType y_dtype = draw.one_in(5) ? static_cast<DType>(draw.below(4)) : scale.dtype;
  const Array y = draw.one_in(5) ? x : draw.input(y_dtype, operand_shape(draw, shape));
  const auto tolerance = [&] {
    return draw.pick<double>({0, 1e-5, 0x1p-10, 0x1p-7, 0.01, 0.5, 1, 2, 0x1p-140, 1e30, 1e300});
  };
  const CloseOptions options{tolerance(), tolerance(), draw.one_in(2)};
  return Call{text("rtol ", options.rtol, " atol ", options.atol, " nan ", options.equal_nan),
              {x, y},
              {draw.result(DType::kBool, isclose_shape(x.view().shape, y.view().shape))},
              [options](const Arrays& in, const Arrays& out) {
                isclose(in[0], in[1], options, out[0]);
                const bool all = std::ranges::count(out[0].memory(), 0) == 0;
                require(allclose(in[0], in[1], options) == all, "allclose differs from isclose");
              }};
}

std::optional<Call> eye_call(Draw& draw, Scale scale) {
  const Dims shape = draw.shape(2, scale.elements);
  const int64_t near = draw.below(shape[0] + shape[1] + 1) - shape[0];
  const int64_t k = draw.pick({0, near, near, near, INT64_MIN, INT64_MAX});
  return Call{
      text("k ", k), {}, {draw.result(scale.dtype, shape)}, [k](const Arrays&, const Arrays& out) {
        eye(k, out[0]);
      }};
}

}  // namespace

Dims operand_shape(Draw& draw, const Dims& shape) {
  if (!draw.one_in(3)) return shape;
  Dims operand;
  for (int axis = draw.one_in(4) ? 1 : 0; axis < shape.size(); ++axis) {
    operand.push_back(draw.one_in(2) ? 1 : shape[axis]);
  }
  return operand;
}

Call Family::call(Draw& draw, Scale scale) const {
  while (true) {
    draw.choose_layout();
    if (std::optional<Call> call = try_call(draw, scale)) return *call;
  }
}

const std::vector<Family> kFamilies{
    {"avg_pool", average_call},
    {"max_pool", maximum_call},
    {"pad", pad_call, true},
    {"frame", frame_call, true},
    {"masked_select", select_call, true},
    {.name = "interpolate", .try_call = interpolate_call, .has_float32_kernels = true},
    {.name = "dropout", .try_call = dropout_call, .has_float32_kernels = true},
    {"lgamma", lgamma_call},
    {.name = "pointwise", .try_call = pointwise_call, .has_float32_kernels = true},
    {.name = "pow", .try_call = pow_call, .has_float32_kernels = true},
    {"cast", cast_call},
    {"isclose", isclose_call},
    {"eye", eye_call, true},
    {.name = "attention", .try_call = attention_call, .has_float32_kernels = true},
    {.name = "matmul", .try_call = matmul_call, .is_product = true},
    {.name = "linear", .try_call = linear_call, .is_product = true},
    {.name = "addmm", .try_call = addmm_call, .is_product = true},
    {.name = "conv", .try_call = conv_call, .is_product = true},
    {.name = "conv_transpose", .try_call = conv_transpose_call, .is_product = true},
    {.name = "row_norm", .try_call = row_norm_call, .has_float32_kernels = true},
    {.name = "channel_norm", .try_call = channel_norm_call, .has_float32_kernels = true},
    {.name = "sum", .try_call = sum_call, .has_float32_kernels = true},
    {.name = "moment", .try_call = moment_call, .has_float32_kernels = true},
    {.name = "logsumexp", .try_call = logsumexp_call, .has_float32_kernels = true},
    {.name = "cumsum", .try_call = cumsum_call, .has_float32_kernels = true},
    {.name = "softmax", .try_call = softmax_call, .has_float32_kernels = true},
    {.name = "class_loss", .try_call = class_loss_call, .has_float32_kernels = true},
    {.name = "mse_loss", .try_call = mse_loss_call, .has_float32_kernels = true},
    {.name = "update", .try_call = update_call, .has_float32_kernels = true},
    {.name = "ramp", .try_call = ramp_call, .has_float32_kernels = true},
    {.name = "embedding", .try_call = embedding_call, .has_float32_kernels = true},
    {.name = "indexed_sum", .try_call = indexed_sum_call, .has_float32_kernels = true},
};

}  // namespace halfulp::test
