#include "resampling_calls.h"

#include "core/layout.h"
#include "halfulp/dropout.h"
#include "halfulp/interpolate.h"

namespace halfulp::test {

std::optional<Call> interpolate_call(Draw& draw, Scale scale) {
  // The plain code settles every result on its own, which is slow.
  const int64_t most = 200 + scale.elements / 4;
  const auto mode = static_cast<InterpolateMode>(draw.pick({2, 2, 2, 2, 3, 3, 0, 1}));
  const auto rank = mode == InterpolateMode::kBicubic ? 2 : draw.pick<int>({2, 2, 1, 3});
  const bool channels_last = draw.one_in(3);
  InterpolateOptions options{static_cast<DataFormat>(2 * rank - (channels_last ? 1 : 2)), mode};
  const int64_t axes = rank + (draw.one_in(5) ? 1 : 2);
  Dims x_shape = draw.shape(axes, most / draw.pick({1, 4, 30}));
  if (channels_last && draw.one_in(2))
    x_shape[x_shape.size() - 1] = draw.pick({8, 17, 64, 70, 256});
  const int first_axis = x_shape.size() - rank - (channels_last ? 1 : 0);
  const int64_t given = draw.pick({1, 1, 2, 2, 3});
  for (int axis = first_axis; axis < first_axis + rank; ++axis) {
    const int64_t near = 1 + draw.below(2 * x_shape[axis] + 1);
    if (given != 1) options.size.push_back(draw.pick({near, near, 1, 3, 40, x_shape[axis]}));
    if (given == 2) continue;
    options.scale_factor.push_back(draw.pick<double>({2, 2, 3, 1.5, 0.5, 0.8, 1.1, 0.125, 1, 8}));
  }
  options.align_corners = mode >= InterpolateMode::kLinear && draw.one_in(4);
  options.recompute_scale_factor = draw.one_in(8);
  Dims y_shape;
  try {
    y_shape = interpolate_shape(x_shape, options);
  } catch (const ValueError&) {
    return {};
  }
  if (element_count(x_shape) > most || element_count(y_shape) > most) return {};
  draw.choose_factors();
  return Call{text(options.data_format, " mode ", static_cast<int>(mode), " size ",
                   Listed{options.size}, " scale ", given == 2 ? 0 : options.scale_factor[0],
                   " align_corners ", options.align_corners),
              {draw.factor(scale.dtype, x_shape), draw.factor(scale.dtype, y_shape)},
              {draw.result(scale.dtype, y_shape), draw.result(scale.dtype, x_shape)},
              [options](const Arrays& in, const Arrays& out) {
                interpolate(in[0], options, out[0]);
                interpolate_backward(in[1], options, out[1]);
              },
              /*keeps_flags=*/true};
}

std::optional<Call> dropout_call(Draw& draw, Scale scale) {
  const int64_t rank = draw.pick({4, 4, 2, 3, 1, 0, kMaxRank});
  const Dims shape = draw.shape(rank, 100 + scale.elements / 3);
  const double any = static_cast<double>(draw.below(int64_t{1} << 53)) * 0x1p-53;
  DropoutOptions options{
      draw.pick<double>({0.1, 0.2, 0.5, 0.6, 1.0 / 3, any, 0, 1, 0x1p-24, 0x1p-1074, 1 - 0x1p-9}),
      static_cast<uint64_t>(draw.below(INT64_MAX))};
  const bool shares = draw.one_in(2);
  for (int axis = 0; shares && axis < rank; ++axis) {
    if (draw.one_in(2)) options.shared_axes.push_back(axis);
  }
  return Call{text(std::hexfloat, "p ", options.p, " shared_axes ", options.shared_axes),
              {draw.input(scale.dtype, shape), draw.input(scale.dtype, shape)},
              {draw.result(scale.dtype, shape), draw.result(scale.dtype, shape)},
              [options](const Arrays& in, const Arrays& out) {
                dropout(in[0], options, out[0]);
                dropout_backward(in[1], options, out[1]);
              },
              /*keeps_flags=*/true};
}

}  // namespace halfulp::test
