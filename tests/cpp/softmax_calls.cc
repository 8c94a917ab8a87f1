#include "softmax_calls.h"

#include <algorithm>

#include "core/layout.h"
#include "halfulp/loss.h"
#include "halfulp/softmax.h"

namespace halfulp::test {
namespace {

// Plain code takes an exponential for each element, and some of these values send it to MPFR.
int64_t few_elements(Scale scale) {
  return scale.elements / (scale.dtype == DType::kFloat64 ? 64 : 16) + 1;
}

DType mostly(Draw& draw, DType dtype) {
  return draw.one_in(5) ? static_cast<DType>(draw.below(3)) : dtype;
}

LossReduction any_reduction(Draw& draw) { return static_cast<LossReduction>(draw.below(3)); }

// Each is a class, or else the one to ignore.
Array drawn_classes(Draw& draw, const Dims& shape, int64_t classes, int64_t ignore_index) {
  Array array = draw.result(DType::kInt64, shape);
  Bits bits{static_cast<uint64_t>(draw.below(256))};
  const auto ignored = draw.pick<uint64_t>({0, 0, 1, 7});  // Of 8.
  for (int64_t& index : array.memory<int64_t>()) {
    const uint64_t random = bits.next();
    const bool is_ignored = classes == 0 || random % 8 < ignored;
    index = is_ignored ? ignore_index : static_cast<int64_t>((random >> 8) % classes);
  }
  array.freeze();
  return array;
}

}  // namespace

std::optional<Call> softmax_call(Draw& draw, Scale scale) {
  draw.choose_factors();
  const Dims shape = draw.shape(draw.pick({0, 1, 1, 2, 2, 2, 3, 4, 8}), few_elements(scale));
  const int64_t rank = std::max(shape.size(), 1);
  const int64_t axis = draw.below(2 * rank) - rank;
  const DType y_dtype = mostly(draw, scale.dtype);
  const bool is_log = draw.one_in(2);
  const MaskedRows masked_rows = draw.one_in(2) ? MaskedRows::kZero : MaskedRows::kNaN;
  return Call{
      text(is_log ? "log, " : "", "axis ", axis, " masked rows ", static_cast<int>(masked_rows)),
      {draw.factor(scale.dtype, shape), draw.factor(y_dtype, shape)},
      {draw.result(y_dtype, shape), draw.result(scale.dtype, shape)},
      [=](const Arrays& in, const Arrays& out) {
        if (is_log) {
          log_softmax(in[0], axis, out[0]);
          log_softmax_backward(in[1], in[0], axis, out[1]);
        } else {
          softmax(in[0], axis, out[0], masked_rows);
          softmax_backward(in[1], in[0], axis, out[1], masked_rows);
        }
      },
      true};
}

// The inputs are x, the target, the weight and dy. The results are y and the gradients there are.
std::optional<Call> class_loss_call(Draw& draw, Scale scale) {
  draw.choose_factors();
  const Dims shape = draw.shape(draw.pick({1, 2, 2, 2, 3, 4, 8}), few_elements(scale));
  const int64_t classes = shape[shape.size() > 1 ? 1 : 0];
  const bool takes_logits = !draw.one_in(3);
  const bool is_soft = takes_logits && draw.one_in(3);
  const bool has_weight = draw.one_in(2);
  const LossOptions options{is_soft ? -100 : draw.pick({-100, 0}), any_reduction(draw),
                            takes_logits ? draw.pick<double>({0, 0, 0, 0.1, 0.5, 1}) : 0};
  const Dims rows = class_loss_shape(shape, LossReduction::kNone);
  if (element_count(rows) > scale.elements) return std::nullopt;  // There are no classes.
  const Dims y_shape = class_loss_shape(shape, options.reduction);
  const DType dtype = mostly(draw, scale.dtype);
  Call call{text(takes_logits ? "cross_entropy" : "nll_loss", has_weight ? " with weights" : "",
                 " ignoring ", options.ignore_index, " reduction ",
                 static_cast<int>(options.reduction), " smoothing ", options.label_smoothing),
            {draw.factor(scale.dtype, shape),
             is_soft ? draw.factor(dtype, shape)
                     : drawn_classes(draw, rows, classes, options.ignore_index),
             draw.factor(dtype, {classes}), draw.factor(dtype, y_shape)},
            {draw.result(dtype, y_shape), draw.result(scale.dtype, shape)},
            [=](const Arrays& in, const Arrays& out) {
              const auto weight = has_weight ? std::optional<ConstView>(in[2]) : std::nullopt;
              (takes_logits ? cross_entropy : nll_loss)(in[0], in[1], weight, options, out[0], {});
              if (takes_logits) {
                cross_entropy_backward_x(in[3], in[0], in[1], weight, options, out[1]);
              } else {
                nll_loss_backward_x(in[3], in[1], weight, options, out[1]);
              }
              if (has_weight) {
                (takes_logits ? cross_entropy_backward_weight : nll_loss_backward_weight)(
                    in[3], in[0], in[1], in[2], options, out[2], {});
              }
              if (is_soft)
                cross_entropy_backward_target(in[3], in[0], in[1], weight, options, out.back());
            },
            true};
  if (has_weight) call.results.push_back(draw.result(dtype, {classes}));
  if (is_soft) call.results.push_back(draw.result(dtype, shape));
  return call;
}

std::optional<Call> mse_loss_call(Draw& draw, Scale scale) {
  draw.choose_factors();
  const Dims shape = draw.shape(draw.pick({0, 1, 1, 2, 3, 4, 8}), scale.elements / 6 + 1);
  const Dims x_shape = operand_shape(draw, shape);
  const Dims target_shape = operand_shape(draw, shape);
  const LossReduction reduction = any_reduction(draw);
  const Dims y_shape = mse_loss_shape(x_shape, target_shape, reduction);
  const DType dtype = mostly(draw, scale.dtype);
  return Call{text("reduction ", static_cast<int>(reduction)),
              {draw.factor(scale.dtype, x_shape), draw.factor(dtype, target_shape),
               draw.factor(dtype, y_shape)},
              {draw.result(dtype, y_shape), draw.result(scale.dtype, x_shape),
               draw.result(dtype, target_shape)},
              [=](const Arrays& in, const Arrays& out) {
                mse_loss(in[0], in[1], reduction, out[0]);
                mse_loss_backward_x(in[2], in[0], in[1], reduction, out[1]);
                mse_loss_backward_target(in[2], in[0], in[1], reduction, out[2]);
              },
              true};
}

}  // namespace halfulp::test
