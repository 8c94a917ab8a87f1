#include "halfulp/pool.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"

namespace halfulp::python {
namespace {

// Stands for None in output_size, since PyTorch's schemas have no list of optional integers.
constexpr int64_t kKeepLength = INT64_MIN;

// The options are the last ten arguments.
PoolOptions options_from(const nb::args& args) {
  const auto take = [&]<class T>(size_t i, T& field) { field = nb::cast<T>(args[i]); };
  PoolOptions options{.data_format = static_cast<DataFormat>(nb::cast<int>(args[0]))};
  take(1, options.kernel_size);
  take(2, options.stride);
  take(3, options.padding);
  take(4, options.dilation);
  take(5, options.same_padding);
  take(6, options.ceil_mode);
  for (const nb::handle item : nb::handle(args[7])) {
    const auto size = nb::cast<int64_t>(item);
    options.output_size.push_back(size == kKeepLength ? std::nullopt : std::optional(size));
  }
  take(8, options.exclusive);
  take(9, options.divisor_override);
  return options;
}

template <bool kIndices, bool kWinners>
nb::list max_forward(nb::handle allocate, nb::handle x_array, const nb::args& args) {
  const ConstView x = view_from(x_array);
  const PoolOptions options = options_from(args);
  Results results(allocate, x_array);
  const View y = results.like(x, max_pool_shape(x.shape, options), x.dtype);
  MaxPoolPositions positions;
  if (kIndices) positions.indices = results.like(x, y.shape, DType::kInt64);
  if (kWinners)
    positions.winners = results.like(x, y.shape, max_pool_winners_dtype(x.shape, options));
  return results.fill([&](const Context& context) { max_pool(x, options, y, positions, context); });
}

template <auto kBackward>
nb::list max_backward(nb::handle allocate, nb::handle dy_array, nb::handle positions_array,
                      nb::handle shape, nb::handle strides, const nb::args& args) {
  const ConstView dy = view_from(dy_array);
  const ConstView positions = view_from(positions_array);
  const PoolOptions options = options_from(args);
  Results results(allocate, dy_array);
  const View dx = results.gradient(dy, dims_from(shape), dims_from(strides));
  return results.fill(
      [&](const Context& context) { kBackward(dy, positions, options, dx, context); });
}

nb::list avg_forward(nb::handle allocate, nb::handle x_array, const nb::args& args) {
  const ConstView x = view_from(x_array);
  const PoolOptions options = options_from(args);
  Results results(allocate, x_array);
  const View y = results.like(x, avg_pool_shape(x.shape, options), x.dtype);
  return results.fill([&](const Context& context) { avg_pool(x, options, y, context); });
}

nb::list avg_backward(nb::handle allocate, nb::handle dy_array, nb::handle shape,
                      nb::handle strides, const nb::args& args) {
  const ConstView dy = view_from(dy_array);
  const PoolOptions options = options_from(args);
  Results results(allocate, dy_array);
  const View dx = results.gradient(dy, dims_from(shape), dims_from(strides));
  return results.fill([&](const Context& context) { avg_pool_backward(dy, options, dx, context); });
}

}  // namespace

void bind_pool(nb::module_& module) {
  module.attr("KEEP_LENGTH") = kKeepLength;
  module.def("avg_pool", avg_forward);
  module.def("avg_pool_backward", avg_backward);
  module.def("max_pool", max_forward<false, false>);
  module.def("max_pool_winners", max_forward<false, true>);
  module.def("max_pool_indices", max_forward<true, false>);
  module.def("max_pool_indices_winners", max_forward<true, true>);
  module.def("max_pool_backward", max_backward<max_pool_backward>);
  module.def("max_pool_backward_from_indices", max_backward<max_pool_backward_from_indices>);
  module.def("max_pool_backward_from_winners", max_backward<max_pool_backward_from_winners>);
}

}  // namespace halfulp::python
