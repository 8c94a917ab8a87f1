#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "halfulp/eye.h"
#include "halfulp/frame.h"
#include "halfulp/masked_select.h"
#include "halfulp/pad.h"

namespace halfulp::python {
namespace {

Scalar scalar_from(nb::handle number) {
  if (nb::isinstance<nb::float_>(number)) return nb::cast<double>(number);
  if (number < nb::int_(0)) return nb::cast<int64_t>(number);
  return nb::cast<uint64_t>(number);
}

PadOptions pad_options(const nb::args& args) {
  PadOptions options{nb::cast<std::vector<int64_t>>(args[0]),
                     static_cast<PadMode>(nb::cast<int>(args[1])), scalar_from(args[2])};
  if (const auto format = nb::cast<std::optional<int>>(args[3])) {
    options.data_format = static_cast<DataFormat>(*format);
  }
  return options;
}

nb::list pad_forward(nb::handle allocate, nb::handle x_array, const nb::args& args) {
  const ConstView x = view_from(x_array);
  const PadOptions options = pad_options(args);
  Results results(allocate, x_array);
  const View y = results.like(x, pad_shape(x.shape, options), x.dtype);
  return results.fill([&](const Context& context) { pad(x, options, y, context); });
}

nb::list pad_gradient(nb::handle allocate, nb::handle dy_array, nb::handle shape,
                      nb::handle strides, const nb::args& args) {
  const ConstView dy = view_from(dy_array);
  const PadOptions options = pad_options(args);
  Results results(allocate, dy_array);
  const View dx = results.gradient(dy, dims_from(shape), dims_from(strides));
  return results.fill([&](const Context& context) { pad_backward(dy, options, dx, context); });
}

nb::list frame_forward(nb::handle allocate, nb::handle x_array, int64_t length, int64_t hop,
                       int64_t axis) {
  const ConstView x = view_from(x_array);
  const FrameOptions options{length, hop, axis};
  Results results(allocate, x_array);
  const View y = results.contiguous(frame_shape(x.shape, options), x.dtype, x.device);
  return results.fill([&](const Context& context) { frame(x, options, y, context); });
}

nb::list frame_gradient(nb::handle allocate, nb::handle dy_array, nb::handle shape,
                        nb::handle /*strides*/, int64_t length, int64_t hop, int64_t axis) {
  const ConstView dy = view_from(dy_array);
  Results results(allocate, dy_array);
  const View dx = results.contiguous(dims_from(shape), dy.dtype, dy.device);
  return results.fill([&](const Context& context) {
    frame_backward(dy, {length, hop, axis}, dx, context);
  });
}

nb::list select_forward(nb::handle allocate, nb::handle x_array, nb::handle mask_array) {
  const ConstView x = view_from(x_array);
  const ConstView mask = view_from(mask_array);
  Results results(allocate, x_array);
  return results.fill([&](const Context& context) {
    const auto allocate_result = [&](int64_t count) {
      const nb::gil_scoped_acquire locked;
      return results.contiguous({count}, x.dtype, x.device).data;
    };
    masked_select(x, mask, allocate_result, context);
  });
}

nb::list select_gradient(nb::handle allocate, nb::handle dy_array, nb::handle mask_array,
                         nb::handle shape, nb::handle /*strides*/) {
  const ConstView dy = view_from(dy_array);
  const ConstView mask = view_from(mask_array);
  Results results(allocate, dy_array);
  const View dx = results.contiguous(dims_from(shape), dy.dtype, dy.device);
  return results.fill(
      [&](const Context& context) { masked_select_backward(dy, mask, dx, context); });
}

nb::list eye_forward(nb::handle allocate, nb::handle like, int64_t rows, int64_t columns, int64_t k,
                     int dtype) {
  Results results(allocate, like);
  const View y = results.contiguous(eye_shape(rows, columns), static_cast<DType>(dtype),
                                    view_from(like).device);
  return results.fill([&](const Context& context) { eye(k, y, context); });
}

}  // namespace

void bind_movers(nb::module_& module) {
  module.def("pad", pad_forward);
  module.def("pad_backward", pad_gradient);
  module.def("frame", frame_forward);
  module.def("frame_backward", frame_gradient);
  module.def("masked_select", select_forward);
  module.def("masked_select_backward", select_gradient);
  module.def("eye", eye_forward);
}

}  // namespace halfulp::python
