#include "arrays.h"
#include "halfulp/cast.h"
#include "halfulp/isclose.h"
#include "halfulp/lgamma.h"

namespace halfulp::python {
namespace {

nb::list lgamma_forward(nb::handle allocate, nb::handle x_array) {
  const ConstView x = view_from(x_array);
  Results results(allocate, x_array);
  const View y = results.like(x, x.shape, x.dtype);
  return results.fill([&](const Context& context) { lgamma(x, y, context); });
}

nb::list lgamma_gradient(nb::handle allocate, nb::handle dy_array, nb::handle x_array,
                         nb::handle shape, nb::handle strides) {
  const ConstView dy = view_from(dy_array);
  const ConstView x = view_from(x_array);
  Results results(allocate, dy_array);
  const View dx = results.gradient(dy, dims_from(shape), dims_from(strides));
  return results.fill([&](const Context& context) { lgamma_backward(dy, x, dx, context); });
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
  module.def("lgamma", lgamma_forward);
  module.def("lgamma_backward", lgamma_gradient);
  module.def("cast", cast_forward);
  module.def("cast_backward", cast_gradient);
  module.def("isclose", isclose_forward);
  module.def("allclose", allclose_forward);
}

}  // namespace halfulp::python
