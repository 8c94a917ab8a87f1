#include <string>

#include "arrays.h"
#include "halfulp/cast.h"
#include "halfulp/isclose.h"
#include "halfulp/lgamma.h"

namespace halfulp::python {
namespace {

template <auto kOp>
nb::list unary_forward(nb::handle allocate, nb::handle x_array) {
  const ConstView x = view_from(x_array);
  Results results(allocate, x_array);
  const View y = results.like(x, x.shape, x.dtype);
  return results.fill([&](const Context& context) { kOp(x, y, context); });
}

template <auto kBackward>
nb::list unary_gradient(nb::handle allocate, nb::handle dy_array, nb::handle x_array,
                        nb::handle shape, nb::handle strides) {
  const ConstView dy = view_from(dy_array);
  const ConstView x = view_from(x_array);
  Results results(allocate, dy_array);
  const View dx = results.gradient(dy, dims_from(shape), dims_from(strides));
  return results.fill([&](const Context& context) { kBackward(dy, x, dx, context); });
}

// An op with no parameters, whose gradient needs x.
template <auto kOp, auto kBackward>
void bind_unary(nb::module_& module, const std::string& name) {
  module.def(name.c_str(), unary_forward<kOp>);
  module.def((name + "_backward").c_str(), unary_gradient<kBackward>);
}

nb::list cast_forward(nb::handle allocate, nb::handle x_array, int /*x_dtype*/, int dtype) {
  const ConstView x = view_from(x_array);
  Results results(allocate, x_array);
  const View y = results.like(x, x.shape, static_cast<DType>(dtype));
  return results.fill([&](const Context& context) { cast(x, y, context); });
}

nb::list cast_gradient(nb::handle allocate, nb::handle dy_array, nb::handle shape,
                       nb::handle strides, int x_dtype, int /*dtype*/) {
  const ConstView dy = view_from(dy_array);
  const ConstView x{nullptr, static_cast<DType>(x_dtype), dims_from(shape), dims_from(strides),
                    dy.device};
  Results results(allocate, dy_array);
  const View dx = results.like(x, x.shape, x.dtype);
  return results.fill([&](const Context& context) { cast(dy, dx, context); });
}

nb::list isclose_forward(nb::handle allocate, nb::handle x_array, nb::handle y_array, double rtol,
                         double atol, bool equal_nan) {
  const ConstView x = view_from(x_array);
  const ConstView y = view_from(y_array);
  Results results(allocate, x_array);
  const View close = results.contiguous(isclose_shape(x.shape, y.shape), DType::kBool, x.device);
  return results.fill([&](const Context& context) {
    isclose(x, y, {rtol, atol, equal_nan}, close, context);
  });
}

nb::list allclose_forward(nb::handle allocate, nb::handle x_array, nb::handle y_array, double rtol,
                          double atol, bool equal_nan) {
  const ConstView x = view_from(x_array);
  const ConstView y = view_from(y_array);
  bool close = false;
  nb::list results = Results(allocate, x_array).fill([&](const Context& context) {
    close = allclose(x, y, {rtol, atol, equal_nan}, context);
  });
  results.append(close);
  return results;
}

}  // namespace

void bind_elementwise(nb::module_& module) {
  bind_unary<lgamma, lgamma_backward>(module, "lgamma");
  module.def("cast", cast_forward);
  module.def("cast_backward", cast_gradient);
  module.def("isclose", isclose_forward);
  module.def("allclose", allclose_forward);
}

}  // namespace halfulp::python
