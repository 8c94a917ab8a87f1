#include "core/checks.h"
#include "halfulp/cast.h"
#include "halfulp/eye.h"
#include "halfulp/isclose.h"
#include "kernels/kernels.h"

namespace halfulp::bindings {
namespace {

void converted(Call& call) {
  const ConstView& x = call.array();
  call.dtype();  // Only the gradient needs x_dtype.
  const View y = call.like(x, x.shape, call.dtype());
  call.fill([&](const Context& context) { cast(x, y, context); });
}

void converted_gradient(Call& call) {
  const ConstView& dy = call.array();
  const ConstView x = call.differentiated_input(dy);
  const View dx = call.like(x, x.shape, call.dtype());
  call.fill([&](const Context& context) { cast(dy, dx, context); });
}

CloseOptions close_options(Call& call) { return {call.real(), call.real(), call.flag()}; }

void each_close(Call& call) {
  const ConstView& x = call.array();
  const ConstView& y = call.array();
  const CloseOptions options = close_options(call);
  const View close = call.contiguous(isclose_shape(x.shape, y.shape), DType::kBool, x.device);
  call.fill([&](const Context& context) { isclose(x, y, options, close, context); });
}

void all_close(Call& call) {
  const ConstView& x = call.array();
  const ConstView& y = call.array();
  const CloseOptions options = close_options(call);
  (void)Checks("allclose").broadcast("x", x.shape, "y", y.shape);
  const View answer = call.contiguous({}, DType::kBool, x.device);
  call.fill([&](const Context& context) {
    // A 1x1 `eye` stores the answer on any device: it is true on the diagonal and false off it.
    const int64_t diagonal = allclose(x, y, options, context) ? 0 : 1;
    eye(diagonal, {answer.data, answer.dtype, {1, 1}, {1, 1}, answer.device}, context);
  });
}

void identity(Call& call) {
  const Device device = call.array().device;
  const int64_t rows = call.integer();
  const int64_t columns = call.integer();
  const int64_t diagonal = call.integer();
  const View y = call.contiguous(eye_shape(rows, columns), call.dtype(), device);
  call.fill([&](const Context& context) { eye(diagonal, y, context); });
}

}  // namespace

Kernels elementwise_kernels() {
  return {{"cast", converted},
          {"cast_backward", converted_gradient},
          {"isclose", each_close},
          {"allclose", all_close},
          {"eye", identity}};
}

}  // namespace halfulp::bindings
