#include "core/checks.h"

#include <algorithm>
#include <array>

#include "core/dtype.h"
#include "core/layout.h"
#include "numeric/integer.h"

namespace halfulp {
namespace {

constexpr std::array kDataFormatNames{"NCL", "NLC", "NCHW", "NHWC", "NCDHW", "NDHWC"};

constexpr Int128 kLargestAddressSpace = Int128{1} << 57;

struct Addresses {
  Int128 begin;
  Int128 end;
};

Addresses addresses_of(const ConstView& view) {
  const int size = size_of(view.dtype);
  const Int128 origin = reinterpret_cast<uintptr_t>(view.data);
  Addresses span{origin, origin + size};
  for (int axis = 0; axis < view.shape.size(); ++axis) {
    const Int128 reach = Int128{view.shape[axis] - 1} * size * view.strides[axis];
    (reach < 0 ? span.begin : span.end) += reach;
  }
  return span;
}

}  // namespace

std::ostream& operator<<(std::ostream& out, Listed list) {
  const size_t shown = std::min<size_t>(list.values.size(), 20);
  out << '[';
  for (size_t i = 0; i < shown; ++i) out << (i > 0 ? ", " : "") << list.values[i];
  return out << (shown < list.values.size() ? ", ...]" : "]");
}

std::ostream& operator<<(std::ostream& out, const Dims& dims) {
  return out << Listed{{dims.begin(), dims.end()}};
}

std::ostream& operator<<(std::ostream& out, DType dtype) { return out << name_of(dtype); }

std::ostream& operator<<(std::ostream& out, Device device) {
  out << name_of(device.type);
  return device.type == DeviceType::kCpu ? out : out << ':' << device.index;
}

std::ostream& operator<<(std::ostream& out, DataFormat format) {
  return out << kDataFormatNames.at(static_cast<size_t>(format));
}

void Checks::shape(const char* name, const Dims& shape, int element_size) const {
  int64_t bytes = element_size;
  for (const int64_t length : shape) {
    if (length < 0) fail(name, " must have no negative length, got shape ", shape);
    if (__builtin_mul_overflow(bytes, std::max<int64_t>(length, 1), &bytes)) {
      fail("the size of ", name, " must fit 64 bits, got shape ", shape);
    }
  }
}

void Checks::input(const char* name, const ConstView& view) const {
  if (!is_any_dtype(view.dtype)) fail<TypeError>(name, " has no valid dtype");
  const bool is_gpu = view.device.type == DeviceType::kCuda && view.device.index >= 0;
  if (!is_gpu && view.device != Device{}) fail(name, " has no valid device");
  const int size = size_of(view.dtype);
  shape(name, view.shape, size);
  if (view.strides.size() != view.shape.size()) {
    fail(name, " must have a stride for each axis, got ", view.strides, " for ", view.shape);
  }
  if (element_count(view.shape) == 0) return;
  if (view.data == nullptr) fail(name, " has elements, so its data must not be null");
  if ((reinterpret_cast<uintptr_t>(view.data) & (size - 1)) != 0) {
    fail(name, " must be aligned to ", size, " bytes, got address ", view.data);
  }
  const Addresses span = addresses_of(view);
  if (span.begin < 0 || span.end > UINTPTR_MAX || span.end - span.begin > kLargestAddressSpace) {
    fail(name, " must lie within memory, got strides ", view.strides, " for ", view.shape);
  }
}

void Checks::input(const char* name, const ConstView& view, const Dims& shape, DType dtype,
                   Device device) const {
  input(name, view);
  if (view.dtype != dtype) fail<TypeError>(name, " must have dtype ", dtype, ", got ", view.dtype);
  if (view.shape != shape) fail(name, " must have shape ", shape, ", got ", view.shape);
  if (view.device != device) fail(name, " must be on device ", device, ", got ", view.device);
}

void Checks::companion(const char* name, const ConstView& view, const char* other_name,
                       const ConstView& other) const {
  input(name, view);
  if (view.dtype != other.dtype) {
    fail<TypeError>(other_name, " and ", name, " must have the same dtype, got ", other.dtype,
                    " and ", view.dtype);
  }
  if (view.device != other.device) {
    fail(name, " must be on device ", other.device, ", got ", view.device);
  }
}

void Checks::output(const char* name, const View& view) const {
  output(name, view, view.shape, view.dtype, view.device);
}

void Checks::output(const char* name, const View& view, const Dims& shape, DType dtype,
                    Device device) const {
  input(name, view, shape, dtype, device);
  if (element_count(shape) > 0 && !is_dense(shape, view.strides)) {
    fail(name, " must be dense, got strides ", view.strides, " for ", shape);
  }
}

void Checks::apart(const char* name, const View& output, const char* other_name,
                   const ConstView& other) const {
  if (element_count(output.shape) == 0 || element_count(other.shape) == 0) return;
  const Addresses a = addresses_of(output);
  const Addresses b = addresses_of(other);
  if (a.begin < b.end && b.begin < a.end) fail(name, " must not overlap ", other_name);
}

Dims Checks::broadcast(const char* a_name, const Dims& a, const char* b_name, const Dims& b) const {
  Dims result;
  for (int from_end = std::max(a.size(), b.size()); from_end > 0; --from_end) {
    const int64_t in_a = from_end <= a.size() ? a[a.size() - from_end] : 1;
    const int64_t in_b = from_end <= b.size() ? b[b.size() - from_end] : 1;
    if (in_a != in_b && in_a != 1 && in_b != 1) {
      fail(a_name, " and ", b_name, " must broadcast together, got shapes ", a, " and ", b);
    }
    result.push_back(in_a == 1 ? in_b : in_a);
  }
  shape("the broadcast shape", result);
  return result;
}

void Checks::broadcasts_to(const char* name, const Dims& shape, const Dims& result) const {
  bool fits = shape.size() <= result.size();
  for (int axis = 0; fits && axis < shape.size(); ++axis) {
    fits = shape[axis] == 1 || shape[axis] == result[axis + result.size() - shape.size()];
  }
  if (!fits) fail(name, " must broadcast to the result's shape ", result, ", got shape ", shape);
}

int Checks::first_spatial_axis(const Dims& x_shape, DataFormat format) const {
  if (static_cast<size_t>(format) >= kDataFormatNames.size()) fail("data_format is not valid");
  const int rank = spatial_rank(format);
  if (x_shape.size() != rank + 1 && x_shape.size() != rank + 2) {
    fail("x must have ", rank + 2, " axes for data_format ", format, ", or ", rank + 1,
         " without the batch axis, got shape ", x_shape);
  }
  return x_shape.size() - rank - (is_channels_last(format) ? 1 : 0);
}

}  // namespace halfulp
