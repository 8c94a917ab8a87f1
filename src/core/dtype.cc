#include "core/dtype.h"

#include <array>

namespace halfulp {
namespace {

struct DTypeInfo {
  const char* name;
  int size;
};

constexpr std::array<DTypeInfo, kDTypeCount> kDTypes{{
    {"float16", 2},
    {"bfloat16", 2},
    {"float32", 4},
    {"float64", 8},
    {"bool", 1},
    {"int8", 1},
    {"int16", 2},
    {"int32", 4},
    {"int64", 8},
    {"uint8", 1},
    {"uint16", 2},
    {"uint32", 4},
    {"uint64", 8},
}};

const DTypeInfo& info_of(DType dtype) {
  if (!is_any_dtype(dtype)) [[unlikely]]
    throw TypeError("halfulp: the dtype is not valid");
  return kDTypes[static_cast<size_t>(dtype)];
}

}  // namespace

int size_of(DType dtype) { return info_of(dtype).size; }
const char* name_of(DType dtype) { return info_of(dtype).name; }

const char* name_of(DeviceType type) {
  if (type > DeviceType::kCuda) throw ValueError("halfulp: the device type is not valid");
  return type == DeviceType::kCpu ? "cpu" : "cuda";
}

}  // namespace halfulp
