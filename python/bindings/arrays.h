#pragma once

#include <nanobind/nanobind.h>

#include <cstdint>
#include <vector>

#include "halfulp/array.h"

// Arrays cross as plain descriptions that the Python adapters make. Reading one off a tensor is
// quicker than a DLPack exchange, and works for NumPy's bfloat16 too.
namespace halfulp::python {

namespace nb = nanobind;

inline nb::tuple tuple_from(const Dims& dims) {
  auto numbers = nb::steal<nb::tuple>(PyTuple_New(dims.size()));
  if (!numbers.is_valid()) throw nb::python_error();
  for (int i = 0; i < dims.size(); ++i) {
    PyTuple_SET_ITEM(numbers.ptr(), i, nb::int_(dims[i]).release().ptr());
  }
  return numbers;
}

inline Dims dims_from(nb::handle numbers) {
  Dims dims;
  for (const nb::handle number : numbers) dims.push_back(nb::cast<int64_t>(number));
  return dims;
}

// The results of one call, which the array's own framework allocates.
class Results {
 public:
  // allocate(shape, strides, dtype) returns an array and its address. The address is None if a
  // tracing compiler wants only the shapes. A third item gives other dense strides that it chose.
  // The work goes on the stream of the array that `first` describes.
  Results(nb::handle allocate, nb::handle first) : allocate_(allocate) {
    if (nb::len(first) <= 5) return;
    context_.stream = PyLong_AsVoidPtr(nb::object(first[5]).ptr());
    context_.scratch = [this](int64_t bytes) { return scratch(bytes); };
  }
  Results(const Results&) = delete;
  Results& operator=(const Results&) = delete;

  View add(const Dims& shape, const Dims& strides, DType dtype, Device device) {
    const nb::object made = make(shape, strides, dtype);
    arrays_.append(made[0]);
    const nb::object address = made[1];
    shapes_only_ = address.is_none();
    return {shapes_only_ ? nullptr : PyLong_AsVoidPtr(address.ptr()), dtype, shape,
            nb::len(made) > 2 ? dims_from(made[2]) : strides, device};
  }

  View contiguous(const Dims& shape, DType dtype, Device device) {
    return add(shape, contiguous_strides(shape), dtype, device);
  }

  // On the model's device, and with its order of axes in memory.
  View like(const ConstView& model, const Dims& shape, DType dtype) {
    return add(shape, strides_like(shape, model.shape, model.strides), dtype, model.device);
  }

  // For an x of this shape and these strides.
  View gradient(const ConstView& dy, const Dims& shape, const Dims& strides) {
    return add(shape, strides_like(shape, shape, strides), dy.dtype, dy.device);
  }

  // Calls work(context) without the GIL, and returns the arrays.
  template <class Work>
  nb::list fill(const Work& work) {
    if (!shapes_only_) {
      const nb::gil_scoped_release unlocked;
      work(context_);
    }
    return arrays_;
  }

 private:
  nb::object make(const Dims& shape, const Dims& strides, DType dtype) {
    return allocate_(tuple_from(shape), tuple_from(strides), static_cast<int>(dtype));
  }

  // It is let go when the call returns. A framework reuses memory only in its stream's order.
  void* scratch(int64_t bytes) {
    const nb::gil_scoped_acquire locked;
    const nb::object& made = scratch_.emplace_back(make({bytes}, {1}, DType::kUInt8));
    return PyLong_AsVoidPtr(nb::object(made[1]).ptr());
  }

  nb::handle allocate_;
  nb::list arrays_;
  std::vector<nb::object> scratch_;
  Context context_;
  bool shapes_only_ = false;
};

// From (address, dtype, shape, strides, the number of a CUDA device or -1 for the CPU). A CUDA
// array has its current stream as a sixth field.
inline ConstView view_from(nb::handle description) {
  const auto fields = nb::cast<nb::tuple>(description);
  const int device = nb::cast<int>(fields[4]);
  return {PyLong_AsVoidPtr(nb::handle(fields[0]).ptr()),
          static_cast<DType>(nb::cast<int>(fields[1])), dims_from(fields[2]), dims_from(fields[3]),
          device < 0 ? Device{} : Device{DeviceType::kCuda, device}};
}

void bind_pool(nb::module_& module);
void bind_movers(nb::module_& module);
void bind_elementwise(nb::module_& module);

}  // namespace halfulp::python
