#include "update_calls.h"

#include <cmath>

#include "core/layout.h"
#include "halfulp/indexed.h"
#include "halfulp/update.h"

namespace halfulp::test {
namespace {

double draw_scale(Draw& draw) {
  if (draw.one_in(12)) return draw.pick<double>({0, -0.0, 1e-30, 0x1p120, 1e-200, HUGE_VAL, NAN});
  return draw.pick<double>({1, 1, -1, 0.5, 3, 0.1, -0.1, 0.3, 0.001, 1.0 / 3});
}

// Some calls have few distinct indices, so that their sums are long.
Array draw_indices(Draw& draw, const Dims& shape, int64_t limit) {
  const Array index = draw.result(draw.one_in(3) ? DType::kInt32 : DType::kInt64, shape);
  const auto distinct = static_cast<uint64_t>(draw.one_in(3) ? std::min<int64_t>(limit, 2) : limit);
  Bits bits{static_cast<uint64_t>(draw.below(256))};
  const auto fill = [&]<class T>(std::span<T> values) {
    for (T& value : values) value = static_cast<T>(limit - 1 - bits.next() % distinct);
  };
  index.view().dtype == DType::kInt32 ? fill(index.memory<int32_t>())
                                      : fill(index.memory<int64_t>());
  index.freeze();
  return index;
}

}  // namespace

// The inputs are x, the other two operands and dy. The results are y and the three gradients.
std::optional<Call> update_call(Draw& draw, Scale scale) {
  const int64_t rank = draw.below(5);
  // The plain code takes as long for one element as some other families do for dozens.
  const Dims drawn = draw.shape(rank, std::min<int64_t>(scale.elements / 4 + 1, 34'000));
  draw.choose_factors();
  const bool is_mixed = draw.one_in(5);
  const bool has_factors = draw.one_in(2);
  Call call;
  Dims shape;
  Arrays gradients;
  for (int i = 0; i < 3; ++i) {
    const DType dtype = is_mixed ? static_cast<DType>(draw.below(3)) : scale.dtype;
    const Dims own = operand_shape(draw, drawn);
    if (i > 0 && draw.one_in(6)) {
      call.inputs.emplace_back(DType::kFloat64, Dims{}, std::vector{draw_scale(draw)});
    } else {
      call.inputs.push_back(has_factors ? draw.factor(dtype, own) : draw.input(dtype, own));
    }
    shape = Checks("").broadcast("", shape, "", call.inputs[i].view().shape);
    gradients.push_back(draw.result(dtype, call.inputs[i].view().shape));
  }
  const int64_t op = draw.below(5);
  const double value = draw_scale(draw);
  if (op < 2) {  // These have two operands.
    shape = Checks("").broadcast("", call.inputs[0].view().shape, "", call.inputs[1].view().shape);
    gradients.pop_back();
  }
  call.inputs.push_back(draw.factor(scale.dtype, shape));
  call.results = {draw.result(scale.dtype, shape)};
  call.results.insert(call.results.end(), gradients.begin(), gradients.end());
  call.options = text(std::array{"add", "sub", "lerp", "addcmul", "addcdiv"}[op], " with ", value);
  call.run = [op, value](const Arrays& in, const Arrays& out) {
    const Array& dy = in[3];
    op == 2 ? lerp_backward_x(dy, in[2], out[1]) : add_backward_x(dy, out[1]);
    if (op == 0) {
      add(in[0], in[1], value, out[0]);
      add_backward_other(dy, value, out[2]);
    } else if (op == 1) {
      sub(in[0], in[1], value, out[0]);
      sub_backward_other(dy, value, out[2]);
    } else if (op == 2) {
      lerp(in[0], in[1], in[2], out[0]);
      lerp_backward_end(dy, in[2], out[2]);
      lerp_backward_weight(dy, in[0], in[1], out[3]);
    } else if (op == 3) {
      addcmul(in[0], in[1], in[2], value, out[0]);
      addcmul_backward_factor(dy, in[2], value, out[2]);
      addcmul_backward_factor(dy, in[1], value, out[3]);
    } else {
      addcdiv(in[0], in[1], in[2], value, out[0]);
      addcdiv_backward_tensor1(dy, in[2], value, out[2]);
      addcdiv_backward_tensor2(dy, in[1], in[2], value, out[3]);
    }
  };
  return call;
}

std::optional<Call> ramp_call(Draw& draw, Scale scale) {
  const Dims shape = draw.shape(1, scale.elements / 4 + 1);
  const double start = draw_scale(draw);
  const double other = draw.one_in(3) ? static_cast<double>(shape[0] - 1) : draw_scale(draw);
  return Call{text("from ", start, " by or to ", other),
              {},
              {draw.result(scale.dtype, shape), draw.result(scale.dtype, shape)},
              [start, other](const Arrays&, const Arrays& out) {
                arange(start, other, out[0]);
                linspace(start, other, out[1]);
              }};
}

std::optional<Call> embedding_call(Draw& draw, Scale scale) {
  const Dims weight = draw.shape(2, scale.elements);
  if (weight[0] == 0) return std::nullopt;
  const int64_t rank = draw.below(4);
  const Dims shape = draw.shape(rank, scale.elements / (weight[1] + 1) + 1);
  EmbeddingOptions options{.scale_grad_by_freq = draw.one_in(4),
                           .zeros_at_padding = draw.one_in(2)};
  if (draw.one_in(3)) options.padding_idx = -1;
  draw.choose_factors();
  const Dims y_shape = embedding_shape(shape, weight);
  return Call{text("padding ", options.padding_idx.has_value(), " by frequency ",
                   options.scale_grad_by_freq),
              {draw_indices(draw, shape, weight[0]), draw.input(scale.dtype, weight),
               draw.factor(scale.dtype, y_shape)},
              {draw.result(scale.dtype, y_shape), draw.result(scale.dtype, weight)},
              [options](const Arrays& in, const Arrays& out) {
                embedding(in[0], in[1], options, out[0]);
                embedding_backward(in[2], in[0], options, out[1]);
              }};
}

// x serves as dy too.
std::optional<Call> indexed_sum_call(Draw& draw, Scale scale) {
  const int64_t rank = 1 + draw.below(4);
  const Dims terms = draw.shape(rank, scale.elements);
  const auto axis = static_cast<int>(draw.below(rank));
  Dims shape = terms;
  shape[axis] = draw.pick({1, 2, 7, terms[axis] / 3 + 1, 20 * terms[axis] + 1});
  if (element_count(shape) > 2 * scale.elements) return std::nullopt;
  const bool is_scatter = draw.one_in(2);
  const double alpha = is_scatter || draw.one_in(2) ? 1 : draw_scale(draw);
  Dims index_shape = is_scatter ? terms : Dims{terms[axis]};
  if (is_scatter && index_shape[0] > 0 && draw.one_in(4)) --index_shape[0];
  draw.choose_factors();
  return Call{text(is_scatter ? "scatter" : "index", " along ", axis, " with ", alpha),
              {draw.input(scale.dtype, shape), draw_indices(draw, index_shape, shape[axis]),
               draw.one_in(2) ? draw.input(scale.dtype, terms) : draw.factor(scale.dtype, terms)},
              {draw.result(scale.dtype, shape), draw.result(scale.dtype, shape),
               draw.result(scale.dtype, terms)},
              [=](const Arrays& in, const Arrays& out) {
                index_add_backward_x(in[0], out[1]);
                if (is_scatter) {
                  scatter_add(in[0], axis, in[1], in[2], out[0]);
                  scatter_add_backward_src(in[0], axis, in[1], out[2]);
                } else {
                  index_add(in[0], axis, in[1], in[2], alpha, out[0]);
                  index_add_backward_source(in[0], axis, in[1], alpha, out[2]);
                }
              }};
}

}  // namespace halfulp::test
