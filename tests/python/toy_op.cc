// The kernels of toy_op.py, for vectors of one length. All are float64, but for the bias, which may
// be float32.

#include "call.h"
#include "core/element.h"

namespace {

using halfulp::ConstView;
using halfulp::Context;
using halfulp::View;
using halfulp::bindings::Call;

// An absent array counts as zeros.
double at(const std::optional<ConstView>& array, int64_t i) {
  return array ? halfulp::read_element(array->data, array->dtype, i * array->strides[0]) : 0;
}

template <class Formula>
void fill(Call& call, const View& result, const Formula& formula) {
  call.fill([&](const Context& /*context*/) {
    halfulp::with_format(result.dtype, [&]<class F>(F) {
      auto* bits = static_cast<halfulp::BitsOf<F>*>(result.data);
      for (int64_t i = 0; i < result.shape[0]; ++i) bits[i] = halfulp::from_double<F>(formula(i));
    });
  });
}

}  // namespace

extern "C" void toy(Call& call) {
  const ConstView& x = call.array();
  const ConstView& weight = call.array();
  const std::optional<ConstView> bias = call.optional_array();
  const double scale = call.real();
  const View out = call.like(x, x.shape, x.dtype);
  const View square = call.like(x, x.shape, x.dtype);
  fill(call, out, [&](int64_t i) { return scale * at(x, i) * at(weight, i) + at(bias, i); });
  fill(call, square, [&](int64_t i) { return at(x, i) * at(x, i); });
}

extern "C" void toy_backward(Call& call) {
  const std::optional<ConstView> d_out = call.optional_array();
  const std::optional<ConstView> d_square = call.optional_array();
  const ConstView& x = call.array();
  const ConstView& weight = call.array();
  call.differentiated_input_of_own_dtype(x);
  call.differentiated_input_of_own_dtype(x);
  const double scale = call.real();
  const int64_t wanted = call.integer();
  const View dx = call.like(x, (wanted & 1) != 0 ? x.shape : halfulp::Dims{0}, x.dtype);
  const View d_weight = call.like(x, (wanted & 2) != 0 ? x.shape : halfulp::Dims{0}, x.dtype);
  fill(call, dx, [&](int64_t i) {
    return scale * at(d_out, i) * at(weight, i) + 2 * at(d_square, i) * at(x, i);
  });
  fill(call, d_weight, [&](int64_t i) { return scale * at(d_out, i) * at(x, i); });
}

extern "C" void toy_bias_backward(Call& call) {
  const ConstView& d_out = call.array();
  const ConstView bias = call.differentiated_input_of_own_dtype(d_out);
  fill(call, call.like(bias, bias.shape, bias.dtype), [&](int64_t i) { return at(d_out, i); });
}
