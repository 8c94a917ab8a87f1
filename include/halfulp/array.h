#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <span>

#include "halfulp/error.h"
#include "halfulp/export.h"

namespace halfulp {

inline constexpr int kMaxRank = 8;

enum class DType : uint8_t {
  kFloat16,
  kBFloat16,
  kFloat32,
  kFloat64,
  kBool,  ///< One byte; any non-zero value is true.
  kInt8,
  kInt16,
  kInt32,
  kInt64,
  kUInt8,
  kUInt16,
  kUInt32,
  kUInt64,
};

/// The size of one element in bytes.
HALFULP_API int size_of(DType dtype);
/// NumPy's name for the dtype, such as "bfloat16".
HALFULP_API const char* name_of(DType dtype);

enum class DeviceType : uint8_t { kCpu, kCuda };

/// "cpu" or "cuda".
HALFULP_API const char* name_of(DeviceType type);

struct Device {
  DeviceType type = DeviceType::kCpu;
  int index = 0;

  bool operator==(const Device&) const = default;
};

/// The order of the axes in a *shape*. The order in memory comes from the strides.
enum class DataFormat : uint8_t { kNCL, kNLC, kNCHW, kNHWC, kNCDHW, kNDHWC };

/// A shape or its strides: at most kMaxRank numbers. Adding more throws ValueError.
class Dims {
 public:
  Dims() = default;
  Dims(std::initializer_list<int64_t> values) : Dims(std::span(values.begin(), values.size())) {}
  explicit Dims(std::span<const int64_t> values) {
    for (const int64_t value : values) push_back(value);
  }

  void push_back(int64_t value) {
    if (size_ == kMaxRank) throw ValueError("halfulp: an array has at most 8 axes");
    values_[size_++] = value;
  }

  [[nodiscard]] int size() const { return size_; }
  int64_t& operator[](int axis) { return values_[axis]; }
  int64_t operator[](int axis) const { return values_[axis]; }
  [[nodiscard]] const int64_t* begin() const { return values_.data(); }
  [[nodiscard]] const int64_t* end() const { return values_.data() + size_; }

  friend bool operator==(const Dims& a, const Dims& b) {
    return std::equal(a.begin(), a.end(), b.begin(), b.end());
  }

 private:
  std::array<int64_t, kMaxRank> values_{};
  int size_ = 0;
};

/// An input. It owns nothing. `data` points at element (0, ..., 0) and is aligned to the element's
/// size. Strides count elements, and may be negative or zero.
struct ConstView {
  const void* data = nullptr;
  DType dtype = DType::kFloat32;
  Dims shape{};
  Dims strides{};
  Device device{};
};

/// An output. The caller allocates it, dense in any order of axes, and apart from every input.
struct View {
  void* data = nullptr;
  DType dtype = DType::kFloat32;
  Dims shape{};
  Dims strides{};
  Device device{};

  operator ConstView() const { return {data, dtype, shape, strides, device}; }
};

/// Where work is queued. CPU kernels ignore it, and return when they are done.
struct Context {
  void* stream = nullptr;  ///< A cudaStream_t of the arrays' device.
  /// Returns so many bytes on that device, aligned to 16, which must last until the work that the
  /// call queues has run. If this is empty, scratch comes from cudaMallocAsync.
  std::function<void*(int64_t bytes)> scratch{};
};

/// The strides of a C-contiguous array.
HALFULP_API Dims contiguous_strides(const Dims& shape);

/// Dense strides for `shape` that keep the order in memory of another array's axes, if that array
/// is dense and of the same rank. Otherwise, C-contiguous strides.
HALFULP_API Dims strides_like(const Dims& shape, const Dims& model_shape,
                              const Dims& model_strides);

}  // namespace halfulp
