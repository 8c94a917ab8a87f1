#include "norm_calls.h"

#include "core/layout.h"
#include "halfulp/norm.h"

namespace halfulp::test {
namespace {

// A call's inputs and results, in order.
enum : uint8_t { kX, kDy, kWeight, kBias, kMean, kVariance };
enum : uint8_t { kY, kDx, kDweight, kDbias, kNewMean, kNewVariance };

// Plain code takes long on each element, so there are fewer than usual.
Dims shape_of(Draw& draw, Scale scale, int64_t rank) {
  draw.choose_factors();
  return draw.shape(rank, scale.elements / 12 + 1);
}

// Which of the optional arrays a call has.
struct Options {
  explicit Options(Draw& draw)
      : has_weight(!draw.one_in(4)),
        has_bias(!draw.one_in(4)),
        eps(draw.pick<double>({1e-5, 1e-5, 1e-5, 1e-12, 1, 0, 1e-300, 1e300})) {}

  [[nodiscard]] std::optional<ConstView> weight(const Arrays& in) const {
    return has_weight ? std::optional<ConstView>(in[kWeight]) : std::nullopt;
  }
  [[nodiscard]] std::optional<ConstView> bias(const Arrays& in) const {
    return has_bias ? std::optional<ConstView>(in[kBias]) : std::nullopt;
  }

  bool has_weight;
  bool has_bias;
  double eps;
};

NormGradients gradients(const Arrays& out) { return {out[kDx], out[kDweight], out[kDbias]}; }

// The call has so many inputs and results after those of x's shape.
Call call_of(Draw& draw, Scale scale, const Dims& shape, const Dims& small, const Options& options,
             int small_inputs, int small_results) {
  Call call{text(" weight ", options.has_weight, " bias ", options.has_bias, " eps ", options.eps),
            {draw.factor(scale.dtype, shape), draw.factor(scale.dtype, shape)},
            {draw.result(scale.dtype, shape), draw.result(scale.dtype, shape)},
            {},
            true};
  const DType usual = draw.one_in(3) ? DType::kFloat32 : scale.dtype;
  const auto dtype = [&] { return draw.one_in(16) ? static_cast<DType>(draw.below(4)) : usual; };
  for (int i = 0; i < small_inputs; ++i) call.inputs.push_back(draw.factor(dtype(), small));
  for (int i = 0; i < small_results; ++i) call.results.push_back(draw.result(dtype(), small));
  return call;
}

Call weight_norm_call(Draw& draw, Scale scale, const Dims& shape, const Options& options) {
  const std::optional<int64_t> axis =
      draw.one_in(4) ? std::nullopt : std::optional(draw.below(shape.size()));
  Call call = call_of(draw, scale, shape, axis ? Dims{shape[*axis]} : Dims{}, options, 1, 1);
  call.options = text("weight_norm axis ", axis.value_or(-1));
  call.run = [axis](const Arrays& in, const Arrays& out) {
    weight_norm(in[kX], in[kWeight], axis, out[kY]);
    weight_norm_backward(in[kDy], in[kX], in[kWeight], axis, {out[kDx], out[kDweight]});
  };
  return call;
}

}  // namespace

std::optional<Call> row_norm_call(Draw& draw, Scale scale) {
  const Dims shape = shape_of(draw, scale, draw.pick({1, 2, 2, 2, 3, 3, 4, 8}));
  const Options options(draw);
  if (draw.one_in(5)) return weight_norm_call(draw, scale, shape, options);
  const Dims last(std::span(shape.begin() + draw.below(shape.size()), shape.end()));
  const bool is_rms = draw.one_in(3);
  Call call = call_of(draw, scale, shape, last, options, 2, 2);
  call.options += is_rms ? " rms_norm" : " layer_norm";
  call.run = [=](const Arrays& in, const Arrays& out) {
    if (is_rms) {
      rms_norm(in[kX], last, options.weight(in), options.eps, out[kY]);
    } else {
      layer_norm(in[kX], last, options.weight(in), options.bias(in), options.eps, out[kY]);
    }
    (is_rms ? rms_norm_backward : layer_norm_backward)(in[kDy], in[kX], last, options.weight(in),
                                                       options.eps, gradients(out), {});
  };
  return call;
}

std::optional<Call> channel_norm_call(Draw& draw, Scale scale) {
  enum Kind : uint8_t { kGroup, kInstance, kBatch, kFrozen };
  const Dims shape = shape_of(draw, scale, draw.pick({2, 3, 3, 4, 4, 4, 5, 7}));
  const Options options(draw);
  ChannelNormOptions of_channels{options.eps};
  const bool is_last = shape.size() >= 3 && shape.size() <= 5 && draw.one_in(3);
  if (is_last) of_channels.data_format = static_cast<DataFormat>(2 * shape.size() - 5);
  const int64_t channels = shape[is_last ? shape.size() - 1 : 1];
  const int64_t kind = draw.below(4);
  int64_t groups = draw.below(channels + 1) + 1;
  while (channels % groups != 0) --groups;
  const auto momentum = draw.pick<double>({0.1, 0.1, 0.5, 1, 0});
  // A row of one element has no unbiased variance.
  const int64_t rows = kind == kBatch ? channels : channels * shape[0];
  const bool updates = (kind == kBatch || kind == kInstance) && element_count(shape) > rows;

  Call call = call_of(draw, scale, shape, {channels}, options, 4, updates ? 4 : 2);
  call.options +=
      text(" kind ", kind, " last ", is_last, " groups ", groups, " momentum ", momentum);
  call.run = [=](const Arrays& in, const Arrays& out) {
    const RunningStatistics running{in[kMean], in[kVariance]};
    const auto weight = options.weight(in);
    const auto bias = options.bias(in);
    if (kind == kGroup) {
      group_norm(in[kX], groups, weight, bias, of_channels, out[kY]);
      return group_norm_backward(in[kDy], in[kX], groups, weight, of_channels, gradients(out));
    }
    if (kind == kFrozen) {
      frozen_norm(in[kX], running, weight, bias, of_channels, out[kY]);
      return frozen_norm_backward(in[kDy], in[kX], running, weight, of_channels, gradients(out));
    }
    std::optional<RunningUpdate> update;
    if (updates) update = {running, momentum, out[kNewMean], out[kNewVariance]};
    (kind == kBatch ? batch_norm : instance_norm)(in[kX], weight, bias, update, of_channels,
                                                  out[kY], {});
    (kind == kBatch ? batch_norm_backward : instance_norm_backward)(
        in[kDy], in[kX], weight, of_channels, gradients(out), {});
  };
  return call;
}

}  // namespace halfulp::test
