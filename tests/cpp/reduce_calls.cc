#include "reduce_calls.h"

#include <algorithm>
#include <limits>

#include "halfulp/reduce.h"

namespace halfulp::test {
namespace {

// A call's inputs are x, dy and dmean, and its results are y and dx.
struct DrawnRows {
  // Plain code takes long on each element, so there are `share` times fewer than usual.
  DrawnRows(Draw& draw, Scale scale, int64_t share) {
    draw.choose_factors();
    shape = draw.shape(draw.pick({0, 1, 1, 2, 2, 2, 3, 3, 4, 8}), scale.elements / share + 1);
    for (int axis = 0; axis < shape.size(); ++axis) {
      if (draw.one_in(2)) options.axes.push_back(draw.one_in(2) ? axis : axis - shape.size());
    }
    options.keepdims = draw.one_in(2);
    x_dtype = scale.dtype;
    y_dtype = draw.one_in(4) ? static_cast<DType>(draw.below(4)) : scale.dtype;
  }

  [[nodiscard]] Call call(Draw& draw, const Dims& y_shape, const std::string& more,
                          const decltype(Call::run)& run) const {
    return {
        text("axes ", options.axes, " keepdims ", options.keepdims, more),
        {draw.factor(x_dtype, shape), draw.factor(y_dtype, y_shape), draw.factor(y_dtype, y_shape)},
        {draw.result(y_dtype, y_shape), draw.result(x_dtype, shape)},
        run,
        true};
  }

  Dims shape;
  ReduceOptions options;
  DType x_dtype;
  DType y_dtype;
};

}  // namespace

std::optional<Call> sum_call(Draw& draw, Scale scale) {
  const DrawnRows rows(draw, scale, 1);
  const bool is_mean = draw.one_in(2);
  return rows.call(draw, reduce_shape(rows.shape, rows.options), is_mean ? " mean" : " sum",
                   [is_mean, options = rows.options](const Arrays& in, const Arrays& out) {
                     (is_mean ? mean : sum)(in[0], options, out[0], {});
                     (is_mean ? mean_backward : sum_backward)(in[1], options, out[1], {});
                   });
}

std::optional<Call> moment_call(Draw& draw, Scale scale) {
  const DrawnRows rows(draw, scale, 3);
  const ReduceOptions options = rows.options;
  const Dims y_shape = reduce_shape(rows.shape, options);
  if (draw.one_in(2)) {
    const auto ord = draw.pick<double>({2, 2, 1, std::numeric_limits<double>::infinity()});
    if (ord > 2 && std::ranges::count(rows.shape, 0) > 0) return std::nullopt;
    return rows.call(draw, y_shape, text(" ord ", ord), [=](const Arrays& in, const Arrays& out) {
      vector_norm(in[0], options, ord, out[0]);
      vector_norm_backward(in[1], in[0], options, ord, out[1]);
    });
  }
  const auto correction = draw.pick<double>({0, 0, 1, 1, 1, 2, 0.1, -3, -1e300});
  const bool takes_root = draw.one_in(2);
  const bool has_mean = draw.one_in(3);
  const std::string more =
      text(takes_root ? " std" : " var", has_mean ? "_mean " : " ", correction);
  return rows.call(draw, y_shape, more, [=](const Arrays& in, const Arrays& out) {
    (takes_root ? stddev : var)(in[0], options, correction, out[0], {});
    if (has_mean) {
      (takes_root ? stddev_mean_backward : var_mean_backward)(in[1], in[2], in[0], options,
                                                              correction, out[1], {});
    } else {
      (takes_root ? stddev_backward : var_backward)(in[1], in[0], options, correction, out[1], {});
    }
  });
}

std::optional<Call> logsumexp_call(Draw& draw, Scale scale) {
  const DrawnRows rows(draw, scale, 8);
  return rows.call(draw, reduce_shape(rows.shape, rows.options), "",
                   [options = rows.options](const Arrays& in, const Arrays& out) {
                     logsumexp(in[0], options, out[0]);
                     logsumexp_backward(in[1], in[0], options, out[1]);
                   });
}

std::optional<Call> cumsum_call(Draw& draw, Scale scale) {
  const DrawnRows rows(draw, scale, 2);
  const int64_t rank = std::max(rows.shape.size(), 1);
  const int64_t axis = draw.below(2 * rank) - rank;
  return rows.call(draw, rows.shape, text(" axis ", axis),
                   [=](const Arrays& in, const Arrays& out) {
                     cumsum(in[0], axis, out[0]);
                     cumsum_backward(in[1], axis, out[1]);
                   });
}

}  // namespace halfulp::test
