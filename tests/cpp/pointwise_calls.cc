#include "pointwise_calls.h"

#include <cmath>

#include "halfulp/pointwise.h"
#include "ops/pointwise/curve.h"

namespace halfulp::test {
namespace {

// The plain code takes about a microsecond for each element.
Dims pointwise_shape(Draw& draw, Scale scale) {
  const int64_t rank = draw.pick({1, 1, 2, 2, 3, 4, 0, 8});
  return draw.shape(rank, std::max<int64_t>(scale.elements / 8, 1));
}

double pointwise_parameter(Draw& draw) {
  return draw.pick<double>({1, 2, 3, 0.5, -1.5, 0.7, 20, 0, -1, 1e-30, 1e30, INFINITY, NAN});
}

}  // namespace

std::optional<Call> pointwise_call(Draw& draw, Scale scale) {
  using Forward = void(const ConstView&, const View&, const Context&);
  using Backward = void(const ConstView&, const ConstView&, const View&, const Context&);
#define HALFULP_BOTH(name, Formula) std::pair<Forward*, Backward*>(name, name##_backward),
  static constexpr std::array kSimple{HALFULP_SIMPLE_FUNCTIONS(HALFULP_BOTH)};
#undef HALFULP_BOTH
  enum Other : uint8_t { kGelu, kSoftplus, kElu, kToNumber, kOfNumber, kGlu, kOthers };

  const DType dtype = scale.dtype;
  const int64_t choice = draw.below(draw.pick({kOthers, kOthers + std::ssize(kSimple)}));
  const Parameters numbers{pointwise_parameter(draw), pointwise_parameter(draw),
                           pointwise_parameter(draw)};
  const Dims y_shape = pointwise_shape(draw, scale);
  Dims x_shape = y_shape;
  if (choice == kGlu && x_shape.size() == 0) return {};
  const auto axis = static_cast<int>(choice == kGlu ? draw.below(x_shape.size()) : 0);
  if (choice == kGlu) x_shape[axis] *= 2;

  const auto run = [=](const Arrays& in, const Arrays& out) {
    const auto both = [&](auto* forward, auto* backward, const auto& options) {
      forward(in[0], options, out[0], {});
      backward(in[1], in[0], options, out[1], {});
    };
    const auto [a, b, c] = numbers;
    switch (choice) {
      case kGelu:
        return both(gelu, gelu_backward, a < 1 ? GeluForm::kTanh : GeluForm::kErf);
      case kSoftplus:
        return both(softplus, softplus_backward, SoftplusOptions{a, b});
      case kElu:
        return both(elu, elu_backward, EluOptions{a, b, c});
      case kGlu:
        return both(glu, glu_backward, axis);
      case kToNumber:
        pow(in[0], a, out[0]);
        return pow_backward_x(in[1], in[0], a, out[1]);
      case kOfNumber:
        pow(a, in[0], out[0]);
        return pow_backward_exponent(in[1], a, in[0], out[1]);
      default:
        kSimple[choice - kOthers].first(in[0], out[0], {});
        kSimple[choice - kOthers].second(in[1], in[0], out[1], {});
    }
  };
  return Call{text("function ", choice, " of ", numbers[0], ", ", numbers[1], ", ", numbers[2]),
              {draw.input(dtype, x_shape), draw.input(dtype, y_shape)},
              {draw.result(dtype, y_shape), draw.result(dtype, x_shape)},
              run};
}

std::optional<Call> pow_call(Draw& draw, Scale scale) {
  const DType dtype = scale.dtype;
  const DType other = draw.one_in(5) ? static_cast<DType>(draw.below(4)) : dtype;
  const Dims shape = pointwise_shape(draw, {dtype, scale.elements / 4});
  draw.choose_factors();
  const Array x = draw.factor(dtype, operand_shape(draw, shape));
  const Array exponent = draw.input(other, operand_shape(draw, shape));
  const Dims y_shape = pow_shape(x.view().shape, exponent.view().shape);
  return Call{"",
              {x, exponent, draw.input(dtype, y_shape)},
              {draw.result(dtype, y_shape), draw.result(dtype, x.view().shape),
               draw.result(other, exponent.view().shape)},
              [](const Arrays& in, const Arrays& out) {
                pow(in[0], in[1], out[0]);
                pow_backward_x(in[2], in[0], in[1], out[1]);
                pow_backward_exponent(in[2], in[0], in[1], out[2]);
              }};
}

}  // namespace halfulp::test
